//! Deciding what a run will do, from its configuration, its data and any run that it goes on from.

use anyhow::{Context, Result};
use oarlock_data::{DataOptions, Source, TrainingData};
use oarlock_messages::note;
use oarlock_onnx::{Network, Opened};

use super::facts;
use crate::config::{Config, PlaceOptions, StepSize};
use crate::course::Course;
use crate::description::Description;
use crate::groups::check_ranks_rows;
use crate::holdout::Holdout;
use crate::memory::check_memory;
use crate::model::{Model, ModelAndData};
use crate::ranks::{Ranks, wait_for_readers};
use crate::recipe::Recipe;
use crate::run_folder::{self, Checkpoint, Origin};
use crate::settings::{Settings, check_resumable, data_of, date_of};

/// What a run will do. Its data is open, but nothing is compiled or loaded yet.
pub struct Plan<'a> {
    pub model: Model,
    pub recipe: Recipe,
    /// With the number of places decided.
    pub places: PlaceOptions,
    pub course: Course,
    pub settings: Settings,
    pub train: Source,
    pub eval: Option<Source>,
    pub holdout: Option<Holdout>,
    /// What the run resumes from.
    pub checkpoint: Option<&'a Checkpoint>,
    /// The `--init-from` run, unless a checkpoint has taken its place.
    pub earlier_run: Option<Origin>,
    /// The ONNX file that `--model` names.
    pub imported: Option<Opened>,
}

/// What `--resume` has found in `--out`.
#[derive(Clone, Copy, Default)]
pub struct Found<'a> {
    pub checkpoint: Option<&'a Checkpoint>,
    /// Whether `--out` is the `--init-from` folder too, so that the checkpoint may be the earlier run's.
    pub is_in_place: bool,
}

impl<'a> Plan<'a> {
    pub fn new(config: &Config, data: &DataOptions, ranks: &Ranks, found: Found<'a>) -> Result<Self> {
        let (mut checkpoint, init_from) = (found.checkpoint, config.model.init_from.as_deref());
        let earlier_run = init_from.filter(|_| checkpoint.is_none()).map(run_folder::open);
        let mut earlier_run = earlier_run.transpose().context("--init-from")?;
        let origin = checkpoint.map(|checkpoint| &checkpoint.origin).or(earlier_run.as_ref());
        let earlier = origin.map(|origin| &origin.description);
        let imported = config.model.open_onnx(data, earlier.map(|earlier| &earlier.model))?;
        let warnings = imported.iter().flat_map(|imported| &imported.warnings).filter(|_| ranks.is_first());
        warnings.for_each(|warning| note(format_args!("warning: {warning}")));
        let network = imported.as_ref().map(|imported| &imported.network);
        let open = |data: &_| open_data(config, data, earlier.map(|earlier| &earlier.model), network);
        let ModelAndData { model, train, eval } = ranks.open_in_shares(config, data, open, |it| &it.train)?;
        wait_for_readers(train.peers())?;
        data.group.iter().try_for_each(|_| check_ranks_rows(&model))?;
        let (train, holdout) = Holdout::take(config, &model, train)?;
        let recipe = Recipe::choose(config, earlier.map(|earlier| &earlier.recipe), &model, train.rows())?;
        let lay_out = |resumed| {
            let course = Course::new(config, &recipe, &model, &train, data.shuffle_rows, resumed)?;
            anyhow::Ok((facts::settings(config, &model, &recipe, &course, &train), course))
        };
        let (mut settings, mut course) =
            lay_out(checkpoint.map(|checkpoint| &checkpoint.origin.description.settings))?;
        if let Some(then) = checkpoint.map(|checkpoint| &checkpoint.origin.description) {
            let finished = init_from.filter(|_| found.is_in_place).and_then(|it| run_folder::open(it).ok());
            earlier_run = finished.filter(|run| is_left_from(then, &run.description, &settings));
            if earlier_run.is_some() {
                checkpoint = None;
                (settings, course) = lay_out(None)?;
            } else {
                check_resumable(&then.settings, &settings)?;
            }
        }
        let rows = recipe.batch.min(train.rows()).div_ceil(ranks.size());
        let places = config.places.laid_out_for(StepSize {
            rows,
            parameters: model.parameter_count(),
            values_per_row: model.footprint().per_row,
        });
        check_memory(&model, &recipe, config, &places, train.rows())?;
        Ok(Self {
            model,
            recipe,
            places,
            course,
            settings,
            train,
            eval,
            holdout,
            checkpoint,
            earlier_run,
            imported,
        })
    }
}

/// Whether a checkpoint is what the `finished` run left, and not the start of a run with the settings `now`.
fn is_left_from(checkpoint: &Description, finished: &Description, now: &Settings) -> bool {
    let then = &checkpoint.settings;
    let is_same_job =
        checkpoint.started_from.is_some() && data_of(then) == data_of(now) && date_of(then) == date_of(now);
    *then == finished.settings && checkpoint.started_from == finished.started_from && !is_same_job
}

fn open_data(
    config: &Config,
    data: &DataOptions,
    earlier: Option<&Model>,
    network: Option<&Network>,
) -> Result<ModelAndData> {
    let Some(earlier) = earlier else {
        if let Some(network) = network {
            return config.model.imported_model(network, data, config.seed);
        }
        return config.model.built_in_model(data, &config.table, config.seed);
    };
    let model = config.model.continued_model(earlier.clone(), network)?;
    let TrainingData { schema, train, eval } = oarlock_data::load_for_continuing(data, model.schema.clone())?;
    ModelAndData { model: Model { schema, ..model }, train, eval }.checked()
}
