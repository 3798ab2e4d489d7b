//! Counting updates, and telling the user and the metrics about them.

use anyhow::{Context, Result, ensure};
use oarlock_engine::Update;
use serde::{Deserialize, Serialize};

use super::course::Course;
use crate::console::{counted, note};
use crate::metrics::Scores;
use crate::progress::Progress;
use crate::run_folder::RunWriter;

/// Since the run's start, over all the processes that have resumed it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    /// Updates, skipped ones included.
    pub steps: usize,
    /// Rows of the updates that were applied.
    pub rows: usize,
    pub samples_per_second: f64,
    pub seconds: f64,
    #[serde(skip_serializing_if = "is_default")]
    skipped_non_finite: usize,
    #[serde(skip_serializing_if = "is_default")]
    skipped_weightless: usize,
}

impl Totals {
    pub fn set_seconds(&mut self, seconds: f64) {
        (self.seconds, self.samples_per_second) = (seconds, self.rows as f64 / seconds.max(1e-9));
    }

    pub fn check_skipped(&self, speaks: bool) -> Result<()> {
        let causes = [
            (self.skipped_non_finite, "with a gradient that was not finite"),
            (self.skipped_weightless, "in which every row had weight 0"),
        ];
        for (count, cause) in causes.into_iter().filter(|&(count, _)| speaks && count > 0) {
            note(format_args!("warning: skipped {} {cause}", counted(count, "update")));
        }
        ensure!(self.rows > 0 || self.steps == 0, "every update was skipped, so nothing was learnt");
        Ok(())
    }
}

/// A line of `metrics.jsonl`.
#[derive(Serialize)]
struct StepLine {
    step: usize,
    loss: Option<f64>,
    rows: usize,
    #[serde(skip_serializing_if = "is_default")]
    lr: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    skipped: bool,
}

#[derive(Serialize)]
struct EvalLine<'a> {
    after_step: usize,
    epoch: usize,
    eval: &'a Scores,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub struct Ledger<'a> {
    pub totals: Totals,
    pub run: Option<&'a mut RunWriter>,
    pub course: Course,
    pub progress: Progress,
}

impl Ledger<'_> {
    /// Takes the outcome of a batch, which is an update unless more batches are merged with it.
    pub fn count(&mut self, outcome: Result<Option<Update>>) -> Result<()> {
        let totals = &mut self.totals;
        let outcome = outcome.with_context(|| format!("training stopped at step {}", totals.steps + 1))?;
        let Some(update) = outcome else { return Ok(()) };
        totals.steps += 1;
        let (epoch, rows) = self.course.update(totals.steps);
        match (update.applied, update.non_finite) {
            (true, _) => totals.rows += rows,
            (false, true) => totals.skipped_non_finite += 1,
            (false, false) => totals.skipped_weightless += 1,
        }
        let loss = update.applied.then_some(update.loss);
        let reported = self.progress.advance(totals.steps, epoch, loss);
        let Some(run) = &mut self.run else { return Ok(()) };
        let lr = self.course.schedule.map(|schedule| schedule.rate(totals.steps));
        run.log(&StepLine { step: totals.steps, loss, rows, lr, skipped: !update.applied })?;
        if reported { run.flush() } else { Ok(()) }
    }

    pub fn log_scores(&mut self, eval: &Scores) -> Result<()> {
        let line =
            EvalLine { after_step: self.totals.steps, epoch: self.course.update(self.totals.steps).0, eval };
        self.run.iter_mut().try_for_each(|run| run.log(&line).and_then(|()| run.flush()))
    }
}
