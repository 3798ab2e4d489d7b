//! Reads a cell as a number: an amount in its column's unit, a flag, or the seconds of a date.
//!
//! Errors do not say where the cell is.

use std::sync::{Arc, OnceLock};

use anyhow::{Error, Result, anyhow, bail};
use oarlock_messages::quoted;

use super::file::Table;
use super::positions::{Dates, Reading};
use crate::cell::dates::{self, Temporal, Written};
use crate::cell::flags;
use crate::cell::number::{self, Amount, DecimalMark, Evidence, is_in_range};
use crate::cell::value::Value;
use crate::text::separator::Separator;

/// How one file writes its numbers.
pub struct Amounts {
    pub table: Arc<Table>,
    /// Unless the user gave it, it is looked for in `columns` when a number first depends on it.
    pub decimal: OnceLock<Option<DecimalMark>>,
    pub columns: Vec<usize>,
    /// The training data's, which settles what this file leaves open.
    pub usual_decimal: Option<DecimalMark>,
}

#[cold]
pub fn unexpected(expected: &str, found: Value) -> Error {
    let found = match found {
        Value::List(values) => format!("a list of {}", values.len()),
        Value::Unreadable(what) => format!("{what}, which is not read: leave the column out with --ignore"),
        Value::Missing => "no value".to_owned(),
        other => quoted(&other.into_text()),
    };
    anyhow!("expected {expected}, found {found}")
}

fn unexpected_text(expected: &str, cell: &str) -> Error {
    unexpected(expected, Value::Text(cell.into()))
}

/// The nanoseconds that a text stands for, if it is a date or time of its column's kind.
pub fn read_date(cell: &str, dates: &Dates) -> Result<Option<i128>> {
    let Some(written) = Written::read(cell).filter(|written| Temporal::of(written) == dates.temporal) else {
        return Ok(None);
    };
    dates.spelling.nanoseconds(&written).map_err(|error| anyhow!("{} {error}", quoted(cell)))
}

impl Amounts {
    /// A finite value, or NaN for a missing one.
    #[inline]
    pub fn feature(&self, value: Value, reading: &Reading) -> Result<f64> {
        if let Some(dates) = &reading.dates {
            return seconds(value, dates);
        }
        let Value::Text(cell) = &value else {
            let fits = |number: f64| is_in_range(number) && (!reading.has_only_flags || is_flag(number));
            let number = value.number().filter(|&number| number.is_nan() || fits(number));
            return number.ok_or_else(|| unexpected(expected_number(reading), value));
        };
        // The commoner spellings are tried first.
        let has_point = self.decimal.get() == Some(&Some(DecimalMark::Point));
        let fraction = || has_point.then(|| cell.parse().ok().filter(|&value| is_in_range(value)))?;
        match number::small_integer(cell).or_else(fraction).filter(|_| reading.is_plain()) {
            Some(value) => Ok(value),
            None => self.other_feature(cell, reading),
        }
    }

    fn other_feature(&self, cell: &str, reading: &Reading) -> Result<f64> {
        if number::is_gap(cell) {
            return Ok(f64::NAN);
        }
        if let Some(flag) = reading.takes_flags.then(|| flags::read(cell)).flatten() {
            return Ok(flag.into());
        }
        match self.number(cell, reading)?.or_else(|| number::truth_value(cell)) {
            value if reading.has_only_flags && !value.is_some_and(is_flag) => {
                Err(unexpected_text(expected_number(reading), cell))
            }
            Some(value) if is_in_range(value) => Ok(value),
            value => Err(self.bad_feature(cell, value.is_some())),
        }
    }

    pub fn number(&self, cell: &str, reading: &Reading) -> Result<Option<f64>> {
        let Some(unit) = &reading.unit else { return self.bare_number(cell) };
        let unexpected = || unexpected_text(&format!("an amount in {}", quoted(unit)), cell);
        let Some(amount) = Amount::read(cell) else {
            // Where the training data had 12%, new data may mean that by 12 or by 0.12.
            let value = self.bare_number(cell)?;
            return if unit == "%" && value.is_some_and(|value| value != 0.0) {
                Err(unexpected())
            } else {
                Ok(value)
            };
        };
        if amount.unit == *unit { self.bare_number(&amount.number) } else { Err(unexpected()) }
    }

    pub fn bare_number(&self, cell: &str) -> Result<Option<f64>> {
        if self.decimal.get().is_none() && matches!(number::evidence(cell), Evidence::None) {
            return Ok(number::parse(cell, DecimalMark::Point));
        }
        if let Some(mark) = self.decimal_mark() {
            return Ok(number::parse(cell, mark));
        }
        // A point groups thousands only where semicolons separate cells, or whole numbers are expected.
        let layout = &self.table.layout;
        let is_suspect = cell.contains(',') || layout.separator == Separator::SEMICOLON || layout.is_criteo;
        if is_suspect && matches!(number::evidence(cell), Evidence::Ambiguous) {
            bail!("{} may have decimals or thousands: pass --decimal point or --decimal comma", quoted(cell));
        }
        Ok(number::parse(cell, DecimalMark::Point))
    }

    fn decimal_mark(&self) -> Option<DecimalMark> {
        *self.decimal.get_or_init(|| self.table.find_decimal_mark(&self.columns).or(self.usual_decimal))
    }

    #[cold]
    fn bad_feature(&self, cell: &str, is_too_large: bool) -> Error {
        let (expected, advice) = if is_too_large {
            ("a finite number below 3.4e38", "leave the cell empty if the value is missing".to_owned())
        } else if number::is_number(cell) {
            let name = if self.decimal_mark() == Some(DecimalMark::Comma) { "comma" } else { "point" };
            ("a number", format!("this file is read with a decimal {name} (see --decimal)"))
        } else {
            let advice = "correct the cell, or leave it empty if the value is missing";
            ("a number", format!("{advice}; a column of categories is trained on with --sparse"))
        };
        anyhow!("{}: {advice}", unexpected_text(expected, cell))
    }
}

fn is_flag(number: f64) -> bool {
    number == 0.0 || number == 1.0
}

fn expected_number(reading: &Reading) -> &'static str {
    match reading {
        Reading { has_only_flags: true, .. } => "yes or no, true or false, or 1 or 0",
        _ => "a finite number below 3.4e38",
    }
}

fn seconds(value: Value, dates: &Dates) -> Result<f64> {
    let cell = match (value, dates.temporal) {
        (Value::Moment(count, _), Temporal::Date)
        | (Value::Time(count) | Value::Duration(count), Temporal::Time) => {
            return Ok(dates::seconds(count));
        }
        (other, _) => other.into_text(),
    };
    if let Some(count) = read_date(&cell, dates)? {
        return Ok(dates::seconds(count));
    }
    // MySQL has its own missing date.
    if number::is_gap(&cell) || cell.starts_with("0000-00-00") {
        return Ok(f64::NAN);
    }
    let expected = match dates.temporal {
        Temporal::Date => "a date, such as 2025-12-31",
        Temporal::Time => "a time, such as 23:59",
    };
    let advice = match number::is_number(&cell) {
        true => "a number does not tell what it counts, so save the column as text",
        false => "correct the cell, or leave it empty if the value is missing",
    };
    bail!("{}: {advice}", unexpected_text(expected, &cell))
}
