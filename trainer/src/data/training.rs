//! Opening the data of a new run, and fitting a schema to it.

use anyhow::Result;

use super::labels::Labels;
use super::schema::Schema;
use super::source::Source;
use super::survey::Survey;
use super::target::Target;
use super::{DataOptions, Wanted, load, survey_training_rows};
use crate::console::ensure_usage;
use crate::model::Loss;

pub struct TrainingData {
    pub schema: Schema,
    pub train: Source,
    pub eval: Option<Source>,
}

/// Opens the training and evaluation data, and fits a schema to the former.
pub fn load_for_training(options: &DataOptions, loss: Option<Loss>, wanted: Wanted) -> Result<TrainingData> {
    ensure_usage!(
        wanted != Wanted::Dense || options.roles.sparse.is_empty(),
        "--sparse needs --model ctr: this model reads only numbers"
    );
    let loss = loss.unwrap_or(Loss::CrossEntropy);
    let labels = if loss == Loss::Mse { Labels::Numbers } else { Labels::Classes };
    let (input, train, held_out) = survey_training_rows(options, labels, wanted)?;
    let schema = Schema { input, target: Target::fit(&train.labels, loss, &options.positive)? };
    TrainingData::new(schema, train, held_out, options)
}

impl TrainingData {
    pub(super) fn new(
        schema: Schema,
        train: Survey,
        held_out: Option<Survey>,
        options: &DataOptions,
    ) -> Result<Self> {
        let train = train.into_source(&schema)?;
        let eval = match &options.eval_data {
            Some(path) => Some(load(&schema, path, &options.read, true)?),
            None => held_out.map(|rows| rows.into_source(&schema)).transpose()?,
        };
        Ok(Self { schema, train, eval })
    }
}
