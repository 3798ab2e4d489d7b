//! Refusing a `--date` that is probably a slip. Its decay and eviction could not be undone, and no later
//! run could go back before it.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use chrono::{Days, NaiveDate};
use oarlock_messages::ensure_usage;

use crate::config::{Date, TableOptions};

/// A wrong year moves a date by at least this.
const YEAR: u32 = 365;
/// 2026-12-01. A clock that says less than this has not been set.
const EARLIEST_TODAY: u32 = 20_788;

/// A day's number as a calendar date.
pub fn calendar(day: u32) -> NaiveDate {
    NaiveDate::default().checked_add_days(Days::new(day.into())).unwrap_or(NaiveDate::MAX)
}

/// Only a table's first date is compared with the clock, so old days can be replayed on any machine.
pub fn check_date(options: &TableOptions, table_date: Option<u32>) -> Result<()> {
    let (Some(Date { day, typed }), is_trusted) = (options.date.clone(), options.trust_date) else {
        return Ok(());
    };
    let given = format!("--date {typed} is {} (day {day})", calendar(day));
    let advice = "write the date as 2026-03-01, or add --trust-date if it is right";
    let Some(last) = table_date else {
        ensure_usage!(is_trusted || day <= today() + YEAR, "{given}, more than a year from now: {advice}");
        return Ok(());
    };
    let table = format!("the table's date, {} (day {last})", calendar(last));
    ensure!(day >= last, "{given}, before {table}: the date cannot go back");
    ensure_usage!(is_trusted || day - last < YEAR, "{given}, {} days after {table}: {advice}", day - last);
    Ok(())
}

fn today() -> u32 {
    let seconds = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
    ((seconds / 86_400) as u32).max(EARLIEST_TODAY)
}
