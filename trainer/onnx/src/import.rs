//! From a file to a [`Network`] and the first values of its weights.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use oarlock_engine::Runtime;
use prost::Message;

use crate::inputs::{self, RowShape};
use crate::network::Network;
use crate::reading::Reading;
use crate::torch::{self, Origins, Trace};
use crate::weight::Weight;
use crate::{file, limits, outputs, proto, randomness, roles, survey};

/// A model as its file has it.
pub struct Opened {
    /// Everything but the values of the weights.
    pub network: Network,
    /// One for each of the network's weights, or none if a run brings its own.
    pub(crate) values: Vec<proto::Tensor>,
    /// What the user should be told, in whole sentences.
    pub warnings: Vec<String>,
}

impl Opened {
    /// Gives the weights the file's values.
    pub fn set_weights(self, runtime: &mut Runtime) -> Result<()> {
        for (weight, values) in self.network.weights().iter().zip(self.values) {
            weight.set(runtime, values.float_values().collect())?;
        }
        Ok(())
    }
}

/// Reads a model, and checks all that can be checked without running it.
///
/// The weights that `freeze` names do not train. A name that ends in `*` stands for all that start like it.
pub fn open(path: &Path, freeze: &[String], row_shape: RowShape) -> Result<Opened> {
    let opened = file::read(path).and_then(|model| import(model, freeze, row_shape));
    opened.with_context(|| path.display().to_string())
}

/// Reads a model only to [compare](Network::has_graph_of) it with a run's, which has settled how it trains.
/// A run that was stored without its own loss may have logits that are called `loss`.
pub fn open_to_compare(path: &Path, run_has_own_loss: bool, row_shape: RowShape) -> Result<Opened> {
    let open = || {
        let Prepared { model, weights, has_own_loss, .. } = prepare(file::read(path)?, &[], row_shape)?;
        assemble(
            model,
            weights,
            Reading { has_own_loss: has_own_loss && run_has_own_loss, ..Reading::default() },
        )
    };
    let Opened { network, .. } = open().with_context(|| path.display().to_string())?;
    Ok(Opened { network, values: Vec::new(), warnings: Vec::new() })
}

pub(crate) fn import(model: proto::Model, freeze: &[String], row_shape: RowShape) -> Result<Opened> {
    let Prepared { model, weights, origins, has_own_loss } = prepare(model, freeze, row_shape)?;
    let trace = Trace::new(&model.graph, &origins, &weights);
    let (reading, warnings) = (torch::read(&trace)?, torch::warnings(&trace));
    if !inputs::may_read_table(&model.graph) {
        roles::check_some_train(&weights)?;
    }
    let mut opened = assemble(model, weights, Reading { has_own_loss, ..reading })?;
    opened.warnings.extend(warnings);
    Ok(opened)
}

/// A model that has passed the survey, and in which each weight has an initializer of its own.
struct Prepared {
    model: proto::Model,
    weights: Vec<Weight>,
    origins: Origins,
    has_own_loss: bool,
}

fn prepare(mut model: proto::Model, freeze: &[String], row_shape: RowShape) -> Result<Prepared> {
    torch::rewrite(&mut model);
    survey::survey(&model)?;
    randomness::name_masks(&mut model.graph);
    let mut origins = Origins::of(&model);
    let has_own_loss = outputs::put_loss_first(&mut model.graph);
    inputs::fill_sizes(&mut model.graph, row_shape)?;
    let weights = roles::find(&mut model.graph, &mut origins, freeze)?;
    Ok(Prepared { model, weights, origins, has_own_loss })
}

/// Takes the weights' values out of the model.
fn assemble(mut model: proto::Model, weights: Vec<Weight>, reading: Reading) -> Result<Opened> {
    let mut taken: HashMap<_, _> =
        weights.iter().map(|weight| (weight.name.clone(), proto::Tensor::default())).collect();
    for tensor in &mut model.graph.initializer {
        if let Some(whole) = taken.get_mut(&tensor.name) {
            *whole = tensor.clone();
            tensor.raw_data = Default::default();
        }
    }
    torch::drop_paths(&mut model.graph);
    ensure!(model.encoded_len() <= limits::GRAPH_BYTES, "its nodes and constants take more than 128 MiB");
    // Decoding again lets go of the file's bytes, into which every tensor points.
    let network = Network::new(file::decode(model.encode_to_vec().into())?, weights, reading)?;
    let network = network.for_any_batch().unwrap_or(network);
    let values = network.weights().iter().map(|weight| taken[&weight.name].clone()).collect();
    let warnings = network.output_warning().into_iter().collect();
    Ok(Opened { network, values, warnings })
}
