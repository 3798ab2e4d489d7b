//! A table's text, split into records.

use std::str::FromStr;

use anyhow::{Result, ensure};
use csv::StringRecord;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use super::number::trim;

/// The byte between cells. A space stands for any run of blanks.
#[derive(Clone, Copy, PartialEq)]
pub struct Separator(pub u8);

impl Separator {
    pub const COMMA: Self = Self(b',');
    pub const SEMICOLON: Self = Self(b';');
    pub const TAB: Self = Self(b'\t');
    pub const BAR: Self = Self(b'|');
    pub const BLANKS: Self = Self(b' ');
}

impl FromStr for Separator {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.as_bytes() {
            b"tab" | b"\\t" | b"\t" => Ok(Self::TAB),
            b"space" | b" " => Ok(Self::BLANKS),
            &[byte] if byte.is_ascii_punctuation() && byte != b'"' => Ok(Self(byte)),
            _ => Err("expected one punctuation character, \"tab\" or \"space\""),
        }
    }
}

/// Decodes by the byte-order mark, else as UTF-8, else as Windows-1252. Every line then ends in `\n`.
pub fn decode(bytes: Vec<u8>) -> Result<String> {
    let mut text = match Encoding::for_bom(&bytes) {
        Some(_) => UTF_8.decode(&bytes).0.into_owned(),
        None => {
            String::from_utf8(bytes).unwrap_or_else(|error| WINDOWS_1252.decode(error.as_bytes()).0.into())
        }
    };
    ensure!(
        !text.contains('\0'),
        "expected a text table, found binary data (or UTF-16 with no byte-order mark): save it as UTF-8 CSV"
    );
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    Ok(text)
}

/// Leaves one space between the cells of each line, and none around them.
pub fn squeeze_blanks(text: &str) -> String {
    text.lines().map(|line| line.split_ascii_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

/// One record, and the line on which it starts.
#[derive(Clone, Default)]
pub struct Row {
    record: StringRecord,
    pub line: usize,
}

impl Row {
    pub fn width(&self) -> usize {
        self.record.len()
    }

    pub fn cell(&self, column: usize) -> &str {
        self.record.get(column).map_or("", trim)
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.record.iter().map(trim)
    }

    /// The width without empty cells at the end, which spreadsheets and trailing separators add.
    pub fn used_width(&self) -> usize {
        (0..self.width()).rfind(|&column| !self.cell(column).is_empty()).map_or(0, |column| column + 1)
    }

    pub fn fits(&self, width: usize) -> bool {
        (self.used_width()..=self.width()).contains(&width)
    }

    pub fn is_comment(&self) -> bool {
        let first = self.cell(0);
        first.starts_with('#') && !super::number::is_missing(first)
    }
}

/// The rows of a text that are not empty.
pub struct Rows<'a> {
    text: &'a str,
    reader: csv::Reader<&'a [u8]>,
    row: Row,
    /// Rows passed over that had separators but no values.
    pub empty_rows: usize,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, separator: Separator) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator.0).has_headers(false).flexible(true).buffer_capacity(1 << 16);
        Self { text, reader: builder.from_reader(text.as_bytes()), row: Row::default(), empty_rows: 0 }
    }

    pub fn next_row(&mut self) -> Result<Option<&Row>> {
        loop {
            let start = self.reader.position().clone();
            if !self.reader.read_record(&mut self.row.record)? {
                return Ok(None);
            }
            let end = self.reader.position().byte() as usize;
            let written = &self.text.as_bytes()[start.byte() as usize..end];
            // The parser's position is from before the blank lines that it skipped.
            let blank_lines = written.iter().take_while(|&&byte| byte == b'\n').count();
            self.row.line = start.line() as usize + blank_lines;
            // The parser takes the rest of the file for one cell if a quote stays open.
            let swallowed_rest = end == self.text.len()
                && self.row.record.as_slice().trim_end().contains('\n')
                && written.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
            ensure!(!swallowed_rest, "line {}: a quote opens here and never closes", self.row.line);
            if self.row.used_width() > 0 {
                return Ok(Some(&self.row));
            }
            self.empty_rows += usize::from(self.row.width() > 1);
        }
    }
}
