//! How a run's rows fall into epochs, windows, passes and updates.
//!
//! All of it follows from the options and the data, so the number of updates made is a run's whole
//! position: resuming needs no other state.

use std::num::NonZeroUsize;

use anyhow::Result;
use oarlock_data::{BUDGET_BYTES, Mixed, SHUFFLE_BYTES_PER_ROW, Source};

use crate::config::{Config, ScheduleChoice};
use crate::model::Model;
use crate::model::tabular::size;
use crate::recipe::{Recipe, planned_epochs};
use crate::schedule::Schedule;
use crate::settings::{MIXING_SETTING, Settings, WINDOW_SETTING};

/// Up to three windows are in memory at once: one is read, one is cut into passes, and one trains.
const WINDOWS_IN_BUDGET: usize = 4;

#[derive(Clone, Copy)]
pub struct Course {
    pub rows: usize,
    pub batch: usize,
    pub update_rows: usize,
    /// The rows that are in memory, and shuffled, together: whole updates, or all rows.
    pub window_rows: usize,
    /// Whether windows draw their rows from the whole input, and not from one stretch of it.
    pub mixes_windows: bool,
    /// The updates of all epochs, whether or not `--steps` stops there.
    pub planned_steps: usize,
    pub total_steps: usize,
    /// `None` if the learning rate never changes.
    pub schedule: Option<Schedule>,
    is_tabular: bool,
}

impl Course {
    /// `resumed` has the settings of the checkpoint that the run goes on from.
    pub fn new(
        config: &Config,
        recipe: &Recipe,
        model: &Model,
        data: &Source,
        shuffle_rows: Option<NonZeroUsize>,
        resumed: Option<&Settings>,
    ) -> Result<Self> {
        let (rows, batch) = (data.rows(), recipe.batch);
        let update_rows = batch.saturating_mul(config.merge_steps as usize);
        let stored = resumed.filter(|_| !config.no_shuffle);
        // Runs of format 1 shuffled each stretch by itself, and go on so.
        let mixes = !config.no_shuffle && stored.is_none_or(|stored| stored.contains_key(MIXING_SETTING));
        let window_rows = match (shuffle_rows, stored) {
            (Some(asked), _) => asked.get(),
            (None, Some(stored)) => stored.get(WINDOW_SETTING).and_then(|it| it.parse().ok()).unwrap_or(rows),
            (None, None) => affordable_rows(data, !config.no_shuffle),
        };
        let fewest = if mixes { Mixed::fewest_window_rows(rows) } else { 1 };
        let window_rows =
            window_rows.clamp(fewest, rows).div_ceil(update_rows).saturating_mul(update_rows).min(rows);
        let mixes_windows = mixes && window_rows < rows;
        let (epochs, is_tabular) = (planned_epochs(config, model, recipe, data), model.tabular().is_some());
        let mut planned_steps = rows.div_ceil(update_rows).saturating_mul(epochs);
        if is_tabular && config.epochs.is_none() {
            // Steps past the end of its schedule would change nothing.
            planned_steps = planned_steps.max(config.steps.unwrap_or(0));
        }
        let total_steps = match (config.epochs, config.steps) {
            (None, Some(steps)) => steps,
            (_, steps) => planned_steps.min(steps.unwrap_or(usize::MAX)),
        };
        let usual = if is_tabular { ScheduleChoice::Cycles } else { ScheduleChoice::Constant };
        let schedule = Schedule::new(&config.schedule, usual, recipe.lr, planned_steps)?;
        Ok(Self {
            rows,
            batch,
            update_rows,
            window_rows,
            mixes_windows,
            planned_steps,
            total_steps,
            schedule,
            is_tabular,
        })
    }

    /// Whether the model is scored after this many updates.
    pub fn evaluates_after(&self, steps: usize) -> bool {
        let is_scored = !self.is_tabular
            || size::is_scored(steps / self.steps_per_epoch())
            || steps == self.planned_steps;
        is_scored && steps.is_multiple_of(self.steps_per_epoch())
    }

    pub fn steps_per_epoch(&self) -> usize {
        self.rows.div_ceil(self.update_rows)
    }

    /// The update that comes after `steps` others.
    pub fn after(&self, steps: usize) -> Stretch {
        let start = steps % self.steps_per_epoch() * self.update_rows;
        Stretch {
            epoch: steps / self.steps_per_epoch() + 1,
            start,
            rows: self.update_rows.min(self.rows - start),
        }
    }
}

/// The rows of one update.
pub struct Stretch {
    /// The first epoch is number 1.
    pub epoch: usize,
    /// Where the rows start in the epoch's order.
    pub start: usize,
    pub rows: usize,
}

/// How many rows a window has unless the user says.
fn affordable_rows(data: &Source, shuffles: bool) -> usize {
    let fitting = BUDGET_BYTES / (data.bytes_per_row() + if shuffles { SHUFFLE_BYTES_PER_ROW } else { 0 });
    if data.rows() <= fitting || data.is_held_whole() { data.rows() } else { fitting / WINDOWS_IN_BUDGET }
}
