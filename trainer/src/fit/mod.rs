//! The training loop.

mod course;
mod ledger;
mod passes;
mod pause;
mod pool;

use std::time::Instant;

use anyhow::Result;
pub use course::{Course, MIXING_SETTING, WINDOW_SETTING};
use ledger::Ledger;
pub use ledger::Totals;
use oarlock_engine::{Runtime, TrainStep};
use passes::{Feeder, Pass, Passes};
use pause::Pauses;
use pool::Pool;

use crate::cli::TrainArguments;
use crate::console::{Interrupted, note};
use crate::data::Source;
use crate::inference::Predictor;
use crate::metrics::Scores;
use crate::model::{Model, TABLE};
use crate::progress::Progress;
use crate::ranks::{Ranks, own_share};
use crate::run_folder::{Interval, RunWriter};
use crate::sparse::Store;
use crate::trainer::Trainer;

/// Trains to the end of the course, and leaves a checkpoint there if there is a run folder. Gives
/// the final model's scores too, if they were taken.
pub fn fit(
    trainer: &mut Trainer,
    (train, eval): (Source, Option<&Source>),
    arguments: &TrainArguments,
    ranks: &Ranks,
    run: Option<&mut RunWriter>,
) -> Result<(Totals, Option<Scores>)> {
    let Trainer { model, runtime, step, store, course, resumed, .. } = trainer;
    let model = &*model;
    let (options, course, store) = (&arguments.training, *course, store.as_ref());
    let (totals, interval) = (resumed.clone().unwrap_or_default(), arguments.run.checkpoint_every);
    let speaks = runtime.world().rank() == 0;
    let must_tidy = arguments.trace.is_on() || options.table.storage.table_memory.is_some();
    let feeder = Feeder {
        model,
        course,
        table: store.map(Store::table),
        shuffle_seed: (!options.no_shuffle).then_some(options.seed),
        pass_rows: options.table.pass_rows,
        table_memory: options.table.storage.table_memory,
        checkpoint_steps: if let Some(Interval::Steps(every)) = interval { Some(every) } else { None },
    };
    std::thread::scope(|scope| {
        let steps = totals.steps;
        let passes = (steps < course.total_steps).then(|| feeder.start(scope, train, steps)).transpose()?;
        let mut fit = Loop {
            pauses: Pauses::new(runtime, [run.is_some(), must_tidy], interval, steps)?,
            model,
            runtime,
            step,
            store,
            eval,
            submitted: steps,
            saved: resumed.is_some().then_some(steps),
            scores: None,
            clock: (totals.seconds, Instant::now()),
            ledger: Ledger {
                totals,
                run,
                course,
                progress: Progress::new(course.total_steps, !speaks)?,
                pool: Pool::of(ranks),
                loss_factor: model.schema.loss_factor(),
            },
        };
        while let Some(passes) = passes.as_ref().filter(|_| fit.submitted < course.total_steps) {
            fit.train_on(&passes.next()?, passes)?;
        }
        fit.settle()?;
        fit.step.synchronize(fit.runtime)?;
        fit.ledger.totals.check_skipped(speaks)?;
        fit.checkpoint()?;
        let scores = fit.scores.filter(|(steps, _)| *steps == fit.submitted);
        Ok((fit.ledger.totals, scores.map(|(_, scores)| scores)))
    })
}

struct Loop<'a> {
    model: &'a Model,
    runtime: &'a mut Runtime,
    step: &'a mut TrainStep,
    store: Option<&'a Store>,
    eval: Option<&'a Source>,
    ledger: Ledger<'a>,
    pauses: Pauses,
    /// Updates handed to the engine. The last may not have been counted yet.
    submitted: usize,
    /// The step of the newest checkpoint.
    saved: Option<usize>,
    /// The latest evaluation, and its step.
    scores: Option<(usize, Scores)>,
    /// The seconds of training up to an instant.
    clock: (f64, Instant),
}

impl Loop<'_> {
    fn train_on(&mut self, pass: &Pass, passes: &Passes) -> Result<()> {
        if let Some(store) = self.store {
            self.step.begin_pass(self.runtime, TABLE, store.table(), &pass.keys)?;
            passes.has_begun();
        }
        let Course { batch, update_rows, .. } = self.ledger.course;
        for start in pass.rows.clone().step_by(batch) {
            let end = pass.rows.end.min(start.saturating_add(batch));
            let (feed, is_last) =
                (pass.feed(own_share(start..end, self.runtime.world())), end == pass.rows.end);
            if let Some(schedule) = &self.ledger.course.schedule {
                // This is ordered after the step in flight, which keeps its own rate.
                self.step.set_learning_rate(self.runtime, schedule.rate(self.submitted + 1))?;
            }
            // A batch's outcome comes when the next is submitted, so that a GPU need not wait for this loop.
            self.ledger.count(self.step.submit(self.runtime, &feed, is_last))?;
            if is_last || (end - pass.rows.start).is_multiple_of(update_rows) {
                self.submitted += 1;
                self.after_update(is_last)?;
            }
        }
        Ok(())
    }

    fn after_update(&mut self, ends_pass: bool) -> Result<()> {
        if self.pauses.votes_at(self.submitted) {
            self.settle()?;
        }
        self.pauses.consult(self.runtime, self.submitted)?;
        let stops = self.pauses.signal.is_some();
        if let Some(store) = self.store {
            if !ends_pass && !stops {
                return Ok(());
            }
            self.settle()?;
            self.step.end_pass(self.runtime, TABLE, store.table())?;
        }
        let Course { total_steps, .. } = self.ledger.course;
        let ends_epoch = self.submitted.is_multiple_of(self.ledger.course.steps_per_epoch());
        if let Some(eval) = self.eval.filter(|_| ends_epoch && self.pauses.keeps_run()) {
            self.settle()?;
            self.step.synchronize(self.runtime)?;
            let scores = match Predictor::new(self.model, self.runtime, self.store)?.score(eval) {
                Ok(scores) => scores,
                // Bad evaluation data must not cost the training.
                Err(error) if self.checkpoint().is_ok() => {
                    return Err(error.context(format!(
                        "saved step {} for --resume, as the evaluation failed",
                        self.submitted
                    )));
                }
                Err(error) => return Err(error),
            };
            self.ledger.log_scores(&scores)?;
            (self.scores, self.clock.1) = (Some((self.submitted, scores)), Instant::now());
        }
        if stops || (self.submitted < total_steps && self.pauses.wants_checkpoint(self.submitted)) {
            self.checkpoint()?;
        }
        Ok(())
    }

    /// Waits for the open step, and brings the totals up to date.
    fn settle(&mut self) -> Result<()> {
        self.ledger.count(self.step.finish(self.runtime))?;
        self.ledger.pool_updates()?;
        let now = Instant::now();
        self.clock = (self.clock.0 + (now - self.clock.1).as_secs_f64(), now);
        self.ledger.totals.set_seconds(self.clock.0);
        Ok(())
    }

    /// Fails with [`Interrupted`] afterwards if a signal has come.
    fn checkpoint(&mut self) -> Result<()> {
        self.settle()?;
        if !self.pauses.keeps_run() {
            return self.pauses.signal.map_or(Ok(()), |signal| Err(Interrupted(signal).into()));
        }
        if self.saved.replace(self.submitted) != Some(self.submitted) {
            let state = self.step.save(self.runtime)?;
            if let Some(run) = &mut self.ledger.run {
                run.checkpoint(&self.ledger.totals, &state, self.store)?;
            }
        }
        self.pauses.after_checkpoint(self.runtime)?;
        let Some(signal) = self.pauses.signal else { return Ok(()) };
        if self.ledger.run.is_some() {
            self.ledger.progress.clear();
            note(format_args!("Saved step {}: add --resume to the command to go on", self.submitted));
        }
        Err(Interrupted(signal).into())
    }
}
