//! The options of an export.

use anyhow::Result;

use super::ranges;
use super::table::StorageOptions;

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
