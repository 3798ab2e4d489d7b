//! Opening data for an imported model, whose inputs and outputs are given.

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::{counted, ensure_usage, listed, quoted};

use super::training::{self, Splits, TrainingData};
use crate::columns::binding::Signature;
use crate::columns::inputs::NamedInput;
use crate::formats::Located;
use crate::formats::guess::{Prior, is_safetensors, locate};
use crate::formats::tensors::{self, Tensors};
use crate::options::{DataOptions, Loss, Wanted};
use crate::rows::labels::{LabelCensus, Labels};
use crate::schema::target::Target;
use crate::schema::{Hashing, Input, Schema};

/// The training data's files, if they are safetensors.
fn tensor_files(options: &DataOptions) -> Result<Option<Located<'_>>> {
    let path = options.data.as_ref().filter(|path| is_safetensors(path, &options.read));
    path.map(|path| locate(path, &options.read, Prior::default())).transpose()
}

/// The shape of one row of a tensor of the training data.
pub fn row_shape(options: &DataOptions, name: &str) -> Result<Option<Vec<usize>>> {
    let Some(located) = tensor_files(options)? else { return Ok(None) };
    Ok(tensors::row_shapes(&located)?.remove(name))
}

/// What an imported model reads and gives.
#[derive(Clone, Copy)]
pub struct ModelEnds<'a> {
    /// Its inputs, in order.
    pub inputs: &'a [NamedInput],
    /// The dense features that it turns into whole numbers, which scaling would make into others.
    pub id_features: &'a [usize],
    /// Logits per row.
    pub outputs: usize,
}

/// As [`load_for_training`](crate::load_for_training), for an imported model.
pub fn load_for_network(options: &DataOptions, loss: Loss, model: ModelEnds) -> Result<TrainingData> {
    let ModelEnds { inputs, id_features, outputs } = model;
    let signature = Signature { inputs, has_own_loss: loss == Loss::Own };
    let (input, splits) = match tensor_files(options)? {
        Some(data) => {
            let tensors = match loss {
                Loss::Own => Tensors::without_label(options, inputs)?,
                _ => Tensors::choose(&data, options, Some(inputs))?,
            };
            let splits = Splits::of_files(
                tensors.reader(&data, Labels::for_loss(Some(loss)), true)?,
                Hashing::ByRow,
                options,
            )?;
            (Input::Tensors(tensors), splits)
        }
        None => {
            ensure_usage!(
                loss != Loss::Own || options.positive.is_empty(),
                "--positive does not apply: a model with its own loss reads its labels as they stand"
            );
            let has_keys = !(options.roles.sparse.is_empty() && options.roles.share_keys.is_empty());
            let wanted = match inputs.iter().any(NamedInput::may_hold_table_rows) {
                _ if signature.plain_input().is_some() && !has_keys => Wanted::Dense,
                true => Wanted::Ctr,
                false => Wanted::AsWritten,
            };
            training::survey(options, Some(loss), wanted, signature)?
        }
    };
    let mut schema = Schema::new(input, target(&splits.train.labels, loss, options, outputs)?);
    if !schema.fits(inputs) {
        let input = signature.plain_input().unwrap_or(&inputs[0]);
        let (name, dims, features) = (quoted(&input.name), &input.dims, counted(schema.width(), "feature"));
        bail!(
            "{}: found {features} in a row, but the model's input {name} takes {dims:?}",
            splits.train.name
        );
    }
    if let Some(scaling) = schema.fitted_scaling() {
        scaling.keep_raw(id_features);
    }
    schema.has_clicks = loss == Loss::Own && schema.label_name().is_some() && !splits.train.has_other_amounts;
    schema.trust_constant_features();
    splits.finish(schema, options)
}

fn target(labels: &LabelCensus, loss: Loss, options: &DataOptions, outputs: usize) -> Result<Target> {
    let is_numbered = labels.distinct.iter().all(|label| label.class_index().is_some());
    let fit = || {
        Target::given(options, Some(loss))?.map_or_else(|| Target::fit(labels, loss, &options.positive), Ok)
    };
    match loss {
        Loss::CrossEntropy if is_numbered && options.positive.is_empty() && options.classes.is_empty() => {
            Ok(Target::Classes((0..outputs).map(|class| class.to_string()).collect()))
        }
        Loss::CrossEntropy => {
            let target = fit()?;
            let classes = target.class_names();
            ensure!(
                classes.len() == outputs,
                "the model has {outputs} outputs, but the classes are {}",
                listed(classes)
            );
            Ok(target)
        }
        Loss::Bce => {
            fit().context("a model with one output is trained with --loss bce, or on numbers with --loss mse")
        }
        Loss::Mse | Loss::Own => fit(),
    }
}
