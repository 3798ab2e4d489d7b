//! The options of a click model's table: its date, its shrinking, where its rows are kept, and its export.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use bytesize::ByteSize;
use chrono::NaiveDate;
use oarlock_messages::{UsageError, ensure_usage};

use super::ranges::{self, expected};

const LAST_DAY: u32 = 999_999;
const MOST_BYTES: u64 = 10u64.pow(18);

/// The upkeep of a click model's table.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TableOptions {
    /// The data's day. Each new day decays shows and clicks.
    pub date: Option<Date>,
    /// Accepts a date that is a year or more after the table's, or after today.
    pub trust_date: bool,
    /// At the run's end, evicts keys with a low score and keys long unseen.
    pub shrink: bool,
    /// The lowest score that shrinking keeps.
    pub shrink_score: Option<f64>,
    /// Shrinking keeps a key that is unseen for up to this many days.
    pub shrink_days: Option<u32>,
    /// The rows whose keys make one working set. It is rounded up to whole updates.
    pub pass_rows: Option<usize>,
    /// Where the table's rows are kept.
    pub storage: StorageOptions,
}

/// Where the rows of a click model's table are kept.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct StorageOptions {
    /// The bytes of memory for the rows. The rest go to disk. [`parse_size`] reads a text such as `8GiB`.
    pub table_memory: Option<u64>,
    /// Where on disk they go, instead of the temporary folder.
    pub table_folder: Option<PathBuf>,
}

impl TableOptions {
    pub(super) fn check(&self) -> Result<()> {
        ranges::non_negative("--shrink-score", self.shrink_score)?;
        ranges::count("--pass-rows", self.pass_rows)?;
        ensure_usage!(!self.trust_date || self.date.is_some(), "--trust-date needs --date");
        ensure_usage!(
            self.shrink || (self.shrink_score.is_none() && self.shrink_days.is_none()),
            "--shrink-score and --shrink-days need --shrink"
        );
        self.storage.check()
    }

    /// The date, in days from 1970.
    pub(crate) fn day(&self) -> Option<u32> {
        self.date.as_ref().map(|date| date.day)
    }
}

impl StorageOptions {
    pub(crate) fn check(&self) -> Result<()> {
        ranges::within("--table-memory", self.table_memory, 1..=MOST_BYTES)?;
        ensure_usage!(
            self.table_folder.is_none() || self.table_memory.is_some(),
            "--table-folder needs --table-memory"
        );
        Ok(())
    }
}

/// Reads a number of bytes with a unit such as `MB` or `GiB`. A lone letter, as in `512M` or `2G`, is binary.
pub fn parse_size(text: &str) -> Result<u64, UsageError> {
    let has_lone_letter = text.ends_with(|last: char| "kmgt".contains(last.to_ascii_lowercase()));
    let size = format!("{text}{}", if has_lone_letter { "iB" } else { "" }).parse::<ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| expected("a size such as 512MiB or 8GB"))
}

/// A day. It parses from `2026-03-01`, from `20260301`, or from a number of days since 1970.
#[derive(Clone, Debug, PartialEq)]
pub struct Date {
    pub(crate) day: u32,
    /// For messages, since a slip is seen only in what was typed.
    pub(crate) typed: String,
}

impl FromStr for Date {
    type Err = UsageError;

    fn from_str(text: &str) -> Result<Self, UsageError> {
        let calendar = |format| NaiveDate::parse_from_str(text, format).ok().filter(|_| text.len() >= 8);
        let day = match ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d"].into_iter().find_map(calendar) {
            Some(date) => u32::try_from((date - NaiveDate::default()).num_days()).ok(),
            None => text.parse().ok(),
        };
        day.filter(|&day| day <= LAST_DAY)
            .map(|day| Self { day, typed: text.to_owned() })
            .ok_or_else(|| expected("a date from 1970, as 2026-03-01 or 20260301, or a day's number"))
    }
}

/// Which keys of a click model's table an export holds, and what it may replace.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// Replaces an export that the folder holds.
    pub overwrite: bool,
    /// Writes only the keys that the run changed, to lay over the export of the run that it continued.
    pub delta: bool,
    /// Leaves out keys with a lower score.
    pub min_score: f64,
    /// Leaves out keys that are unseen for more days.
    pub max_unseen_days: Option<u32>,
    /// Where the table's rows are kept meanwhile.
    pub storage: StorageOptions,
}

impl ExportOptions {
    pub(crate) fn check(&self) -> Result<()> {
        ranges::non_negative("--min-score", Some(self.min_score))?;
        self.storage.check()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_dates() {
        let sizes = ["512", "1.5k", "2MB", "3 GiB", "1g", "512M", "2Gi", "5x", "MB", "-1G", "1é"]
            .map(|text| parse_size(text).ok());
        assert_eq!(sizes[..7], [512, 1536, 2_000_000, 3 << 30, 1 << 30, 512 << 20, 2 << 30].map(Some));
        assert_eq!(sizes[7..], [None; 4]);
        let days = ["1970-01-02", "20260301", "2026/02/28", "7", "20260230", "1969-12-31", "x"]
            .map(|text| text.parse::<Date>().ok().map(|date| date.day));
        assert_eq!(days, [Some(1), Some(20513), Some(20512), Some(7), None, None, None]);
    }
}
