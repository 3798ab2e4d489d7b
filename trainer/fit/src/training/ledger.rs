//! Counting updates, and telling the observer and the metrics about them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use oarlock_engine::extend::Communicator;
use oarlock_engine::{Update, World};
use oarlock_messages::{counted, note};
use oarlock_pserver::{Client, ParameterClient, SyncMode};
use serde::Serialize;

use super::journal::Journal;
use crate::course::Course;
use crate::metrics::Scores;
use crate::observer::{Evaluation, Observer, Progress};
use crate::ranks::{Ranks, own_share};
use crate::run_folder::RunWriter;
use crate::summary::{Totals, is_default};

/// How often a reader of the metrics is shown the new lines.
pub const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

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

/// Another kind of line.
#[derive(Serialize)]
struct ValidationLine<'a> {
    after_step: usize,
    epoch: usize,
    validation: &'a Scores,
}

pub struct Ledger<'a, 'w> {
    pub totals: Totals,
    pub run: Option<&'a mut RunWriter<'w>>,
    /// Where ranks regroup, each keeps the metrics.
    pub journal: Option<&'a mut Journal>,
    pub course: Course,
    pub observer: &'a mut dyn Observer,
    pub last_flush: Instant,
    pub pool: Option<Pool>,
    /// Turns the loss that is trained on into the label's own units.
    pub loss_factor: f64,
}

impl Ledger<'_, '_> {
    /// Takes the outcome of a batch, which is an update unless more batches are merged with it.
    pub fn count(&mut self, outcome: Result<Option<Update>>) -> Result<()> {
        let totals = &mut self.totals;
        let outcome = outcome.with_context(|| format!("training stopped at step {}", totals.steps + 1))?;
        let Some(update) = outcome else { return Ok(()) };
        totals.steps += 1;
        let (step, mut part) = (totals.steps, Part::of(&update));
        part.loss *= self.loss_factor;
        let (epoch, loss) = (self.course.after(step - 1).epoch, update.applied.then_some(part.loss));
        self.observer.updated(&Progress { step, epoch, loss })?;
        match &mut self.pool {
            None => self.record(step, &[part])?,
            Some(pool) => pool.add(part),
        }
        if self.pool.as_ref().is_some_and(Pool::is_full) {
            self.pool_updates()?;
        }
        if self.run.is_some() && self.last_flush.elapsed() >= FLUSH_INTERVAL { self.flush() } else { Ok(()) }
    }

    /// Where each rank makes its own updates, waits for the others and counts those of all.
    pub fn pool_updates(&mut self) -> Result<()> {
        let Some(steps) = self.pool.as_mut().map(Pool::exchange).transpose()? else { return Ok(()) };
        let first = self.totals.steps + 1 - steps.len();
        (first..).zip(steps).try_for_each(|(step, parts)| self.record(step, &parts))?;
        self.flush()
    }

    /// `parts` has the one update of all ranks, or each rank's own.
    fn record(&mut self, step: usize, parts: &[Part]) -> Result<()> {
        let (rows, batch) = (self.course.after(step - 1).rows, self.course.batch);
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
        self.log(&line)
    }

    fn log(&mut self, line: &impl Serialize) -> Result<()> {
        self.journal.iter_mut().try_for_each(|journal| journal.add(line))?;
        self.run.iter_mut().try_for_each(|run| run.log(line))
    }

    pub fn log_scores(&mut self, scores: &Scores) -> Result<()> {
        let after_step = self.totals.steps;
        let line =
            Evaluation { after_step, epoch: self.course.after(after_step - 1).epoch, eval: scores.clone() };
        self.log(&line)?;
        self.flush()?;
        self.observer.evaluated(&line)
    }

    /// Records the scores of the held-out rows.
    pub fn log_validation(&mut self, validation: &Scores) -> Result<()> {
        let after_step = self.totals.steps;
        let line = ValidationLine { after_step, epoch: self.course.after(after_step - 1).epoch, validation };
        self.log(&line)
    }

    fn flush(&mut self) -> Result<()> {
        self.last_flush = Instant::now();
        self.run.iter_mut().try_for_each(|run| run.flush())
    }

    pub fn add_time(&mut self, time: Duration) {
        self.totals.seconds += time.as_secs_f64();
        self.totals.samples_per_second = self.totals.rows as f64 / self.totals.seconds.max(1e-9);
    }

    /// Warns of skipped updates, and fails if there were no others.
    pub fn check_skipped(&self, speaks: bool) -> Result<()> {
        let causes = [
            (self.totals.skipped_non_finite, "with a gradient that was not finite"),
            (self.totals.skipped_weightless, "in which every row had weight 0"),
        ];
        for (count, cause) in causes.into_iter().filter(|&(count, _)| speaks && count > 0) {
            note(format_args!("warning: skipped {} {cause}", counted(count, "update")));
        }
        ensure!(
            self.totals.rows > 0 || self.totals.steps == 0,
            "every update was skipped, so nothing was learnt"
        );
        Ok(())
    }
}

/// Ranks that have not met for this many updates meet for this alone.
const MOST_WAITING: usize = 1024;

/// What came of one update.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Part {
    loss: f64,
    weight: f64,
    non_finite: u64,
}

impl Part {
    fn of(update: &Update) -> Self {
        Self { loss: update.loss, weight: update.weight, non_finite: update.non_finite.into() }
    }

    fn is_non_finite(&self) -> bool {
        self.non_finite != 0
    }
}

/// In async and geo mode each rank makes its own updates. The ranks pool what came of them whenever they meet
/// anyway, so that the totals and the metrics are those of all rows.
pub struct Pool {
    client: Arc<Client>,
    waiting: Vec<Part>,
}

impl Pool {
    /// `None` where the ranks make each update together.
    pub fn of(ranks: &Ranks) -> Option<Self> {
        let client = ranks.servers().filter(|it| it.mode() != SyncMode::Sync && it.world().size() > 1)?;
        Some(Self { client: Arc::clone(client), waiting: Vec::new() })
    }

    fn add(&mut self, part: Part) {
        self.waiting.push(part);
    }

    fn is_full(&self) -> bool {
        self.waiting.len() >= MOST_WAITING
    }

    /// For each update since the last exchange, every rank's part. All ranks call it at the same step.
    fn exchange(&mut self) -> Result<Vec<Vec<Part>>> {
        let waiting = std::mem::take(&mut self.waiting);
        let own: &[u8] = bytemuck::cast_slice(&waiting);
        let all = self.client.all_gather("the pooling of the losses", own)?;
        ensure!(
            all.iter().all(|theirs| theirs.len() == own.len()),
            "the ranks have made different numbers of updates"
        );
        let part = |bytes: &[u8], index| {
            bytemuck::pod_read_unaligned(&bytes[index * size_of::<Part>()..][..size_of::<Part>()])
        };
        Ok((0..waiting.len()).map(|index| all.iter().map(|bytes| part(bytes, index)).collect()).collect())
    }
}
