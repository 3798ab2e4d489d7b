//! One record of a table, as cells.

use crate::cell::number::is_missing;
use crate::cell::spelling::trim;
use crate::cell::tail::Tail;

/// Room before the first cell, so that every cell has a whole [`Tail`].
const MARGIN: &str = "00000000";
/// Room after a line, so that it can be searched in whole chunks. No separator is a digit.
const PADDING: &str = "0000000000000000000000000000000000000000000000000000000000000000";

#[derive(Clone, Default)]
pub struct Row {
    /// The margin, and then each cell, without its quotes and with one byte after it.
    text: String,
    /// Where the bytes between the cells are in `text`: one before each cell, and one after the last.
    bounds: Vec<usize>,
    used_width: usize,
    pub(super) has_escaped_quote: bool,
    /// The line on which it starts.
    pub line: usize,
}

impl Row {
    /// Makes it a row of no cells.
    pub(super) fn start(&mut self, line: usize) {
        self.text.clear();
        self.text += MARGIN;
        self.bounds.clear();
        self.bounds.push(MARGIN.len() - 1);
        (self.line, self.used_width, self.has_escaped_quote) = (line, 0, false);
    }

    pub(super) fn push(&mut self, cell: &str) {
        self.text += cell;
        self.bounds.push(self.text.len());
        self.text.push(',');
    }

    /// Takes all its cells from a line in which every `separator` ends one. Finding 64 bytes' separators
    /// at once spares a mispredicted branch for each cell.
    pub(super) fn fill(&mut self, line: &str, separator: u8) {
        self.text += line;
        self.text.push(separator.into());
        self.text += PADDING;
        for (index, chunk) in self.text.as_bytes()[MARGIN.len()..].as_chunks().0.iter().enumerate() {
            let mut matches = positions_of(separator, chunk);
            self.bounds.extend((0..matches.count_ones()).map(|_| {
                let at = MARGIN.len() + 64 * index + matches.trailing_zeros() as usize;
                matches &= matches - 1;
                at
            }));
        }
    }

    /// Notes that it has all its cells.
    pub(super) fn finish(&mut self) {
        self.used_width =
            (0..self.width()).rfind(|&column| !self.cell(column).is_empty()).map_or(0, |at| at + 1);
    }

    pub fn width(&self) -> usize {
        self.bounds.len() - 1
    }

    /// A cell past the last is empty.
    #[inline]
    fn range(&self, column: usize) -> std::ops::Range<usize> {
        match self.bounds.get(column..column + 2) {
            Some(&[before, after]) => before + 1..after,
            _ => MARGIN.len()..MARGIN.len(),
        }
    }

    /// A cell's text, with no quotes or spaces around it.
    #[inline]
    pub fn cell(&self, column: usize) -> &str {
        trim(&self.text[self.range(column)])
    }

    /// A cell's text without its quotes, but with any spaces.
    pub fn written(&self, column: usize) -> &str {
        self.text[self.range(column)].trim_matches(['\u{feff}', '\u{1a}'])
    }

    #[inline]
    pub fn tail(&self, column: usize) -> Tail {
        let range = self.range(column);
        let bytes = self.text.as_bytes()[..range.end].last_chunk().copied().unwrap_or_default();
        Tail { bytes, length: range.end - range.start }
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.width()).map(|column| self.cell(column))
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

/// Bit `i` says whether `chunk[i]` is `byte`.
#[inline]
fn positions_of(byte: u8, chunk: &[u8; 64]) -> u64 {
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
