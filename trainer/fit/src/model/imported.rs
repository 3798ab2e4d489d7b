//! From the options and an ONNX file to a model, and its data.

use std::path::PathBuf;

use anyhow::{Result, bail};
use oarlock_data::{
    DataOptions, Dataset, InputType, Loss, ModelEnds, NamedInput, Schema, Source, TrainingData,
};
use oarlock_engine::{DType, Feed, Tensor};
use oarlock_messages::{counted, ensure_usage, quoted};
use oarlock_onnx::{Network, Opened};

use super::sampling::Sampling;
use super::{Architecture, Model, ModelAndData, filling};
use crate::config::ModelOptions;

/// About how many values of the inputs are checked at once.
const WINDOW_VALUES: usize = 1 << 18;

/// A network's inputs, as the data's readers know them.
pub fn inputs(network: &Network) -> Vec<NamedInput> {
    let named = |input: &oarlock_onnx::Input| {
        let dtype = match input.dtype {
            DType::I32 => InputType::Int32,
            DType::I64 => InputType::Int64,
            DType::Bool => InputType::Bool,
            _ => InputType::Float32,
        };
        NamedInput { name: input.name.clone(), dtype, dims: input.dims.clone() }
    };
    network.inputs().iter().map(named).collect()
}

/// The rows' inputs, under the program's names for them. `positions` are as [`filling::feed`] takes them.
pub fn feed(
    network: &Network,
    schema: &Schema,
    rows: &mut Dataset,
    positions: Option<&[i32]>,
) -> Result<Vec<(String, Tensor)>> {
    if !schema.filled_inputs().is_empty() {
        return filling::feed(schema, network.inputs(), rows, positions);
    }
    let mut named = inputs(network);
    let target = filling::target_input(schema, &named).cloned();
    let position = named.iter().position(|input| Some(input) == target.as_ref());
    named.retain(|input| Some(input) != target.as_ref());
    let mut tensors = rows.take_inputs(&named)?;
    if let Some((position, target)) = position.zip(target) {
        tensors.insert(position, filling::targets(&target, rows)?);
    }
    Ok(network.inputs().iter().map(oarlock_onnx::Input::variable).zip(tensors).collect())
}

impl ModelOptions {
    /// Reads the ONNX file, if one is named. A run that goes on from an earlier one can do without it.
    pub(crate) fn open_onnx(&self, data: &DataOptions, earlier: Option<&Model>) -> Result<Option<Opened>> {
        let path = self.onnx_file().filter(|path| earlier.is_none() || path.exists());
        let row_shape = |input: &str| oarlock_data::row_shape(data, input);
        let open = |path: &PathBuf| match earlier {
            Some(model) => oarlock_onnx::open_to_compare(path, model.loss == Loss::Own, &row_shape),
            None => oarlock_onnx::open(path, &self.freeze, &row_shape),
        };
        path.map(open).transpose()
    }

    /// An imported model, and its data.
    pub(crate) fn imported_model(
        &self,
        network: &Network,
        data: &DataOptions,
        seed: u64,
    ) -> Result<ModelAndData> {
        let outputs = network.outputs();
        let built_in = if outputs == 1 { Loss::Bce } else { Loss::CrossEntropy };
        let loss = self.loss.unwrap_or(if network.has_own_loss() { Loss::Own } else { built_in });
        ensure_usage!(
            (loss == Loss::Own) == network.has_own_loss(),
            "--loss {loss} does not fit: a model is trained on its own loss just if it has an output called \"loss\""
        );
        ensure_usage!(
            (loss == Loss::CrossEntropy) == (outputs > 1),
            "--loss {} does not fit a model with {} for each row: cross-entropy takes several, bce and mse one",
            loss,
            counted(outputs, "output")
        );
        let network =
            if matches!(loss, Loss::Mse | Loss::Own) { network.clone() } else { network.as_classifier()? };
        let ends = ModelEnds { inputs: &inputs(&network), id_features: &network.id_features()?, outputs };
        let TrainingData { schema, train, eval } = oarlock_data::load_for_network(data, loss, ends)?;
        let imported_table = filling::table_for(&schema, &self.ctr, seed)?;
        if imported_table.is_none() {
            network.check_some_weights_train()?;
        }
        let sampling = self.negative_rate.map(Sampling::new);
        let architecture = Architecture::Onnx(Box::new(network));
        let model = self.checked(Model { architecture, loss, imported_table, sampling, schema })?;
        ModelAndData { model, train, eval }.checked()
    }
}

impl Model {
    /// Fails at the first row with an id that an imported model cannot look up.
    pub fn check_ids(&self, data: &Source) -> Result<()> {
        let (Some(network), schema) = (self.network(), &self.schema) else { return Ok(()) };
        let mut check = network.id_check()?;
        let may_be_missing = schema.scaling().is_some() && !network.id_features()?.is_empty();
        let named = inputs(network);
        let target = filling::target_input(schema, &named).filter(|input| !input.is_float());
        if check.is_none() && !may_be_missing && target.is_none() {
            return Ok(());
        }
        let values_per_row: usize = network.inputs().iter().map(oarlock_onnx::Input::width).sum();
        let window_rows = (WINDOW_VALUES / values_per_row).max(1);
        let (data, rows_before) = data.own();
        for (first, window) in (rows_before + 1..).step_by(window_rows).zip(data.windows(window_rows)) {
            let (mut window, name) = (window?, data.name());
            // Scaling fills in every feature but the ids.
            if let Some(at) = window.features.iter().position(|value| value.is_nan()) {
                let (row, column) = (first + at / schema.width(), &schema.dense_names()[at % schema.width()]);
                bail!("{name}, row {row}: the id in {} is missing", quoted(column));
            }
            if let Some(at) =
                target.and_then(|input| window.targets.iter().position(|&it| !filling::holds(input, it)))
            {
                bail!(
                    "{name}, row {}: the model's input \"label\" cannot hold {}",
                    first + at,
                    window.targets[at]
                );
            }
            let Some(check) = &mut check else { continue };
            let tensors = feed(network, schema, &mut window, None)?;
            let rows = tensors.iter().fold(Feed::new(), |rows, (name, tensor)| rows.with(name, tensor));
            if let Some(bad) = check.first_bad_id(&rows)? {
                bail!("{name}, row {}: {bad}", first + bad.row);
            }
        }
        Ok(())
    }
}
