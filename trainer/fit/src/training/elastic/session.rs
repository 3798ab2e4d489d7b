//! One generation's work: from the kept state on a new runtime, for as long as all its ranks last.

use std::time::Instant;

use anyhow::{Context, Result};
use oarlock_rendezvous::Generation;

use super::holder::Holder;
use super::preparing::{Belongings, Prepared};
use super::relay::Relay;
use crate::observer::{Cancel, Observer, Start};
use crate::ranks::Ranks;
use crate::run_folder::parent_keys;
use crate::sparse::Store;
use crate::summary::Summary;
use crate::training::journal::Journal;
use crate::training::keeper::{Keeper, Live, Marks, Memento, Stage};
use crate::training::ledger::{FLUSH_INTERVAL, Ledger, Pool};
use crate::training::objective::Objective;
use crate::training::pause::Pauses;
use crate::training::trainer::{Trainer, configure};
use crate::training::updates::{Loop, Trained};
use crate::training::{close, conclude, trace};

/// The code with which ranks that are too few stop.
const TOO_FEW: usize = 1;

/// Who takes part, and who follows.
pub struct Session<'s, 'o> {
    pub generation: &'s Generation,
    pub ranks: &'s Ranks,
    pub relay: &'s mut Relay<'o>,
    pub cancel: &'s Cancel,
}

impl Holder<'_> {
    /// A runtime that spans these ranks and holds the kept state. It has this rank's belongings until
    /// [`take_back`](Self::take_back).
    pub fn trainer(&mut self, ranks: &Ranks) -> Result<Trainer> {
        let Prepared { config, description, course, places, has_weights, constants, .. } = self.prepared;
        let (model, recipe) = (description.model.clone(), description.recipe.clone());
        let (Memento { tensors, best: held, .. }, _) =
            self.state.as_ref().context("this rank has no state")?;
        let mut runtime = ranks.runtime(places, config)?;
        let configure = &|training| configure(training, &recipe, config);
        let objective =
            Objective { model: &model, has_weights: *has_weights, optimizer: recipe.optimizer(), configure };
        let mut step = objective.compile(&mut runtime, course, ranks)?;
        constants.iter().try_for_each(|(name, value)| runtime.set_parameter(name, value))?;
        step.restore(&mut runtime, tensors)?;
        let Belongings { store, eval, mut other_data, mut best } = std::mem::take(&mut self.belongings);
        other_data.iter_mut().for_each(|rows| rows.forget_programs());
        if let Some(best) = &mut best {
            best.holdout.forget_programs();
            best.held = held.clone();
        }
        Ok(Trainer {
            model,
            recipe,
            course: *course,
            runtime,
            step,
            store,
            eval,
            other_data,
            best,
            resumed: None,
        })
    }

    pub fn take_back(&mut self, Trainer { store, eval, other_data, best, .. }: Trainer) {
        // The way to the servers' table ends with its generation.
        let store = store.filter(|store| matches!(store, Store::Local(_)));
        self.belongings = Belongings { store, eval, other_data, best };
    }

    /// Trains to the end, and saves the run. It comes with what became of the timeline.
    pub fn work(
        &mut self,
        trainer: &mut Trainer,
        mut session: Session<'_, '_>,
    ) -> Result<(Summary, Result<()>)> {
        let Prepared { config, description, out, own_path, course, .. } = self.prepared;
        let is_first_rank = session.ranks.is_first();
        session.relay.started(&Start {
            total_steps: course.total_steps,
            is_first_rank,
            needs_orderly_stop: true,
        })?;
        let (memento, mut journal) = self.state.take().context("this rank has no state")?;
        let mut keeper = Keeper::new(memento, session.generation.is_called());
        let trained = match &keeper.memento.marks {
            Marks { stage: Stage::Trained, totals, .. } => {
                Ok((Trained { totals: totals.clone(), scores: None }, Ok(())))
            }
            _ => self.train(trainer, &mut keeper, &mut journal, &mut session),
        };
        if journal.bytes() != keeper.memento.marks.journal_bytes {
            self.writer = None;
        }
        self.state = Some((keeper.memento, journal));
        let (trained, traced) = trained?;
        session.relay.stopped();

        let summary = conclude(trainer, trained, config, session.ranks, self.writer.take())?;
        own_path
            .get()
            .filter(|_| out.is_some())
            .inspect(|it| parent_keys::remove_others(it, description.parent()));
        Ok((summary, traced))
    }

    fn train(
        &mut self,
        trainer: &mut Trainer,
        keeper: &mut Keeper,
        journal: &mut Journal,
        session: &mut Session<'_, '_>,
    ) -> Result<(Trained, Result<()>)> {
        let (config, Marks { totals, saved, .. }) = (self.prepared.config, keeper.memento.marks.clone());
        let Trainer { model, runtime, step, store, eval, course, best, .. } = trainer;
        let mut pauses = Pauses::new(runtime, config, session.cancel, self.writer.is_some(), totals.steps)?;
        pauses.stop = session.generation.is_too_small.then_some(TOO_FEW);
        pauses.lacks_checkpoint = self.lacks_checkpoint;
        trace::start(&config.trace, runtime);
        let mut updates = Loop {
            submitted: totals.steps,
            ledger: Ledger {
                totals,
                run: self.writer.as_mut(),
                journal: Some(journal),
                course: *course,
                observer: session.relay,
                // A reader of the metrics sees at once that the job goes on.
                last_flush: Instant::now().checked_sub(FLUSH_INTERVAL).unwrap_or_else(Instant::now),
                pool: Pool::of(session.ranks),
                loss_factor: model.schema.loss_factor(),
            },
            model,
            runtime,
            step,
            store: store.as_ref(),
            eval: eval.as_ref(),
            best: best.as_mut(),
            pauses,
            keeper: Some(keeper),
            saved,
            scores: None,
            clock: Instant::now(),
        };
        let trained = updates.go_on(&mut self.shelf);
        if trained.is_err() && config.places.cuda().is_none() && session.ranks.servers().is_none() {
            // The runtime refuses if the step that failed has changed anything. Otherwise only that step is lost.
            let _ = updates.keep();
        }
        let saved = updates.saved;
        self.lacks_checkpoint = updates.pauses.lacks_checkpoint;
        let traced = if trained.is_ok() { trace::finish(&config.trace, runtime) } else { Ok(()) };

        let closed = trained.and_then(|mut trained| {
            close(trainer, &mut trained.totals, session.ranks)?;
            let Trainer { runtime, step, store, best, .. } = trainer;
            let (store, best, totals, journal) =
                (store.as_ref(), best.as_ref(), &trained.totals, Some(&*journal));
            keeper.keep(Stage::Trained, Live { runtime, step, store, best, totals, saved, journal })?;
            Ok((trained, traced))
        });
        if saved != keeper.memento.marks.saved {
            self.writer = None;
        }
        closed
    }
}
