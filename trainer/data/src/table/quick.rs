//! A short cut for the lines that machines write: printable ASCII with no quote or space. It gives up on
//! anything unusual, and the line then takes the general way, which alone reports faults.
//!
//! Which cells are empty, and how long numbers are, cannot be predicted, so neither is a branch here.

use std::ops::Range;

use super::body::TableParser;
use super::criteo;
use super::number::{self, DecimalMark};
use super::records::positions_of;
use crate::keys::ascii_key;
use crate::limits;
use crate::rows::{RawRows, is_in_range};

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = 0x80 * EACH_BYTE;
/// Room before and after a line, so that it can be read in whole chunks and words.
const MARGIN: usize = 64;

pub struct QuickLines<'a> {
    parser: &'a TableParser,
    separator: u8,
    /// The line and one more separator, between margins.
    line: Vec<u8>,
    /// The separators around every cell.
    bounds: Vec<usize>,
}

impl<'a> QuickLines<'a> {
    pub fn new(parser: &'a TableParser) -> Option<Self> {
        let separator = parser.table.layout.separator.byte()?;
        let applies = parser.list_separator.is_none()
            && parser.positions.weight.is_none()
            && parser.positions.units.is_empty();
        applies.then(|| Self { parser, separator, line: Vec::new(), bounds: Vec::new() })
    }

    /// Appends the line's row, or changes nothing and returns false.
    pub fn append(&mut self, output: &mut RawRows, line: &str, number: usize) -> bool {
        let lengths = (output.numbers.len(), output.keys.len(), output.counts.len());
        if self.split(line).and_then(|()| self.convert(output, line, number)).is_some() {
            output.rows += 1;
            return true;
        }
        output.numbers.truncate(lengths.0);
        output.keys.truncate(lengths.1);
        output.counts.truncate(lengths.2);
        false
    }

    fn split(&mut self, line: &str) -> Option<()> {
        let (names, separator) = (&self.parser.table.layout.names, self.separator);
        // Shorter lines are empty rows, or lack cells.
        if !(names.len()..limits::FIELD_BYTES).contains(&line.len()) {
            return None;
        }
        self.line.resize(MARGIN, 0);
        self.line.extend_from_slice(line.as_bytes());
        self.line.push(separator);
        self.line.extend_from_slice(&[b'0'; MARGIN]);
        self.bounds.clear();
        self.bounds.push(MARGIN - 1);
        let mut is_plain = true;
        for (index, chunk) in self.line.as_chunks::<64>().0.iter().enumerate().skip(1) {
            let is_allowed = |byte: u8| (byte == separator) | (byte.is_ascii_graphic() & (byte != b'"'));
            is_plain &= chunk.iter().fold(true, |all, &byte| all & is_allowed(byte));
            let mut matches = positions_of(separator, chunk);
            self.bounds.extend((0..matches.count_ones()).map(|_| {
                let at = 64 * index + matches.trailing_zeros() as usize;
                matches &= matches - 1;
                at
            }));
        }
        let may_be_header =
            || self.line[self.cell(0)] == *names[0].as_bytes() && self.parser.table.layout.has_header;
        (is_plain && self.bounds.len() == names.len() + 1 && !may_be_header()).then_some(())
    }

    #[inline]
    fn cell(&self, column: usize) -> Range<usize> {
        self.bounds[column] + 1..self.bounds[column + 1]
    }

    /// The eight bytes that end where a cell does.
    #[inline]
    fn last_bytes(&self, cell: &Range<usize>) -> Option<&[u8; 8]> {
        self.line[..cell.end].last_chunk()
    }

    fn convert(&self, output: &mut RawRows, line: &str, number: usize) -> Option<()> {
        let TableParser { table, positions, decimal, keys, .. } = self.parser;
        let text = |cell: Range<usize>| &line[cell.start - MARGIN..cell.end - MARGIN];
        let has_point = decimal.get() == Some(&Some(DecimalMark::Point));
        let other_number = |text: &str| {
            let fraction = || text.parse::<f64>().ok().filter(|&value| has_point && is_in_range(value));
            number::small_integer(text).or_else(fraction)
        };
        for &column in &positions.features {
            let cell = self.cell(column);
            let value = whole_number(self.last_bytes(&cell)?, cell.len());
            output.numbers.push(value.or_else(|| other_number(text(cell)))?);
        }
        for slot in &positions.sparse {
            let cell = self.cell(slot.column);
            let bytes = self.last_bytes(&cell)?;
            let mut is_empty = cell.start == cell.end;
            // Eight hex digits are their own spelling, unless they are to be padded.
            let key = if ((cell.end - cell.start) & !8 == 0) & (is_empty | is_hex(bytes)) & (slot.digits <= 8)
            {
                ascii_key(slot.seed, bytes)
            } else {
                let spelling = keys.spelling(text(cell), slot.digits).ok()?.unwrap_or_default();
                (!slot.is_hex || criteo::is_id(&spelling)).then_some(())?;
                is_empty = spelling.is_empty();
                ascii_key(slot.seed, spelling.as_bytes())
            };
            output.keys.push(key);
            output.keys.truncate(output.keys.len() - usize::from(is_empty));
            output.counts.push(u16::from(!is_empty));
        }
        let Some(column) = positions.label else { return Some(()) };
        let label = text(self.cell(column));
        let is_simple =
            label.bytes().all(|byte| byte.is_ascii_alphanumeric()) && !self.parser.is_missing_label(label);
        let location = || format!("{}: {}", table.file.name(), table.location_in(number, column));
        is_simple.then(|| output.labels.push(label, location).ok())?
    }
}

/// The value of the last `length` ASCII bytes if they are digits, and NaN if there are none.
#[inline]
fn whole_number(bytes: &[u8; 8], length: usize) -> Option<f64> {
    // The unused bits go in two halves, as a shift by all 64 overflows.
    let half = 4 * 8usize.checked_sub(length)?;
    let digits = (u64::from_le_bytes(*bytes) ^ (0x30 * EACH_BYTE)) & (u64::MAX << half << half);
    let pairs = (digits.wrapping_mul(10).wrapping_add(digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100).wrapping_add(pairs >> 16)) & 0x0000_ffff_0000_ffff;
    let value = fours.wrapping_mul(10_000).wrapping_add(fours >> 32) as i32 as f64;
    let missing = f64::NAN.to_bits() * u64::from(length == 0);
    (at_least(digits, 10) == 0).then_some(f64::from_bits(value.to_bits() | missing))
}

#[inline]
fn is_hex(bytes: &[u8; 8]) -> bool {
    let within = |word: u64, low: u8, high: u8| at_least(word, low) & !at_least(word, high + 1);
    let word = u64::from_le_bytes(*bytes);
    within(word, b'0', b'9') | within(word | (0x20 * EACH_BYTE), b'a', b'f') == HIGH_BITS
}

/// The high bit of each of a word's ASCII bytes says whether it is `least` or more.
#[inline]
fn at_least(word: u64, least: u8) -> u64 {
    (word + u64::from(0x80 - least) * EACH_BYTE) & HIGH_BITS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_agree_with_bytes() {
        for (at, byte) in (0..8).flat_map(|at| (0..0x80).map(move |byte| (at, byte))) {
            let (mut digits, mut hex) = (*b"90817263", *b"09afAF5c");
            (digits[at], hex[at]) = (byte, byte);
            assert_eq!(is_hex(&hex), byte.is_ascii_hexdigit());
            for length in 1..=8 {
                let text = str::from_utf8(&digits[8 - length..]).unwrap();
                let expected = text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().unwrap());
                assert_eq!(whole_number(&digits, length), expected, "{text}");
            }
            assert_eq!(whole_number(&digits, 0).map(f64::to_bits), Some(f64::NAN.to_bits()));
        }
    }
}
