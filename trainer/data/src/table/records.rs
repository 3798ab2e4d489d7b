//! A table's text, split into rows. The `csv` crate knows neither separators of several characters nor
//! quotes after a space, and copies every cell.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use memchr::{memchr, memchr2};

use super::number::is_missing;
use super::separator::{Ending, Separator};
use crate::limits;
use crate::text::{count_lines, trim};

pub const ESCAPES: &str = "found a quote or separator that is escaped by a backslash, which is not read: \
    save the table with quoted cells and doubled quotes (in Spark, set the option escape to a quote)";

/// One record, and the line on which it starts. Cells have no quotes or spaces around them.
#[derive(Clone, Default)]
pub struct Row<'a> {
    cells: Vec<Cow<'a, str>>,
    used_width: usize,
    has_escaped_quote: bool,
    pub line: usize,
}

impl Row<'_> {
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    #[inline]
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| &**cell)
    }

    /// The width without empty cells at the end, which spreadsheets and trailing separators add.
    pub fn used_width(&self) -> usize {
        self.used_width
    }

    pub fn fits(&self, width: usize) -> bool {
        (self.used_width..=self.width()).contains(&width)
    }

    /// Whether backslashes, which mean nothing in CSV, were meant to escape something in it.
    pub fn has_escapes(&self, width: usize) -> bool {
        self.has_escaped_quote || !self.fits(width) && self.cells().any(|cell| cell.ends_with('\\'))
    }

    pub fn is_comment(&self) -> bool {
        let first = self.cell(0);
        first.starts_with('#') && !is_missing(first)
    }
}

/// The rows of a text, without its blank lines.
pub struct Rows<'a> {
    rest: &'a str,
    line: usize,
    separator: Separator,
    row: Row<'a>,
    /// Whether a blank line is a row, which then has no cells.
    pub gives_blank_lines: bool,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, first_line: usize, separator: &Separator) -> Self {
        Self {
            rest: text,
            line: first_line,
            separator: separator.clone(),
            row: Row::default(),
            gives_blank_lines: false,
        }
    }

    /// Offers `take` the next lines and their numbers, and passes over those that it takes.
    pub fn offer_lines(&mut self, mut take: impl FnMut(&str, usize) -> bool) {
        while let Some(end) = memchr(b'\n', self.rest.as_bytes())
            && take(&self.rest[..end], self.line)
        {
            (self.rest, self.line) = (&self.rest[end + 1..], self.line + 1);
        }
    }

    pub fn next_row(&mut self) -> Result<Option<&Row<'a>>> {
        while !self.rest.is_empty() {
            self.row.cells.clear();
            (self.row.line, self.row.has_escaped_quote) = (self.line, false);
            let bytes = self.rest.as_bytes();
            let length = match (self.separator.byte(), memchr2(b'\n', b'"', bytes)) {
                (Some(separator), Some(end)) if bytes[end] == b'\n' && end < limits::FIELD_BYTES => {
                    self.split_plain(&self.rest[..end], separator);
                    self.line += 1;
                    end + 1
                }
                _ => self.split_carefully()?,
            };
            self.rest = &self.rest[length..];
            self.row.used_width =
                self.row.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |at| at + 1);
            if self.row.used_width > 0 || self.row.width() > 1 || bytes[0] == b'"' {
                return Ok(Some(&self.row));
            }
            if self.gives_blank_lines {
                self.row.cells.clear();
                return Ok(Some(&self.row));
            }
        }
        Ok(None)
    }

    /// For a line with no quote, too short to pass a limit. Finding 64 bytes' separators at once spares
    /// a mispredicted branch per cell.
    fn split_plain(&mut self, line: &'a str, separator: u8) {
        let (whole, tail) = line.as_bytes().as_chunks::<64>();
        let mut last = [0; 64];
        last[..tail.len()].copy_from_slice(tail);
        let mut start = 0;
        for (index, chunk) in whole.iter().chain([&last]).enumerate() {
            let mut matches = positions_of(separator, chunk);
            while matches != 0 {
                let end = 64 * index + matches.trailing_zeros() as usize;
                self.row.cells.push(trim(&line[start..end]).into());
                (start, matches) = (end + 1, matches & (matches - 1));
            }
        }
        self.row.cells.push(trim(&line[start..]).into());
    }

    /// Gives the record's length.
    fn split_carefully(&mut self) -> Result<usize> {
        let (text, line, cells) = (self.rest, self.line, &mut self.row.cells);
        let (mut fault, mut has_escaped_quote) = (None, false);
        let ending = self.separator.split(text.as_bytes(), 0, |range, closing| {
            // In CSV, a quote that closes a cell is its last character.
            has_escaped_quote |= closing.is_some_and(|at| {
                text[range.start..=at].contains("\\\"") && !trim(&text[at + 1..range.end]).is_empty()
            });
            if fault.is_none() {
                let cell = unquote(&text[range.clone()], closing.map(|at| at - range.start), cells.len());
                fault = cell.map(|cell| cells.push(cell)).err();
            }
        });
        let place = || format!("line {line}, column {}", cells.len() + 1);
        self.row.has_escaped_quote = has_escaped_quote;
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

fn unquote(written: &str, closing: Option<usize>, column: usize) -> Result<Cow<'_, str>> {
    ensure!(column < limits::COLUMNS, "past the limit of {} columns", limits::COLUMNS);
    limits::check_field(written.len())?;
    let Some(closing) = closing else { return Ok(trim(written).into()) };
    if !trim(&written[closing + 1..]).is_empty() {
        // As in `"Weird Al" Yankovic`, the quotes are part of the text.
        ensure!(
            !written.contains('\n'),
            "a quote opens here, and closes in the middle of a later line's cell"
        );
        return Ok(trim(written).into());
    }
    let inner = trim(&written[1..closing]);
    Ok(if inner.contains('"') { inner.replace("\"\"", "\"").into() } else { inner.into() })
}

/// Bit `i` says whether `chunk[i]` is `byte`.
#[inline]
pub fn positions_of(byte: u8, chunk: &[u8; 64]) -> u64 {
    /// Multiplying by this gathers the lowest bit of each byte in the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut flags = [0; 64];
    for (flag, &found) in flags.iter_mut().zip(chunk) {
        *flag = u8::from(found == byte);
    }
    let words = flags.as_chunks().0.iter().enumerate();
    words.fold(0, |bits, (index, &word)| {
        bits | (u64::from_le_bytes(word).wrapping_mul(GATHER) >> 56) << (8 * index)
    })
}
