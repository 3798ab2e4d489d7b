//! A table is made by choosing its settings, which are checked when it is built.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use oarlock_backend::SparseRule;

use crate::table::{Settings, Table};

/// The settings of a [`Table`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TableBuilder {
    settings: Settings,
    scratch_folder: Option<PathBuf>,
}

impl Table {
    /// Starts the settings of a table with these rows.
    pub fn builder(rule: SparseRule) -> TableBuilder {
        let settings = Settings {
            rule,
            decay: 0.98,
            shrink_score: 0.8,
            shrink_unseen_days: 30,
            max_keys: None,
            memory_budget: None,
        };
        TableBuilder { settings, scratch_folder: None }
    }
}

impl TableBuilder {
    /// What show and click are multiplied by for each day that passes, from 0 to 1. Default: 0.98.
    pub fn decay(mut self, decay: f32) -> Self {
        self.settings.decay = decay;
        self
    }

    /// [`Table::shrink`] evicts a key whose score is below this. Default: 0.8.
    pub fn shrink_score(mut self, shrink_score: f32) -> Self {
        self.settings.shrink_score = shrink_score;
        self
    }

    /// [`Table::shrink`] evicts a key that has been unseen for more days than this. Default: 30.
    pub fn shrink_unseen_days(mut self, shrink_unseen_days: u32) -> Self {
        self.settings.shrink_unseen_days = shrink_unseen_days;
        self
    }

    /// The table never holds more keys than this. Default: no limit.
    ///
    /// A pass whose end would exceed it first evicts down to nine tenths of it, sparing its own keys.
    /// The lowest score goes first, then the longest unseen, then the lowest key. Feeding a pass of
    /// more keys than the limit is an error.
    pub fn max_keys(mut self, keys: impl Into<Option<u64>>) -> Self {
        self.settings.max_keys = keys.into();
        self
    }

    /// Past this many bytes, rows that have not been used lately move to disk. Those of the open and
    /// the fed pass stay in memory even if they exceed it. Default: no budget.
    pub fn memory_budget(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.settings.memory_budget = bytes.into();
        self
    }

    /// Where a table with a budget makes its own private folder, which it removes when it is dropped.
    /// It also removes those that this user's killed processes have left there.
    /// Default: the system's folder for temporary files.
    pub fn scratch_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { scratch_folder: Some(folder.into()), ..self }
    }

    /// What has been chosen so far.
    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// An empty table with no date.
    pub fn build(self) -> Result<Table> {
        let Settings { rule, decay, shrink_score, max_keys, .. } = self.settings;
        rule.validate()?;
        ensure!((0.0..=1.0).contains(&decay), "the table's decay must be from 0 to 1, not {decay}");
        ensure!(shrink_score.is_finite(), "the table's shrink score must be finite");
        ensure!(max_keys != Some(0), "the table's size limit must be at least 1 key");
        Table::new(self.settings, self.scratch_folder)
    }
}
