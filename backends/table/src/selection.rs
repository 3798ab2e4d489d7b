//! A save for serving leaves out the keys that are rare, stale or unchanged.

use anyhow::{Result, ensure};

use crate::SaveKind;
use crate::clock::Clock;
use crate::record::{self, STAMP};

/// Which keys a save for serving holds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Selection {
    pub(crate) kind: SaveKind,
    min_score: f32,
    max_unseen_days: u32,
    min_delta_score: f32,
}

impl Selection {
    /// Keys with a score of at least 1.5 that have been unseen for at most 16 days.
    pub fn base() -> Self {
        Self { kind: SaveKind::Base, min_score: 1.5, max_unseen_days: 16, min_delta_score: 0.0 }
    }

    /// Those keys of a base that have gained a score of at least 0.25 since their delta score was reset.
    pub fn delta() -> Self {
        Self { kind: SaveKind::Delta, min_delta_score: 0.25, ..Self::base() }
    }

    /// Sets the least score. 0 lets every key through.
    pub fn min_score(self, min_score: f32) -> Self {
        Self { min_score, ..self }
    }

    /// Sets the most unseen days. `u32::MAX` lets every key through.
    pub fn max_unseen_days(self, max_unseen_days: u32) -> Self {
        Self { max_unseen_days, ..self }
    }

    /// Sets the least delta score of a delta. 0 lets through every key that has gained any. A base ignores it.
    pub fn min_delta_score(self, min_delta_score: f32) -> Self {
        Self { min_delta_score, ..self }
    }

    /// The same thresholds of score and age, whether or not a key has changed.
    pub(crate) fn of_base(self) -> Self {
        Self { kind: SaveKind::Base, ..self }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        for threshold in [self.min_score, self.min_delta_score] {
            ensure!(threshold >= 0.0, "a save's thresholds must be 0 or more, not {threshold}");
        }
        Ok(())
    }

    pub(crate) fn holds(&self, record: &[u32], clock: &Clock) -> bool {
        let gained = record::delta_score(record);
        (self.kind == SaveKind::Base || (gained > 0.0 && gained >= self.min_delta_score))
            && clock.unseen_days(record[STAMP]) <= self.max_unseen_days
            && (self.min_score == 0.0 || record::score(record, clock) >= self.min_score)
    }
}
