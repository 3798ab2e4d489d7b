//! From a plan to a compiled training step, with its weights and state loaded.

use anyhow::{Context, Result};
use oarlock_data::Source;
use oarlock_engine::{Compression, OnNonFinite, Precision, Runtime, Snapshot, Strategy, TrainStep, Training};
use oarlock_messages::{cannot, note};

use super::best::Best;
use super::objective::Objective;
use super::plan::Plan;
use crate::config::{Config, NonFiniteChoice, PrecisionChoice, StrategyChoice};
use crate::course::Course;
use crate::holdout::Holdout;
use crate::model::Model;
use crate::model::tabular::growth;
use crate::ranks::Ranks;
use crate::recipe::Recipe;
use crate::run_folder::{self, Origin};
use crate::settings::HOLDOUT_SETTING;
use crate::sparse::Store;
use crate::summary::Totals;
use crate::weights;

pub struct Trainer {
    pub model: Model,
    pub recipe: Recipe,
    pub course: Course,
    pub runtime: Runtime,
    pub step: TrainStep,
    pub store: Option<Store>,
    pub eval: Option<Source>,
    /// The same rows, once the updates are over.
    pub other_data: Option<Holdout>,
    /// Only if rows are held out.
    pub best: Option<Best>,
    /// How far the checkpoint that this goes on from had come.
    pub resumed: Option<Totals>,
}

impl Trainer {
    /// Compiles the step and loads its state. Gives the training data too, which the loop consumes.
    pub fn compile(plan: Plan<'_>, config: &Config, ranks: &Ranks) -> Result<(Self, Source)> {
        let Plan {
            model,
            recipe,
            places,
            course,
            train,
            eval,
            holdout,
            checkpoint,
            earlier_run,
            imported,
            ..
        } = plan;
        let origin = checkpoint.map(|checkpoint| &checkpoint.origin).or(earlier_run.as_ref());
        let mut runtime = ranks.runtime(&places, config)?;
        let configure = &|training| configure(training, &recipe, config);
        let objective = Objective {
            model: &model,
            has_weights: train.has_weights(),
            optimizer: recipe.optimizer(),
            configure,
        };
        let step = objective.compile(&mut runtime, &course, ranks)?;
        imported.into_iter().try_for_each(|imported| imported.set_weights(&mut runtime))?;
        let table_file = origin.and_then(Origin::table_file);
        let store = match ranks {
            // It gets its table when it has met the others.
            Ranks::Apart(_) if model.table().is_some() => None,
            _ => Store::open(&model, &config.table, table_file.as_deref(), ranks.servers())?,
        };
        let resumed = checkpoint.map(|checkpoint| checkpoint.totals.clone());
        let best = holdout.map(|holdout| Best::new(holdout, &model, config)).transpose()?;
        let mut trainer =
            Self { model, recipe, course, runtime, step, store, eval, other_data: None, best, resumed };
        match (origin, &config.model.init) {
            (Some(origin), _) => trainer.continue_from(origin, ranks)?,
            (None, Some(path)) => weights::initialize(path, &trainer.model, &mut trainer.runtime)?,
            (None, None) => {}
        }
        Ok((trainer, train))
    }

    fn continue_from(&mut self, origin: &Origin, ranks: &Ranks) -> Result<()> {
        let mut state = origin.read_state()?;
        let has_kept = self.resumed.as_ref().is_some_and(|totals| totals.kept.is_some());
        if let Some(best) = self.best.as_mut().filter(|_| has_kept) {
            best.resume(origin, &state).with_context(cannot("load", &origin.folder))?;
        }
        if self.resumed.is_none() {
            let earlier = &origin.description.model;
            if origin.description.settings.contains_key(HOLDOUT_SETTING) {
                take_kept_weights(&mut state, origin)?;
            }
            if let Some(((_, then), (_, now))) = earlier.tabular().zip(self.model.tabular()) {
                growth::grow(&mut state, then, now)?;
            }
            if self.best.is_some() && ranks.is_first() {
                note("The held-out rows will score too well if the earlier run has trained on them");
            }
            self.store.iter().try_for_each(Store::start_delta)?;
            let fresh = self.step.save(&mut self.runtime)?;
            let is_same_optimizer =
                origin.description.recipe.optimizer_state() == self.recipe.optimizer_state();
            let weights = self.model.weights();
            // What another optimizer keeps is of no use to this one. What only this run keeps, such as the
            // remainders of compression, starts at its beginning too.
            for (name, tensor) in
                fresh.iter().filter(|(name, _)| weights.iter().all(|weight| weight.name != *name))
            {
                if !is_same_optimizer || state.get(name).is_none() {
                    state.insert(name, tensor.clone());
                }
            }
            if !is_same_optimizer && ranks.is_first() {
                note("The optimizer differs from the earlier run's, so its state starts afresh");
            }
        }
        let restored = self.step.restore(&mut self.runtime, &state);
        restored.with_context(cannot("load", &origin.state_file()))
    }

    /// The totals that the updates start from.
    pub fn first_totals(&mut self, config: &Config) -> Result<Totals> {
        let mut totals = self.resumed.clone().unwrap_or_default();
        // More training may not better the earlier run's weights. A table, though, must count its new rows.
        let starts_trained =
            config.model.init_from.is_some() && self.resumed.is_none() && self.model.table().is_none();
        if let Some(best) = self.best.as_mut().filter(|_| starts_trained) {
            best.judge(&mut self.runtime, None, &self.course, &mut totals)?;
        }
        Ok(totals)
    }

    /// Scores the last weights, if rows are held out and that has not been done.
    pub fn judge_last(&mut self, totals: &mut Totals) -> Result<()> {
        let Some(best) = &mut self.best else { return Ok(()) };
        // This comes after the last checkpoint, so that a run which is extended goes on as if it had not paused.
        if totals.kept.is_none() || !self.course.evaluates_after(totals.steps) {
            best.judge(&mut self.runtime, self.store.as_ref(), &self.course, totals)?;
        }
        Ok(())
    }

    /// Goes back to the weights and the table that scored best, if rows are held out. Says whether they differ
    /// from the last ones.
    pub fn keep_best(&mut self, totals: &Totals, config: &Config, ranks: &Ranks) -> Result<bool> {
        let Some(best) = self.best.as_ref().filter(|_| totals.has_earlier_best()) else { return Ok(false) };
        best.set_weights(&mut self.runtime)?;
        // Two tables at once might not fit.
        self.store = None;
        self.store = Store::open(&self.model, &config.table, best.table(), ranks.servers())?;
        Ok(true)
    }
}

/// A run's state has the weights with which it ended, and those need not be the ones that it kept.
fn take_kept_weights(state: &mut Snapshot, run: &Origin) -> Result<()> {
    let (model, mut holder) = (&run.description.model, Runtime::builder().cpu_places(1).build()?);
    weights::load(&run.folder.join(run_folder::WEIGHTS), model, &mut holder)?;
    model
        .weights()
        .iter()
        .try_for_each(|it| holder.parameter(&it.name).map(|kept| state.insert(&it.name, kept)))
}

pub fn configure(training: Training, recipe: &Recipe, config: &Config) -> Training {
    let mut training = training
        .merge_steps(config.merge_steps as usize)
        .fuse(!config.no_fuse)
        .precision(match config.precision {
            PrecisionChoice::F32 => Precision::F32,
            PrecisionChoice::Bf16 => Precision::Bf16,
        })
        .strategy(match config.strategy {
            StrategyChoice::AllReduce => Strategy::AllReduce,
            StrategyChoice::Reduce => Strategy::Reduce,
        })
        .on_non_finite(match config.on_non_finite {
            NonFiniteChoice::Stop => OnNonFinite::Stop,
            NonFiniteChoice::Skip => OnNonFinite::Skip,
        });
    if let Some(norm) = recipe.clip_norm {
        training = training.clip_norm(norm);
    }
    if let Some(bytes) = config.bucket_bytes {
        training = training.bucket_bytes(bytes);
    }
    if let Some(steps) = config.servers.geo_steps {
        training = training.geo_steps(steps);
    }
    if let Some(sparsity) = config.dgc {
        let compression = Compression::top_k(sparsity).dense_updates(config.dgc_dense_steps);
        training = training.compress(compression.ramp_updates(config.dgc_ramp_steps));
    }
    training
}
