//! Opening data for an imported model, whose inputs and outputs are given.

use anyhow::{Context, Result, bail, ensure};

use super::format::{Format, Located};
use super::labels::{LabelCensus, Labels};
use super::named::NamedInput;
use super::schema::{Input, Schema};
use super::target::Target;
use super::tensors::{self, Tensors};
use super::{DataOptions, TrainingData, Wanted};
use crate::Loss;
use oarlock_messages::{counted, ensure_usage, listed, quoted};

/// The training data's files, if they are safetensors.
fn tensor_files(options: &DataOptions) -> Result<Option<Located>> {
    let path = options.data.as_ref().filter(|path| Format::is_safetensors(path, &options.read));
    path.map(|path| Located::new(path, &options.read, None)).transpose()
}

/// The shape of one row of a tensor of the training data.
pub fn row_shape(options: &DataOptions, name: &str) -> Result<Option<Vec<usize>>> {
    let Some(located) = tensor_files(options)? else { return Ok(None) };
    let shapes = tensors::row_shapes(&located.files[0])?;
    Ok(shapes.into_iter().find_map(|(own, dims)| (own == name).then_some(dims)))
}

/// What an imported model reads and gives.
#[derive(Clone, Copy)]
pub struct ModelEnds<'a> {
    /// Its inputs, in order.
    pub inputs: &'a [NamedInput],
    /// The features that it turns into whole numbers, which scaling would make into others.
    pub id_features: &'a [usize],
    /// Logits per row.
    pub outputs: usize,
}

/// As [`load_for_training`](super::load_for_training), for an imported model.
pub fn load_for_network(options: &DataOptions, loss: Loss, model: ModelEnds) -> Result<TrainingData> {
    let ModelEnds { inputs, id_features, outputs } = model;
    let labels = if loss == Loss::Mse { Labels::Numbers } else { Labels::Classes };
    let (input, train, held_out) = match tensor_files(options)? {
        Some(Located { name, files, .. }) => {
            let tensors = Tensors::choose(&files, options, Some(inputs))?;
            let train = tensors.read(name, &files, labels, true)?;
            (Input::Tensors(tensors), train, None)
        }
        None => {
            ensure!(
                matches!(inputs, [only] if only.is_float()),
                "the model reads {} from a .safetensors file in --data; only one with a single float input can \
                 read a table or images",
                listed(inputs.iter().map(|input| &input.name))
            );
            ensure_usage!(options.roles.sparse.is_empty(), "--sparse needs --model ctr");
            super::survey_training_rows(options, labels, Wanted::Dense)?
        }
    };
    let mut schema = Schema { input, target: target(&train.labels, loss, options, outputs)? };
    if !schema.fits(inputs) {
        let (name, dims, features) =
            (quoted(&inputs[0].name), &inputs[0].dims, counted(schema.width(), "feature"));
        bail!("{}: found {features} in a row, but the model's input {name} takes {dims:?}", train.name);
    }
    if let Input::Table { scaling, .. } | Input::Slots { scaling, .. } = &mut schema.input {
        scaling.keep_raw(id_features);
    }
    schema.trust_constant_features();
    TrainingData::new(schema, train, held_out, options)
}

fn target(labels: &LabelCensus, loss: Loss, options: &DataOptions, outputs: usize) -> Result<Target> {
    let is_numbered = labels.distinct.iter().all(|label| label.class_index().is_some());
    match loss {
        Loss::CrossEntropy if is_numbered && options.positive.is_empty() => {
            Ok(Target::Classes((0..outputs).map(|class| class.to_string()).collect()))
        }
        Loss::CrossEntropy => {
            let target = Target::fit(labels, loss, &options.positive)?;
            let classes = target.class_names();
            ensure!(
                classes.len() == outputs,
                "the model has {outputs} outputs, but the classes are {}",
                listed(classes)
            );
            Ok(target)
        }
        Loss::Bce => Target::fit(labels, loss, &options.positive)
            .context("a model with one output is trained with --loss bce, or on numbers with --loss mse"),
        Loss::Mse => Ok(Target::Number),
    }
}
