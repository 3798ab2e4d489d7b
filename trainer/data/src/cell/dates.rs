//! Dates and times of day.

use serde::{Deserialize, Serialize};

/// What a dense column holds, if it is not an amount.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Temporal {
    /// Days, with or without a time. Its values are the seconds since 1970 began in UTC.
    Date,
    /// Times of day. Its values are the seconds since midnight.
    Time,
}
