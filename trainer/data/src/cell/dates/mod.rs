//! Dates and times of day. `written` takes one cell apart, and `spelling` holds what only a whole column can tell:
//! which number is the day, and which century is meant.

mod spelling;
mod written;

use chrono::{DateTime, NaiveDateTime, NaiveTime};
use serde::{Deserialize, Serialize};

pub use spelling::{DateLayouts, DateOrder, DateSpelling, OrderEvidence};
pub use written::{DAY, Day, SECOND, Written};

/// What a dense column holds, if it is not an amount.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Temporal {
    /// Days, with or without a time. Its values are the seconds since 1970 began in UTC.
    Date,
    /// Times of day, or durations. Its values are the seconds since midnight.
    Time,
}

impl Temporal {
    pub(crate) fn of(written: &Written) -> Self {
        if written.day.is_some() { Self::Date } else { Self::Time }
    }
}

pub fn seconds(nanoseconds: i128) -> f64 {
    nanoseconds.div_euclid(SECOND) as f64 + nanoseconds.rem_euclid(SECOND) as f64 / SECOND as f64
}

/// None beyond the calendar's range.
pub fn moment(nanoseconds: i128) -> Option<NaiveDateTime> {
    let seconds = nanoseconds.div_euclid(SECOND).try_into().ok()?;
    Some(DateTime::from_timestamp(seconds, nanoseconds.rem_euclid(SECOND) as u32)?.naive_utc())
}

pub fn time_of_day(nanoseconds: i128) -> NaiveTime {
    moment(nanoseconds.rem_euclid(DAY)).unwrap_or_default().time()
}

/// The one spelling of a moment, which its key is made of: `2025-12-31`, or `2025-12-31 23:59:00` in UTC.
pub fn key_text(nanoseconds: i128) -> String {
    match moment(nanoseconds) {
        Some(moment) if nanoseconds % DAY == 0 => moment.date().to_string(),
        Some(moment) => moment.to_string(),
        None => nanoseconds.to_string(),
    }
}
