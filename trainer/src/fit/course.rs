//! How a run's rows fall into epochs, windows, passes and updates.
//!
//! All of it follows from the options and the data, so the number of updates made is a run's whole
//! position: resuming needs no other state.

use anyhow::Result;

use crate::cli::TrainingOptions;
use crate::data::{BUDGET_BYTES, Mixed, SHUFFLE_BYTES_PER_ROW, Source};
use crate::model::Model;
use crate::recipe::{Recipe, planned_epochs};
use crate::run_folder::Checkpoint;
use crate::schedule::Schedule;

/// Up to three windows are in memory at once: one is read, one is cut into passes, and one trains.
const WINDOWS_IN_BUDGET: usize = 4;

/// The names under which a checkpoint's settings record the order of its rows.
pub const WINDOW_SETTING: &str = "--shuffle-rows";
pub const MIXING_SETTING: &str = "the mixing of the rows";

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
}

impl Course {
    pub fn new(
        options: &TrainingOptions,
        recipe: &Recipe,
        model: &Model,
        data: &Source,
        resumed: Option<&Checkpoint>,
    ) -> Result<Self> {
        let (rows, batch) = (data.rows(), recipe.batch);
        let update_rows = batch.saturating_mul(options.merge_steps as usize);
        let stored =
            resumed.map(|resumed| &resumed.origin.description.settings).filter(|_| !options.no_shuffle);
        // Runs of format 1 shuffled each stretch by itself, and go on so.
        let mixes = !options.no_shuffle && stored.is_none_or(|stored| stored.contains_key(MIXING_SETTING));
        let window_rows = match (options.data.shuffle_rows, stored) {
            (Some(asked), _) => asked.get(),
            (None, Some(stored)) => stored.get(WINDOW_SETTING).and_then(|it| it.parse().ok()).unwrap_or(rows),
            (None, None) => affordable_rows(data, !options.no_shuffle),
        };
        let fewest = if mixes { Mixed::fewest_window_rows(rows) } else { 1 };
        let window_rows =
            window_rows.clamp(fewest, rows).div_ceil(update_rows).saturating_mul(update_rows).min(rows);
        let mixes_windows = mixes && window_rows < rows;
        let planned_steps =
            rows.div_ceil(update_rows).saturating_mul(planned_epochs(options, model, recipe, data));
        let total_steps = match (options.epochs, options.steps) {
            (None, Some(steps)) => steps,
            (_, steps) => planned_steps.min(steps.unwrap_or(usize::MAX)),
        };
        let schedule = options.schedule.build(recipe.lr, planned_steps)?;
        Ok(Self {
            rows,
            batch,
            update_rows,
            window_rows,
            mixes_windows,
            planned_steps,
            total_steps,
            schedule,
        })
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

/// How many rows a window has unless the user says.
fn affordable_rows(data: &Source, shuffles: bool) -> usize {
    let fitting = BUDGET_BYTES / (data.bytes_per_row() + if shuffles { SHUFFLE_BYTES_PER_ROW } else { 0 });
    if data.rows() <= fitting || data.is_held_whole() { data.rows() } else { fitting / WINDOWS_IN_BUDGET }
}
