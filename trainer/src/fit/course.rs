//! How a run's rows fall into epochs, windows, passes and updates.
//!
//! All of it follows from the options and the data, so the number of updates made is a run's whole
//! position: resuming needs no other state.

use anyhow::Result;

use crate::cli::TrainingOptions;
use crate::data::Source;
use crate::model::Model;
use crate::recipe::{Recipe, planned_epochs};
use crate::run_folder::Checkpoint;
use crate::schedule::Schedule;

/// Parsed data up to this size is shuffled whole, and larger data in windows of a quarter of it.
const WHOLE_BYTES: usize = 1 << 30;

#[derive(Clone, Copy)]
pub struct Course {
    pub rows: usize,
    pub batch: usize,
    pub update_rows: usize,
    /// The rows that are in memory, and shuffled, together: whole updates, or all rows.
    pub window_rows: usize,
    /// The updates of all epochs, whether or not `--steps` stops there.
    pub planned_steps: usize,
    pub total_steps: usize,
    /// `None` if the learning rate never changes.
    pub schedule: Option<Schedule>,
}

impl Course {
    pub fn new(
        options: &TrainingOptions,
        recipe: &Recipe,
        model: &Model,
        data: &Source,
        _resumed: Option<&Checkpoint>,
    ) -> Result<Self> {
        let (rows, batch) = (data.rows(), recipe.batch);
        let update_rows = batch.saturating_mul(options.merge_steps as usize);
        let fitting = WHOLE_BYTES / data.bytes_per_row();
        let window_rows = options.data.shuffle_rows.map(usize::from).unwrap_or(if rows <= fitting {
            rows
        } else {
            fitting / 4
        });
        let window_rows =
            window_rows.clamp(1, rows).div_ceil(update_rows).saturating_mul(update_rows).min(rows);
        let planned_steps = rows.div_ceil(update_rows).saturating_mul(planned_epochs(options, model, rows));
        let total_steps = match (options.epochs, options.steps) {
            (None, Some(steps)) => steps,
            (_, steps) => planned_steps.min(steps.unwrap_or(usize::MAX)),
        };
        let schedule = options.schedule.build(recipe.lr, planned_steps)?;
        Ok(Self { rows, batch, update_rows, window_rows, planned_steps, total_steps, schedule })
    }

    pub fn steps_per_epoch(&self) -> usize {
        self.rows.div_ceil(self.update_rows)
    }

    /// The epoch, counting from 1, and the row of it at which the update after `steps` others starts.
    pub fn position(&self, steps: usize) -> (usize, usize) {
        (steps / self.steps_per_epoch() + 1, steps % self.steps_per_epoch() * self.update_rows)
    }

    /// The epoch and the number of rows of an update. The first is number 1.
    pub fn update(&self, number: usize) -> (usize, usize) {
        let (epoch, start) = self.position(number - 1);
        (epoch, self.update_rows.min(self.rows - start))
    }
}
