//! What a sample of one column's cells holds.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::cell::keys::WholeFloat;
use crate::cell::number::{self, Amount};
use crate::cell::spelling::is_digits;
use crate::columns::roles::is_more_than_stray;

/// Whole numbers of more digits do not fit an `f64`, and nobody measures that finely.
const LONGEST_AMOUNT: usize = 15;
/// The seconds since 1970 of the years 1985 to 2065.
const TIMESTAMPS: std::ops::Range<f64> = 0.5e9..3e9;
/// Up to this many different values serve as categories, whatever they stand for.
pub const FEW_VALUES: usize = 20;

#[derive(Default)]
pub struct Contents<'a> {
    /// The cells that are not missing.
    pub values: usize,
    /// Each row's number, or NaN.
    pub numbers: Vec<f64>,
    /// The different numbers, as text, since long ids are equal as floats.
    distinct: FxHashSet<Cow<'a, str>>,
    pub fractions: usize,
    /// The cells that are neither numbers nor gaps.
    pub words: Vec<&'a str>,
    /// Words such as `None`, which are missing values if the others are numbers.
    gaps: usize,
    pub units: BTreeSet<String>,
    pub has_list: bool,
    /// How many numbers start with a needless zero, and the lengths of all plain runs of digits.
    padded: usize,
    lengths: BTreeSet<usize>,
}

impl<'a> Contents<'a> {
    pub fn new(cells: &[&'a str], list_separator: Option<&str>) -> Self {
        let mut found = Self::default();
        found.numbers = cells.iter().map(|cell| found.count(cell).unwrap_or(f64::NAN)).collect();
        found.has_list =
            list_separator.is_some_and(|mark| found.words.iter().any(|word| word.contains(mark)));
        found
    }

    fn count(&mut self, cell: &'a str) -> Option<f64> {
        if number::is_missing(cell) {
            return None;
        }
        self.values += 1;
        let with_unit = || {
            let amount = Amount::read(cell)?;
            self.units.insert(amount.unit);
            number::parse_either(&amount.number)
        };
        let Some(value) = number::parse_either(cell).or_else(|| number::truth_value(cell)).or_else(with_unit)
        else {
            if number::is_gap(cell) {
                self.gaps += 1
            } else {
                self.words.push(cell)
            }
            return None;
        };
        if is_digits(cell) {
            self.padded += usize::from(cell.len() > 1 && cell.starts_with('0'));
            self.lengths.insert(cell.len());
        }
        let is_whole = value.fract() == 0.0;
        self.fractions += usize::from(!is_whole);
        let respelled = if is_whole { WholeFloat::read(cell) } else { None };
        self.distinct.insert(respelled.map_or(cell.into(), |number| number.text.into()));
        Some(value)
    }

    fn known(&self) -> impl Iterator<Item = f64> {
        self.numbers.iter().copied().filter(|value| !value.is_nan())
    }

    /// As gains, losses and fees are.
    pub fn is_mostly_zero(&self) -> bool {
        2 * self.known().filter(|&value| value == 0.0).count() > self.values
    }

    pub fn greatest(&self) -> f64 {
        self.known().fold(f64::MIN, f64::max)
    }

    pub fn distinct_numbers(&self) -> usize {
        self.distinct.len()
    }

    pub fn distinct_words(&self) -> usize {
        self.words.iter().collect::<FxHashSet<_>>().len()
    }

    /// The share of the values that are the first of their kind.
    pub fn novelty(&self) -> f64 {
        (self.distinct_numbers() + self.distinct_words()) as f64 / (self.values - self.gaps) as f64
    }

    /// A stray word does not make a column text.
    pub fn is_text(&self) -> bool {
        let has_only_gaps = self.gaps > 0 && self.distinct.is_empty();
        self.has_list || has_only_gaps || is_more_than_stray(self.words.len(), self.values - self.gaps)
    }

    /// Whether it is mostly amounts, which would be lost as text, with words that cannot be read as amounts.
    pub fn is_spoilt(&self) -> bool {
        let numbers = self.known().count();
        let are_amounts =
            2 * self.fractions > numbers || !self.units.is_empty() || self.distinct_words() <= FEW_VALUES;
        are_amounts
            && !self.has_list
            && self.distinct.len() > 2 * FEW_VALUES
            && 3 * numbers >= self.words.len()
    }

    /// Whether the numbers could be ids: whole, with no unit, and not just a flag.
    pub fn is_whole(&self) -> bool {
        self.fractions == 0 && self.units.is_empty() && self.known().any(|value| value.abs() > 1.0)
    }

    /// Whether it holds years, dates such as 20260302, or times since 1970 in any unit down to nanoseconds.
    pub fn is_time(&self) -> bool {
        let is_date =
            |value: f64| (19e6..21e6).contains(&value) && value % 1e4 < 1232.0 && value % 100.0 < 32.0;
        let counts_in =
            |unit: &f64| self.known().all(|value| value == 0.0 || TIMESTAMPS.contains(&(value / unit)));
        self.known().all(|value| (1900.0..2050.0).contains(&value))
            || self.known().all(is_date)
            || [1.0, 1e3, 1e6, 1e9].iter().any(counts_in)
    }

    pub fn is_too_long(&self) -> bool {
        self.lengths.last().is_some_and(|&length| length > LONGEST_AMOUNT)
    }

    pub fn has_leading_zeros(&self) -> bool {
        self.padded > 1
    }

    /// The length of all the values, if they are digits that zeros pad to one length.
    pub fn padded_length(&self) -> Option<u8> {
        let is_regular = self.padded > 0 && self.lengths.len() == 1 && self.words.is_empty();
        u8::try_from(*self.lengths.first().filter(|_| is_regular)?).ok()
    }
}
