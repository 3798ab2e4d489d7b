//! Counting updates, and telling the user and the metrics about them.

use anyhow::{Context, Result, ensure};
use oarlock_engine::{Update, World};
use serde::{Deserialize, Serialize};

use super::course::Course;
use super::pool::{Part, Pool};
use crate::console::{counted, note};
use crate::metrics::Scores;
use crate::progress::Progress;
use crate::ranks::own_share;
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
    pub pool: Option<Pool>,
    /// Turns the loss that is trained on into the label's own units.
    pub loss_factor: f64,
}

impl Ledger<'_> {
    /// Takes the outcome of a batch, which is an update unless more batches are merged with it.
    pub fn count(&mut self, outcome: Result<Option<Update>>) -> Result<()> {
        let totals = &mut self.totals;
        let outcome = outcome.with_context(|| format!("training stopped at step {}", totals.steps + 1))?;
        let Some(update) = outcome else { return Ok(()) };
        totals.steps += 1;
        let (step, mut part) = (totals.steps, Part::of(&update));
        part.loss *= self.loss_factor;
        let reported =
            self.progress.advance(step, self.course.update(step).0, update.applied.then_some(part.loss));
        match &mut self.pool {
            None => self.record(step, &[part])?,
            Some(pool) => pool.add(part),
        }
        if self.pool.as_ref().is_some_and(Pool::is_full) {
            self.pool_updates()?;
        }
        self.run.iter_mut().filter(|_| reported).try_for_each(|run| run.flush())
    }

    /// Where each rank makes its own updates, waits for the others and counts those of all.
    pub fn pool_updates(&mut self) -> Result<()> {
        let Some(steps) = self.pool.as_mut().map(Pool::exchange).transpose()? else { return Ok(()) };
        let first = self.totals.steps + 1 - steps.len();
        (first..).zip(steps).try_for_each(|(step, parts)| self.record(step, &parts))?;
        self.run.iter_mut().try_for_each(|run| run.flush())
    }

    /// `parts` has the one update of all ranks, or each rank's own.
    fn record(&mut self, step: usize, parts: &[Part]) -> Result<()> {
        let (rows, batch) = (self.course.update(step).1, self.course.batch);
        let (mut lost_rows, mut weight, mut loss) = (0, 0.0, None::<f64>);
        for (rank, part) in parts.iter().enumerate() {
            if part.is_non_finite() {
                let world = World::new(rank, parts.len())?;
                let shares =
                    (0..rows).step_by(batch).map(|start| own_share(0..batch.min(rows - start), world).len());
                lost_rows += shares.sum::<usize>();
            } else if part.weight > 0.0 {
                weight += part.weight;
                loss = Some(loss.map_or(part.loss, |mean| mean + (part.loss - mean) * part.weight / weight));
            }
        }
        self.totals.rows += loss.map_or(0, |_| rows - lost_rows);
        self.totals.skipped_non_finite += usize::from(lost_rows > 0);
        self.totals.skipped_weightless += usize::from(lost_rows == 0 && loss.is_none());
        let lr = self.course.schedule.map(|schedule| schedule.rate(step));
        let line = StepLine { step, loss, rows, lr, skipped: loss.is_none() || lost_rows > 0 };
        self.run.iter_mut().try_for_each(|run| run.log(&line))
    }

    pub fn log_scores(&mut self, eval: &Scores) -> Result<()> {
        let line =
            EvalLine { after_step: self.totals.steps, epoch: self.course.update(self.totals.steps).0, eval };
        self.run.iter_mut().try_for_each(|run| run.log(&line).and_then(|()| run.flush()))
    }
}
