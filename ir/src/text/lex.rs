//! The words and symbols of the text form. An error gives the column, and what was expected there.

use std::str::FromStr;

use anyhow::{Error, Result, anyhow};

pub(super) const MAGIC: &str = "oarlock-graph";
pub(super) const FORMAT_VERSION: usize = 1;

/// Whether a name or number may hold this character without quotes.
pub(super) fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.@-+".contains(c)
}

/// Reads the tokens of one line.
pub(super) struct Cursor<'a> {
    line: &'a str,
    rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn new(line: &'a str) -> Self {
        Self { line, rest: line.trim_start() }
    }

    pub fn at_end(&self) -> bool {
        self.rest.is_empty() || self.rest.starts_with(';')
    }

    pub fn expected(&self, what: &str) -> Error {
        let column = self.line[..self.line.len() - self.rest.len()].chars().count() + 1;
        if self.at_end() {
            return anyhow!("column {column}: expected {what}, but the line ends");
        }
        anyhow!(
            "column {column}: expected {what}, found `{}`",
            self.rest.chars().take(20).collect::<String>()
        )
    }

    pub fn peek(&self, symbol: &str) -> bool {
        self.rest.starts_with(symbol)
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        let found = self.peek(symbol);
        if found {
            self.advance(symbol.len());
        }
        found
    }

    pub fn symbol(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.eat(word)
    }

    /// The next word, if it reads as a `T`.
    pub fn try_value<T: FromStr>(&mut self) -> Option<T> {
        let word = self.peek_word();
        word.parse().ok().inspect(|_| self.advance(word.len()))
    }

    pub fn value<T: FromStr>(&mut self, what: &str) -> Result<T> {
        self.try_value().ok_or_else(|| self.expected(what))
    }

    /// A word, or any text in quotes.
    pub fn name(&mut self, what: &str) -> Result<String> {
        if self.peek("\"") {
            return self.quoted().ok_or_else(|| self.expected("text with a closing quote and valid escapes"));
        }
        if self.peek_word().is_empty() { Err(self.expected(what)) } else { self.value(what) }
    }

    /// Items between brackets, with commas between them.
    pub fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.symbol(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn quoted(&mut self) -> Option<String> {
        let mut chars = self.rest[1..].chars();
        let mut text = String::new();
        loop {
            text.push(match chars.next()? {
                '"' => break,
                '\\' => match chars.next()? {
                    c @ ('"' | '\\') => c,
                    'u' => {
                        let (digits, after) = chars.as_str().strip_prefix('{')?.split_once('}')?;
                        chars = after.chars();
                        char::from_u32(u32::from_str_radix(digits, 16).ok()?)?
                    }
                    _ => return None,
                },
                c => c,
            });
        }
        self.rest = chars.as_str().trim_start();
        Some(text)
    }

    fn peek_word(&self) -> &'a str {
        &self.rest[..self.rest.find(|c| !is_word_char(c)).unwrap_or(self.rest.len())]
    }

    fn advance(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start();
    }
}
