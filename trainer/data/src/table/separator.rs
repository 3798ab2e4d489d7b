//! What stands between cells, and where quotes suspend it.

use std::borrow::Cow;
use std::ops::Range;
use std::str::FromStr;

use memchr::{memchr, memrchr};
use serde::{Deserialize, Serialize};

const LONGEST: usize = 8;

/// The ASCII text between cells. A space stands for any run of blanks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Separator(Cow<'static, str>);

/// What ends a record.
pub enum Ending {
    /// The next record starts here.
    Line(usize),
    Text,
    OpenQuote,
}

impl Separator {
    pub(crate) const COMMA: Self = Self(Cow::Borrowed(","));
    pub(crate) const SEMICOLON: Self = Self(Cow::Borrowed(";"));
    pub(crate) const TAB: Self = Self(Cow::Borrowed("\t"));
    pub(crate) const BAR: Self = Self(Cow::Borrowed("|"));
    pub(crate) const COLONS: Self = Self(Cow::Borrowed("::"));
    pub(crate) const BLANKS: Self = Self(Cow::Borrowed(" "));

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The separator, if it is always exactly one byte.
    pub(crate) fn byte(&self) -> Option<u8> {
        if let &[byte] = self.0.as_bytes() { Some(byte).filter(|&byte| byte != b' ') } else { None }
    }

    /// Calls `visit` with each cell of the record at `start`, and if it opens with a quote, the position
    /// of the closing one.
    pub(crate) fn split(
        &self,
        text: &[u8],
        start: usize,
        mut visit: impl FnMut(Range<usize>, Option<usize>),
    ) -> Ending {
        let (separator, by_blanks) = (self.0.as_bytes(), *self == Self::BLANKS);
        let is_blank = |at: usize| matches!(text.get(at), Some(b' ' | b'\t'));
        let ends_line = |at: usize| text.get(at).is_none_or(|&byte| byte == b'\n');
        let separates = |at: usize| text[at] == separator[0] && text[at..].starts_with(separator);
        let mut at = start;
        loop {
            while is_blank(at) && (by_blanks || !separates(at)) {
                at += 1;
            }
            let (first, mut closing) = (at, None);
            while text.get(at) == Some(&b'"') {
                let Some(length) = memchr(b'"', &text[at + 1..]) else { return Ending::OpenQuote };
                closing = Some(at + 1 + length);
                at += length + 2;
            }
            while !(ends_line(at) || if by_blanks { is_blank(at) } else { separates(at) }) {
                at += 1;
            }
            if !by_blanks || at > first {
                visit(first..at, closing);
            }
            if ends_line(at) {
                return if at < text.len() { Ending::Line(at + 1) } else { Ending::Text };
            }
            at += separator.len();
        }
    }

    /// Where the last complete record ends, in text that starts with a record.
    pub(crate) fn end_of_last_record(&self, text: &[u8]) -> Option<usize> {
        let line_start =
            |from: usize, at: usize| memrchr(b'\n', &text[from..at]).map_or(from, |end| from + end + 1);
        let mut end = 0;
        let end = loop {
            let Some(quote) = memchr(b'"', &text[end..]) else { break line_start(end, text.len()) };
            let start = line_start(end, end + quote);
            match self.split(text, start, |_, _| {}) {
                Ending::Line(next) => end = next,
                Ending::Text | Ending::OpenQuote => break start,
            }
        };
        (end > 0).then_some(end)
    }
}

impl FromStr for Separator {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_allowed =
            |byte: u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"\"\n\r\0".contains(&byte);
        match text {
            "tab" | "\\t" => Ok(Self::TAB),
            "space" | " " => Ok(Self::BLANKS),
            // Spaces around a cell are dropped anyway.
            _ => Some(text.trim_matches(' '))
                .filter(|text| (1..=LONGEST).contains(&text.len()) && text.bytes().all(is_allowed))
                .map(|text| Self(text.to_owned().into()))
                .ok_or("expected up to 8 punctuation characters, \"tab\" or \"space\""),
        }
    }
}

impl TryFrom<String> for Separator {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
