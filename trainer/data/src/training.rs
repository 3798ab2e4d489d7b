//! Opening the data of a new run, and fitting a schema to it.

use anyhow::Result;

use super::labels::Labels;
use super::scaling::{Scaling, Spread};
use super::schema::{Input, Schema};
use super::source::Source;
use super::survey::Survey;
use super::target::Target;
use super::{DataOptions, Wanted, load, survey_training_rows};
use crate::Loss;
use oarlock_messages::ensure_usage;

/// The opened data of a run.
pub struct TrainingData {
    /// What the model reads and predicts.
    pub schema: Schema,
    /// The rows to train on.
    pub train: Source,
    /// The rows to score afterwards, if there are any.
    pub eval: Option<Source>,
}

/// Opens the training and evaluation data of a fresh model, and fits a schema to the former.
pub fn load_for_training(options: &DataOptions, loss: Option<Loss>, wanted: Wanted) -> Result<TrainingData> {
    let (input, train, held_out) = survey(options, loss, wanted)?;
    let loss = loss.or(matches!(input, Input::Images { .. }).then_some(Loss::CrossEntropy));
    let schema = Schema { input, target: Target::choose(&train, loss, &options.positive)? };
    TrainingData::new(schema, train, held_out, options)
}

/// The same for a model whose starting weights the user gives. They expect the labels as they are.
pub fn load_for_weights(options: &DataOptions, loss: Option<Loss>, wanted: Wanted) -> Result<TrainingData> {
    let (input, train, held_out) = survey(options, loss, wanted)?;
    let target = Target::fit(&train.labels, loss.unwrap_or(Loss::CrossEntropy), &options.positive)?;
    let mut schema = Schema { input, target };
    schema.trust_constant_features();
    TrainingData::new(schema, train, held_out, options)
}

fn survey(
    options: &DataOptions,
    loss: Option<Loss>,
    wanted: Wanted,
) -> Result<(Input, Survey, Option<Survey>)> {
    ensure_usage!(
        !wanted.is_dense() || options.roles.sparse.is_empty(),
        "--sparse needs --model ctr: this model reads only numbers"
    );
    let labels = if loss == Some(Loss::Mse) { Labels::Numbers } else { Labels::Classes };
    survey_training_rows(options, labels, wanted)
}

impl Schema {
    /// How the amount that the model predicts is scaled, if it is.
    pub fn amount_spread(&self) -> Option<Spread> {
        self.target.spread()
    }

    /// What turns the loss on scaled amounts into the loss in the label's own units.
    pub fn loss_factor(&self) -> f64 {
        self.amount_spread().map_or(1.0, |spread| spread.deviation.powi(2))
    }

    /// See [`Scaling::trust_constant_features`].
    pub(crate) fn trust_constant_features(&mut self) {
        self.fitted_scaling().into_iter().for_each(Scaling::trust_constant_features);
    }

    fn fitted_scaling(&mut self) -> Option<&mut Scaling> {
        match &mut self.input {
            Input::Table { scaling, .. } | Input::Slots { scaling, .. } => Some(scaling),
            Input::Images { .. } | Input::Tensors(_) => None,
        }
    }
}

impl TrainingData {
    pub(crate) fn new(
        mut schema: Schema,
        train: Survey,
        held_out: Option<Survey>,
        options: &DataOptions,
    ) -> Result<Self> {
        schema.fitted_scaling().into_iter().for_each(|scaling| scaling.adopt_varying(&train.moments));
        let train = train.into_source(&schema)?;
        let eval = match &options.eval_data {
            Some(path) => Some(load(&schema, path, &options.read, true)?),
            None => held_out.map(|rows| rows.into_source(&schema)).transpose()?,
        };
        Ok(Self { schema, train, eval })
    }
}
