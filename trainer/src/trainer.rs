//! From the options to a compiled training step, with its model and data.

use anyhow::{Context, Result};
use oarlock_engine::{Compression, DType, OnNonFinite, Runtime, Strategy, TrainStep, Training, Var, VarType};

use crate::cli::{NonFiniteChoice, StrategyChoice, TrainingOptions};
use crate::console::note;
use crate::data::{self, Source, TrainingData};
use crate::fit::{Course, Totals};
use crate::memory::check_memory;
use crate::model::{Model, ROW_WEIGHT};
use crate::onnx::{Network, Opened};
use crate::ranks::Ranks;
use crate::recipe::Recipe;
use crate::run_folder::origin::{data_of, date_of};
use crate::run_folder::{self, Checkpoint, Description, Origin};
use crate::settings::Settings;
use crate::sparse::Store;
use crate::{settings, weights};

pub struct Trainer {
    pub model: Model,
    pub recipe: Recipe,
    pub course: Course,
    pub runtime: Runtime,
    pub step: TrainStep,
    pub store: Option<Store>,
    /// How far the checkpoint that this goes on from had come.
    pub resumed: Option<Totals>,
}

/// What a run will do. Its data is open, but nothing is compiled or loaded yet.
pub struct Plan<'a> {
    pub model: Model,
    pub recipe: Recipe,
    pub course: Course,
    pub settings: Settings,
    pub train: Source,
    pub eval: Option<Source>,
    /// What the run resumes from.
    pub checkpoint: Option<&'a Checkpoint>,
    /// The `--init-from` run, unless a checkpoint has taken its place.
    pub earlier_run: Option<Origin>,
    imported: Option<Opened>,
}

/// What `--resume` has found in `--out`.
#[derive(Clone, Copy, Default)]
pub struct Found<'a> {
    pub checkpoint: Option<&'a Checkpoint>,
    /// Whether `--out` is the `--init-from` folder too, so that the checkpoint may be the earlier run's.
    pub is_in_place: bool,
}

impl<'a> Plan<'a> {
    pub fn new(options: &TrainingOptions, ranks: &Ranks, found: Found<'a>) -> Result<Self> {
        let (mut checkpoint, init_from) = (found.checkpoint, options.model.init_from.as_deref());
        let earlier_run = init_from.filter(|_| checkpoint.is_none()).map(run_folder::open);
        let mut earlier_run = earlier_run.transpose().context("--init-from")?;
        let origin = checkpoint.map(|checkpoint| &checkpoint.origin).or(earlier_run.as_ref());
        let earlier = origin.map(|origin| &origin.description);
        let imported = options.model.open_onnx(&options.data.plain(), earlier.is_some())?;
        let warnings = imported.iter().flat_map(|imported| &imported.warnings).filter(|_| ranks.is_first());
        warnings.for_each(|warning| note(format_args!("warning: {warning}")));
        let network = imported.as_ref().map(|imported| &imported.network);
        let (model, train, eval) = open_data(options, earlier.map(|earlier| &earlier.model), network)?;
        let recipe = Recipe::choose(options, earlier.map(|earlier| &earlier.recipe), &model, train.rows())?;
        let lay_out = |checkpoint| {
            let course = Course::new(options, &recipe, &model, &train, checkpoint)?;
            anyhow::Ok((settings::of(options, &model, &recipe, &course, &train), course))
        };
        let (mut settings, mut course) = lay_out(checkpoint)?;
        if let Some(then) = checkpoint.map(|checkpoint| &checkpoint.origin.description) {
            let finished = init_from.filter(|_| found.is_in_place).and_then(|it| run_folder::open(it).ok());
            earlier_run = finished.filter(|run| is_left_from(then, &run.description, &settings));
            if earlier_run.is_some() {
                checkpoint = None;
                (settings, course) = lay_out(None)?;
            } else {
                settings::check_resumable(&then.settings, &settings)?;
            }
        }
        check_memory(&model, &recipe, options, train.rows())?;
        Ok(Self { model, recipe, course, settings, train, eval, checkpoint, earlier_run, imported })
    }

    /// Compiles the step and loads its state. Gives the training and evaluation data too.
    pub fn compile(
        self,
        options: &TrainingOptions,
        ranks: &Ranks,
    ) -> Result<(Trainer, Source, Option<Source>)> {
        let Self { model, recipe, course, train, eval, checkpoint, earlier_run, imported, .. } = self;
        let origin = checkpoint.map(|checkpoint| &checkpoint.origin).or(earlier_run.as_ref());
        let mut runtime = ranks.runtime(&options.places, options.seed)?;
        let mut program = runtime.program();
        let logits = model.add_logits(&mut program, true)?;
        let mut training = training(model.add_loss(&mut program, logits)?, &recipe, options);
        if train.has_weights() {
            training = training.row_weights(program.input(ROW_WEIGHT, VarType::rows(DType::F32, []))?);
        }
        let step = runtime.compile_training(&program, &training)?;
        imported.into_iter().try_for_each(|imported| imported.set_weights(&mut runtime))?;
        let store = Store::open(
            &model,
            &options.table,
            &origin.map(Origin::table_files).unwrap_or_default(),
            ranks.servers(),
        )?;
        let resumed = checkpoint.map(|checkpoint| checkpoint.totals.clone());
        let mut trainer = Trainer { model, recipe, course, runtime, step, store, resumed };
        match (origin, &options.model.init) {
            (Some(origin), _) => trainer.continue_from(origin, ranks)?,
            (None, Some(path)) => weights::initialize(path, &trainer.model, &mut trainer.runtime)?,
            (None, None) => {}
        }
        Ok((trainer, train, eval))
    }
}

/// Whether a checkpoint is what the `finished` run left, and not the start of a run with the settings `now`.
fn is_left_from(checkpoint: &Description, finished: &Description, now: &Settings) -> bool {
    let then = &checkpoint.settings;
    let is_same_job =
        checkpoint.started_from.is_some() && data_of(then) == data_of(now) && date_of(then) == date_of(now);
    *then == finished.settings && checkpoint.started_from == finished.started_from && !is_same_job
}

impl Trainer {
    /// Plans and compiles a run.
    pub fn prepare(
        options: &TrainingOptions,
        ranks: &Ranks,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<(Self, Source, Option<Source>)> {
        Plan::new(options, ranks, Found { checkpoint, is_in_place: false })?.compile(options, ranks)
    }

    fn continue_from(&mut self, origin: &Origin, ranks: &Ranks) -> Result<()> {
        let mut state = origin.read_state()?;
        if self.resumed.is_none() {
            self.store.iter().try_for_each(Store::start_delta)?;
            let fresh = self.step.save(&mut self.runtime)?;
            if origin.description.recipe.optimizer_state() == self.recipe.optimizer_state() {
                // What only this run keeps, such as the remainders of compression, starts at its beginning.
                let is_weight = |name: &str| self.model.weights().iter().any(|weight| weight.name == name);
                for (name, tensor) in fresh.iter() {
                    if state.get(name).is_none() && !is_weight(name) {
                        state.insert(name, tensor.clone());
                    }
                }
            } else {
                // What another optimizer keeps is of no use to this one.
                let earlier = std::mem::replace(&mut state, fresh);
                for weight in self.model.weights() {
                    let tensor = earlier.get(&weight.name).with_context(|| {
                        format!("{} has no `{}`", origin.state_file().display(), weight.name)
                    })?;
                    state.insert(&weight.name, tensor.clone());
                }
                if ranks.is_first() {
                    note("The optimizer differs from the earlier run's, so its state starts afresh");
                }
            }
        }
        let restored = self.step.restore(&mut self.runtime, &state);
        restored.with_context(|| format!("cannot load {}", origin.state_file().display()))
    }
}

fn open_data(
    options: &TrainingOptions,
    earlier: Option<&Model>,
    network: Option<&Network>,
) -> Result<(Model, Source, Option<Source>)> {
    let Some(earlier) = earlier else {
        if let Some(network) = network {
            return options.model.imported_model(network, &options.data.plain());
        }
        return options.model.built_in_model(&options.data.plain(), options.seed);
    };
    let model = options.model.continued_model(earlier.clone(), network)?;
    let TrainingData { schema, train, eval } =
        data::load_for_continuing(&options.data.plain(), model.schema.clone())?;
    let model = Model { schema, ..model };
    [&train].into_iter().chain(&eval).try_for_each(|rows| model.check_ids(rows))?;
    Ok((model, train, eval))
}

fn training(loss: Var, recipe: &Recipe, options: &TrainingOptions) -> Training {
    let mut training = Training::new(loss, recipe.optimizer())
        .merge_steps(options.merge_steps as usize)
        .fuse(!options.no_fuse)
        .strategy(match options.strategy {
            StrategyChoice::AllReduce => Strategy::AllReduce,
            StrategyChoice::Reduce => Strategy::Reduce,
        })
        .on_non_finite(match options.on_non_finite {
            NonFiniteChoice::Stop => OnNonFinite::Stop,
            NonFiniteChoice::Skip => OnNonFinite::Skip,
        });
    if let Some(norm) = recipe.clip_norm {
        training = training.clip_norm(norm);
    }
    if let Some(bytes) = options.bucket_bytes {
        training = training.bucket_bytes(bytes);
    }
    if let Some(steps) = options.servers.geo_steps {
        training = training.geo_steps(steps);
    }
    if let Some(sparsity) = options.dgc {
        let compression = Compression::top_k(sparsity).dense_updates(options.dgc_dense_steps);
        training = training.compress(compression.ramp_updates(options.dgc_ramp_steps));
    }
    training
}
