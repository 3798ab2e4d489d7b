use std::path::PathBuf;

use anyhow::{Result, ensure};
use oarlock_backend::SparseRule;

use crate::Table;

/// The settings of a [`Table`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TableBuilder {
    #[doc(hidden)]
    pub rule: SparseRule,
    #[doc(hidden)]
    pub decay: f32,
    #[doc(hidden)]
    pub shrink_score: f32,
    #[doc(hidden)]
    pub shrink_unseen_days: u32,
    #[doc(hidden)]
    pub max_keys: Option<u64>,
    #[doc(hidden)]
    pub memory_budget: Option<u64>,
    pub(crate) scratch_folder: Option<PathBuf>,
}

impl Table {
    /// Starts the settings of a table with these rows.
    pub fn builder(rule: SparseRule) -> TableBuilder {
        TableBuilder {
            rule,
            decay: 0.98,
            shrink_score: 0.8,
            shrink_unseen_days: 30,
            max_keys: None,
            memory_budget: None,
            scratch_folder: None,
        }
    }
}

impl TableBuilder {
    /// What show and click are multiplied by for each day that passes, from 0 to 1. Default: 0.98.
    pub fn decay(self, decay: f32) -> Self {
        Self { decay, ..self }
    }

    /// [`Table::shrink`] evicts a key whose score is below this. Default: 0.8.
    pub fn shrink_score(self, shrink_score: f32) -> Self {
        Self { shrink_score, ..self }
    }

    /// [`Table::shrink`] evicts a key that has been unseen for more days than this. Default: 30.
    pub fn shrink_unseen_days(self, shrink_unseen_days: u32) -> Self {
        Self { shrink_unseen_days, ..self }
    }

    /// The table never holds more keys than this. Default: no limit.
    ///
    /// A pass whose end would exceed it first evicts down to nine tenths of it, sparing its own keys.
    /// The lowest score goes first, then the longest unseen, then the lowest key. Feeding a pass of
    /// more keys than the limit is an error.
    pub fn max_keys(self, keys: impl Into<Option<u64>>) -> Self {
        Self { max_keys: keys.into(), ..self }
    }

    /// Past this many bytes, rows that have not been used lately move to disk. Those of the open and
    /// the fed pass stay in memory even if they exceed it. Default: no budget.
    pub fn memory_budget(self, bytes: impl Into<Option<u64>>) -> Self {
        Self { memory_budget: bytes.into(), ..self }
    }

    /// Where a table with a budget makes its own private folder, which it removes when it is dropped.
    /// It also removes those that this user's killed processes have left there.
    /// Default: the system's folder for temporary files.
    pub fn scratch_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { scratch_folder: Some(folder.into()), ..self }
    }

    /// An empty table with no date.
    pub fn build(self) -> Result<Table> {
        self.rule.validate()?;
        ensure!(
            (0.0..=1.0).contains(&self.decay),
            "the table's decay must be from 0 to 1, not {}",
            self.decay
        );
        ensure!(self.shrink_score.is_finite(), "the table's shrink score must be finite");
        ensure!(self.max_keys != Some(0), "the table's size limit must be at least 1 key");
        Table::new(self)
    }
}
