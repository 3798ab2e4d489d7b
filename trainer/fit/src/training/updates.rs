//! The training loop. It hands batches to the engine, and between updates it evaluates, checkpoints and
//! listens for the request to stop.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use oarlock_data::Source;
use oarlock_engine::{Runtime, SparseTable, TrainStep};

use super::best::Best;
use super::keeper::{self, Keeper, Live, Regroup, Stage};
use super::ledger::{Ledger, Pool};
use super::objective::variant_for;
use super::passes::{Feeder, Pass, Passes};
use super::pause::{Pauses, reprieve};
use super::trainer::Trainer;
use crate::config::{Config, Interval};
use crate::course::Course;
use crate::inference::Predictor;
use crate::metrics::Scores;
use crate::model::{Model, TABLE};
use crate::observer::{Cancel, Cancelled, Observer, Start};
use crate::ranks::{Ranks, own_share};
use crate::run_folder::RunWriter;
use crate::sparse::Store;
use crate::summary::Totals;

/// Whoever follows the run, and may stop it.
pub struct Caller<'a> {
    pub observer: &'a mut dyn Observer,
    pub cancel: &'a Cancel,
}

/// What came of the loop.
pub struct Trained {
    pub totals: Totals,
    /// The final model's scores, if they were taken.
    pub scores: Option<Scores>,
}

/// Trains to the end of the course, and leaves a checkpoint there if there is a run folder.
pub fn train(
    trainer: &mut Trainer,
    data: Source,
    config: &Config,
    ranks: &Ranks,
    run: Option<&mut RunWriter<'_>>,
    caller: &mut Caller<'_>,
) -> Result<Trained> {
    let totals = trainer.first_totals(config)?;
    let Trainer { model, runtime, step, store, eval, course, resumed, best, .. } = trainer;
    let (model, course, store) = (&*model, *course, store.as_ref());
    let feeder = feeder(model, course, store.map(Store::table), config);
    std::thread::scope(|scope| {
        let steps = totals.steps;
        let is_over = best.as_ref().is_some_and(|best| best.has_lost_patience(&totals));
        let start_feeder = || {
            let exchange = ranks.row_exchange(&data, &config.ranks)?;
            feeder.start(scope, data, steps, exchange)
        };
        let passes = (steps < course.total_steps && !is_over).then(start_feeder).transpose()?;
        let pauses = Pauses::new(runtime, config, caller.cancel, run.is_some(), steps)?;
        // From here on, ranks stop only where they have agreed to.
        let _reprieve = (ranks.size() > 1).then(|| reprieve(caller.cancel, true));
        let start = Start {
            total_steps: course.total_steps,
            is_first_rank: ranks.is_first(),
            needs_orderly_stop: pauses.needs_orderly_stop,
        };
        let trained = caller.observer.started(&start).and_then(|()| {
            let ledger = Ledger {
                totals,
                run,
                journal: None,
                course,
                observer: caller.observer,
                last_flush: Instant::now(),
                pool: Pool::of(ranks),
                loss_factor: model.schema.loss_factor(),
            };
            let (eval, saved) = (eval.as_ref(), resumed.is_some().then_some(steps));
            let (submitted, scores, clock, best) = (steps, None, Instant::now(), best.as_mut());
            let keeper = None;
            Loop {
                model,
                runtime,
                step,
                store,
                eval,
                best,
                ledger,
                pauses,
                keeper,
                submitted,
                saved,
                scores,
                clock,
            }
            .run(passes.as_ref())
        });
        caller.observer.stopped();
        trained
    })
}

pub fn feeder<'a>(
    model: &'a Model,
    course: Course,
    table: Option<&'a dyn SparseTable>,
    config: &Config,
) -> Feeder<'a> {
    Feeder {
        model,
        course,
        table,
        shuffle_seed: (!config.no_shuffle).then_some(config.seed),
        pass_rows: config.table.pass_rows,
        table_memory: config.table.storage.table_memory,
        checkpoint_steps: if let Some(Interval::Steps(every)) = config.run.checkpoint_every {
            Some(every)
        } else {
            None
        },
    }
}

pub struct Loop<'a, 'w> {
    pub model: &'a Model,
    pub runtime: &'a mut Runtime,
    pub step: &'a mut TrainStep,
    pub store: Option<&'a Store>,
    pub eval: Option<&'a Source>,
    pub best: Option<&'a mut Best>,
    pub ledger: Ledger<'a, 'w>,
    pub pauses: Pauses<'a>,
    /// Only where ranks regroup.
    pub keeper: Option<&'a mut Keeper>,
    /// Updates handed to the engine. The last may not have been counted yet.
    pub submitted: usize,
    /// The step of the newest checkpoint.
    pub saved: Option<usize>,
    /// The latest evaluation, and its step.
    pub scores: Option<(usize, Scores)>,
    /// The time of training is counted up to here.
    pub clock: Instant,
}

impl Loop<'_, '_> {
    /// There are no `passes` if no update is left to make.
    fn run(mut self, passes: Option<&Passes>) -> Result<Trained> {
        while let Some(passes) = passes.filter(|_| !self.is_over()) {
            if passes.exchanges_rows() {
                // No rank then waits in a step for one that waits for rows.
                self.settle()?;
            }
            match passes.next() {
                Ok(pass) => self.train_on(&pass, passes)?,
                Err(error) => self.pauses.stop_for(error).and_then(|()| self.checkpoint())?,
            }
        }
        self.wind_up()
    }

    pub fn wind_up(&mut self) -> Result<Trained> {
        self.settle()?;
        self.step.synchronize(self.runtime)?;
        self.ledger.check_skipped(self.runtime.world().rank() == 0)?;
        self.checkpoint()?;
        let scores =
            self.scores.take().filter(|(steps, _)| *steps == self.submitted).map(|(_, scores)| scores);
        Ok(Trained { totals: self.ledger.totals.clone(), scores })
    }

    pub fn is_over(&self) -> bool {
        self.submitted >= self.ledger.course.total_steps
            || self.best.as_ref().is_some_and(|best| best.has_lost_patience(&self.ledger.totals))
    }

    fn train_on(&mut self, pass: &Pass, passes: &Passes) -> Result<()> {
        if let Some(store) = self.store {
            self.step.begin_pass(self.runtime, TABLE, store.table(), &pass.keys)?;
            passes.has_begun();
        }
        self.train_from(pass, pass.rows.start)
    }

    /// Trains on the rows of a pass that has begun, from `first` on, which starts an update.
    pub fn train_from(&mut self, pass: &Pass, first: usize) -> Result<()> {
        let Course { batch, update_rows, .. } = self.ledger.course;
        for start in (first..pass.rows.end).step_by(batch) {
            let end = pass.rows.end.min(start.saturating_add(batch));
            let (feed, is_last) =
                (pass.feed(own_share(start..end, self.runtime.world())), end == pass.rows.end);
            if self.step.needs_preview() && (start - pass.rows.start).is_multiple_of(update_rows) {
                self.preview(pass, start..pass.rows.end.min(start.saturating_add(update_rows)))?;
            }
            self.step.use_variant(variant_for(self.model, &self.ledger.course, end - start))?;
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

    /// Shows the step the batches that the next update merges.
    fn preview(&mut self, pass: &Pass, rows: Range<usize>) -> Result<()> {
        self.ledger.count(self.step.finish(self.runtime))?;
        let (batch, world) = (self.ledger.course.batch, self.runtime.world());
        let feed =
            |start: usize| pass.feed(own_share(start..rows.end.min(start.saturating_add(batch)), world));
        let group: Vec<_> = rows.clone().step_by(batch).map(feed).collect();
        self.ledger.count(self.step.preview(self.runtime, &group).map(|()| None))
    }

    pub fn after_update(&mut self, ends_pass: bool) -> Result<()> {
        if self.pauses.votes_at(self.submitted) {
            self.settle()?;
        }
        let wish = self.keeper.as_deref().map_or(0, Keeper::wish);
        let wish = self.pauses.consult(self.runtime, self.submitted, wish)?;
        if self.keeper.is_some() {
            self.safeguard(ends_pass, wish)?;
        }
        let stops = self.pauses.stop.is_some();
        if let Some(store) = self.store {
            if !ends_pass && !stops {
                return Ok(());
            }
            self.settle()?;
            self.step.end_pass(self.runtime, TABLE, store.table())?;
        }
        let is_due = self.ledger.course.evaluates_after(self.submitted);
        let eval = self.eval.filter(|_| is_due && self.pauses.evaluates);
        if eval.is_some() || is_due && self.best.is_some() {
            self.settle()?;
            self.step.synchronize(self.runtime)?;
        }
        if let Some(best) = self.best.as_mut().filter(|_| is_due) {
            // A resumed run would not make up for this score, which may decide the weights that are kept.
            let _reprieve = reprieve(self.pauses.cancel, self.pauses.keeps_run);
            let scores =
                best.judge(self.runtime, self.store, &self.ledger.course, &mut self.ledger.totals)?;
            self.ledger.log_validation(&scores)?;
            self.clock = Instant::now();
        }
        if let Some(eval) = eval {
            let (batch, _reprieve) = (self.ledger.course.batch, reprieve(self.pauses.cancel, false));
            let scores = match Predictor::new(self.model, self.runtime, self.store, batch)?.score(eval) {
                Ok(scores) => scores,
                Err(error) if error.is::<Cancelled>() => {
                    return self.pauses.stop_for(error).and_then(|()| self.checkpoint());
                }
                // Bad evaluation data must not cost the training.
                Err(error) if self.pauses.keeps_run && self.checkpoint().is_ok() => {
                    return Err(error.context(format!(
                        "saved step {} for --resume, as the evaluation failed",
                        self.submitted
                    )));
                }
                Err(error) => return Err(error),
            };
            self.ledger.log_scores(&scores)?;
            (self.scores, self.clock) = (Some((self.submitted, scores)), Instant::now());
        }
        if stops || (!self.is_over() && self.pauses.wants_checkpoint(self.submitted)) {
            self.checkpoint()?;
        }
        Ok(())
    }

    /// Keeps the state if the ranks wish to, and before anything that follows an update but the next one. Fails
    /// with [`Regroup`] if they wish that.
    fn safeguard(&mut self, ends_pass: bool, wish: i64) -> Result<()> {
        let (steps, is_last) = (self.submitted, self.pauses.stop.is_some() || self.is_over());
        let is_scored = self.best.is_some() || (self.eval.is_some() && self.pauses.evaluates);
        let pauses = match self.store {
            Some(_) => ends_pass,
            None => {
                self.pauses.wants_checkpoint(steps)
                    || (is_scored && self.ledger.course.evaluates_after(steps))
            }
        };
        if pauses || is_last || wish >= keeper::KEEP {
            self.settle()?;
            self.keep()?;
        }
        if wish == keeper::REGROUP && !is_last { Err(Regroup.into()) } else { Ok(()) }
    }

    /// Keeps the state after the last update that was counted.
    pub fn keep(&mut self) -> Result<()> {
        let Self { runtime, step, store, best, ledger, keeper: Some(keeper), saved, .. } = self else {
            return Ok(());
        };
        let (best, totals, journal) = (best.as_deref(), &ledger.totals, ledger.journal.as_deref());
        keeper
            .keep(Stage::Updated, Live { runtime, step, store: *store, best, totals, saved: *saved, journal })
    }

    /// Waits for the open step, and brings the totals up to date.
    fn settle(&mut self) -> Result<()> {
        self.ledger.count(self.step.finish(self.runtime))?;
        self.ledger.pool_updates()?;
        let now = Instant::now();
        self.ledger.add_time(now - std::mem::replace(&mut self.clock, now));
        Ok(())
    }

    /// Fails with [`Cancelled`] afterwards if the ranks have agreed to stop.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.settle()?;
        if self.pauses.keeps_run {
            if self.saved.replace(self.submitted) != Some(self.submitted) {
                let mut state = self.step.save(self.runtime)?;
                let best = self.best.as_deref().filter(|_| self.ledger.totals.kept.is_some());
                best.inspect(|best| best.add_to(&mut state));
                if let Some(run) = &mut self.ledger.run {
                    run.checkpoint(&self.ledger.totals, &state, self.store, best.and_then(Best::table))?;
                }
            }
            self.pauses.after_checkpoint(self.runtime)?;
        }
        let Some(code) = self.pauses.stop else { return Ok(()) };
        let saved_step = self.ledger.run.is_some().then_some(self.submitted);
        Err(Cancelled { code, saved_step, is_agreed: true }.into())
    }
}
