//! Splits a table's text into rows of cells.
//!
//! [`scan`] is the grammar, which also tells where a file may be cut. A line with no quote needs no grammar,
//! and goes to [`Row::fill`] whole. The `csv` crate would not do: it knows neither separators of several
//! characters nor quotes after a space.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use memchr::{memchr, memchr2, memrchr};

use super::decoding::count_lines;
use super::row::Row;
use super::separator::Separator;
use crate::cell::spelling::trim;
use crate::limits;

pub const ESCAPES: &str = "found a quote or separator that is escaped by a backslash, which is not read: \
    save the table with quoted cells and doubled quotes (in Spark, set the option escape to a quote)";

/// The rows of a text, without its blank lines.
pub struct Rows<'a> {
    rest: &'a str,
    line: usize,
    separator: &'a Separator,
    row: Row,
    /// Whether a blank line is a row, which then has no cells.
    pub gives_blank_lines: bool,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, first_line: usize, separator: &'a Separator) -> Self {
        Self { rest: text, line: first_line, separator, row: Row::default(), gives_blank_lines: false }
    }

    pub fn next_row(&mut self) -> Result<Option<&Row>> {
        while !self.rest.is_empty() {
            self.row.start(self.line);
            let bytes = self.rest.as_bytes();
            let length = match (self.separator.byte(), memchr2(b'\n', b'"', bytes)) {
                // A line this short cannot pass any limit.
                (Some(separator), Some(end)) if bytes[end] == b'\n' && end < limits::FIELD_BYTES => {
                    self.row.fill(&self.rest[..end], separator);
                    self.line += 1;
                    end + 1
                }
                _ => self.scan_record()?,
            };
            self.rest = &self.rest[length..];
            self.row.finish();
            if self.row.used_width() > 0 || self.row.width() > 1 || bytes[0] == b'"' {
                return Ok(Some(&self.row));
            }
            if self.gives_blank_lines {
                self.row.start(self.row.line);
                return Ok(Some(&self.row));
            }
        }
        Ok(None)
    }

    /// Fills the row by the grammar, and gives the record's length.
    fn scan_record(&mut self) -> Result<usize> {
        let (text, line, row) = (self.rest, self.line, &mut self.row);
        let mut fault = None;
        let ending = scan(text.as_bytes(), 0, self.separator, |range, closing| {
            // In CSV, a quote that closes a cell is its last character.
            row.has_escaped_quote |= closing.is_some_and(|at| {
                text[range.start..=at].contains("\\\"") && !trim(&text[at + 1..range.end]).is_empty()
            });
            if fault.is_none() {
                let cell = unquote(&text[range.clone()], closing.map(|at| at - range.start), row.width());
                fault = cell.map(|cell| row.push(&cell)).err();
            }
        });
        let place = || format!("line {line}, column {}", row.width() + 1);
        if fault.is_some() || matches!(ending, Ending::OpenQuote) {
            let first_line = text.split('\n').next().unwrap_or_default();
            ensure!(!first_line.contains("\\\""), "{}: {ESCAPES}", place());
        }
        if let Some(fault) = fault {
            return Err(fault.context(place()));
        }
        let length = match ending {
            Ending::Line(next) => next,
            Ending::Text => text.len(),
            Ending::OpenQuote => bail!("{}: a quote opens here and never closes", place()),
        };
        limits::check_line(length, line)?;
        self.line += count_lines(&text.as_bytes()[..length]);
        Ok(length)
    }
}

/// What ends a record.
enum Ending {
    /// A line break, after which the next record starts here.
    Line(usize),
    /// The end of the text.
    Text,
    /// The end of the text, inside quotes.
    OpenQuote,
}

/// Calls `visit` with each cell of the record at `start`, and if it opens with a quote, the position of the
/// closing one.
fn scan(
    text: &[u8],
    start: usize,
    separator: &Separator,
    mut visit: impl FnMut(Range<usize>, Option<usize>),
) -> Ending {
    let (by_blanks, separator) = (*separator == Separator::BLANKS, separator.as_str().as_bytes());
    let is_blank = |at: usize| matches!(text.get(at), Some(b' ' | b'\t'));
    let ends_line = |at: usize| text.get(at).is_none_or(|&byte| byte == b'\n');
    let separates = |at: usize| text[at] == separator[0] && text[at..].starts_with(separator);
    let mut at = start;
    loop {
        let start = at;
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
            visit(if by_blanks || closing.is_some() { first } else { start }..at, closing);
        }
        if ends_line(at) {
            return if at < text.len() { Ending::Line(at + 1) } else { Ending::Text };
        }
        at += separator.len();
    }
}

/// Where the last complete record ends, in text that starts with a record.
pub fn end_of_last_record(text: &[u8], separator: &Separator) -> Option<usize> {
    let line_start =
        |from: usize, at: usize| memrchr(b'\n', &text[from..at]).map_or(from, |end| from + end + 1);
    let mut end = 0;
    let end = loop {
        let Some(quote) = memchr(b'"', &text[end..]) else { break line_start(end, text.len()) };
        let start = line_start(end, end + quote);
        match scan(text, start, separator, |_, _| {}) {
            Ending::Line(next) => end = next,
            Ending::Text | Ending::OpenQuote => break start,
        }
    };
    (end > 0).then_some(end)
}

/// The text of the cell in this `column`. `closing` is the position of its closing quote in `written`.
fn unquote(written: &str, closing: Option<usize>, column: usize) -> Result<Cow<'_, str>> {
    ensure!(column < limits::COLUMNS, "past the limit of {} columns", limits::COLUMNS);
    limits::check_field(written.len())?;
    let Some(closing) = closing else { return Ok(written.into()) };
    if !trim(&written[closing + 1..]).is_empty() {
        // As in `"Weird Al" Yankovic`, the quotes are part of the text.
        ensure!(
            !written.contains('\n'),
            "a quote opens here, and closes in the middle of a later line's cell"
        );
        return Ok(trim(written).into());
    }
    let inner = &written[1..closing];
    Ok(if inner.contains('"') { inner.replace("\"\"", "\"").into() } else { inner.into() })
}
