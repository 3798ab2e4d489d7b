//! The ranges that numbers among the options must lie in. An option that is not given passes every check.

use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::Result;
use oarlock_messages::{UsageError, ensure_usage};

/// A whole number from 1.
pub fn count(option: &str, value: Option<usize>) -> Result<()> {
    ensure_usage!(value != Some(0), "{option} 0: expected a whole number from 1");
    Ok(())
}

pub fn within<T: PartialOrd + Display>(
    option: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<()> {
    let Some(value) = value else { return Ok(()) };
    let (first, last) = (range.start(), range.end());
    ensure_usage!(range.contains(&value), "{option} {value}: expected a number from {first} to {last}");
    Ok(())
}

pub fn non_negative(option: &str, value: Option<f64>) -> Result<()> {
    finite(option, value, "from 0", |value| value >= 0.0)
}

pub fn positive(option: &str, value: Option<f64>) -> Result<()> {
    finite(option, value, "above 0", |value| value > 0.0)
}

pub fn fraction(option: &str, value: Option<f64>) -> Result<()> {
    finite(option, value, "from 0, below 1", |value| (0.0..1.0).contains(&value))
}

/// A share that is kept, or what a value is multiplied by again and again, and so must not raise it.
pub fn factor(option: &str, value: Option<f64>) -> Result<()> {
    finite(option, value, "above 0 and at most 1", |value| value > 0.0 && value <= 1.0)
}

/// The kernels work in f32, so the number must be finite there.
fn finite(option: &str, value: Option<f64>, range: &str, is_inside: fn(f64) -> bool) -> Result<()> {
    let Some(value) = value else { return Ok(()) };
    let is_good = (value as f32).is_finite() && is_inside(value);
    ensure_usage!(is_good, "{option} {value:?}: expected a finite number {range}");
    Ok(())
}

/// The error for a text that does not spell an option's value.
pub fn expected(what: impl Display) -> UsageError {
    UsageError(format!("expected {what}"))
}
