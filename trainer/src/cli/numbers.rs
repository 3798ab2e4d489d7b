//! Parsers for options whose numbers have a range.

use std::fmt;

/// A whole number from 1.
pub fn count(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| "expected a whole number from 1".into())
}

/// A finite number from 0.
pub fn non_negative(text: &str) -> Result<f64, String> {
    finite(text).filter(|&value| value >= 0.0).ok_or_else(|| "expected a finite number from 0".into())
}

/// A finite number above 0.
pub fn positive(text: &str) -> Result<f64, String> {
    finite(text).filter(|&value| value > 0.0).ok_or_else(|| "expected a finite number above 0".into())
}

/// A number from 0, and below 1.
pub fn fraction(text: &str) -> Result<f64, String> {
    finite(text)
        .filter(|value| (0.0..1.0).contains(value))
        .ok_or_else(|| "expected a number from 0, below 1".into())
}

/// The kernels work in f32, so the number must be finite there.
fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|&value: &f64| (value as f32).is_finite())
}

/// A number of bytes from 1, with a unit such as `MB` or `GiB`. `512M` and `2G` are binary.
pub fn bytes(text: &str) -> Result<u64, String> {
    let lower = text.to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let power = unit.chars().next().and_then(|prefix| "kmgt".find(prefix)).map(|index| index as i32 + 1);
    let factor = match power.map(|power| (power, &unit[1..])) {
        Some((power, "" | "i" | "ib")) => Some(1024f64.powi(power)),
        Some((power, "b")) => Some(1000f64.powi(power)),
        _ => ["", "b"].contains(&unit).then_some(1.0),
    };
    let size = finite(number.trim()).zip(factor).map(|(number, factor)| number * factor);
    let size = size.filter(|size| (1.0..1e18).contains(size));
    size.map(|size| size as u64).ok_or_else(|| "expected a size such as 512MiB or 8GB".into())
}

/// A `--date`. It displays as its day's number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Date {
    /// Days from 1970.
    pub day: u32,
    /// For messages, since a slip is seen only in what was typed.
    pub typed: &'static str,
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.day.fmt(f)
    }
}

/// A calendar date, or a number of days from 1970.
pub fn date(text: &str) -> Result<Date, String> {
    const LAST_DAY: u32 = 999_999;
    let calendar = |format| chrono::NaiveDate::parse_from_str(text, format).ok().filter(|_| text.len() >= 8);
    let day = match ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d"].into_iter().find_map(calendar) {
        Some(date) => u32::try_from((date - chrono::NaiveDate::default()).num_days()).ok(),
        None => text.parse().ok(),
    };
    // The command line lives as long as the process anyway.
    day.filter(|&day| day <= LAST_DAY)
        .map(|day| Date { day, typed: text.to_owned().leak() })
        .ok_or_else(|| "expected a date from 1970, as 2026-03-01 or 20260301, or a day's number".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_dates() {
        let sizes =
            ["512", "1.5k", "2MB", "3 GiB", "1g", "0", "5x", "MB", "-1G", "1é"].map(|text| bytes(text).ok());
        assert_eq!(sizes[..5], [512, 1536, 2_000_000, 3 << 30, 1 << 30].map(Some));
        assert_eq!(sizes[5..], [None; 5]);
        let days = ["1970-01-02", "20260301", "2026/02/28", "7", "20260230", "1969-12-31", "x"]
            .map(|text| date(text).ok().map(|date| date.day));
        assert_eq!(days, [Some(1), Some(20513), Some(20512), Some(7), None, None, None]);
    }
}
