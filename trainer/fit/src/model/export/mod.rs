//! Trained models as ONNX files, which take features as the data's files have them.

mod built_in;
mod scaling;

use anyhow::Result;
use oarlock_data::Schema;
use oarlock_engine::Tensor;
use oarlock_onnx::{Export, Input, Network};
use serde_json::json;

use super::Model;

/// The files of `model` in evaluation mode, given its weights as their own file lays them out.
pub fn files(model: &Model, weights: &[(String, Tensor)]) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let mut export = match model.network() {
        Some(network) => imported(network, &model.schema, weights),
        None => built_in::describe(model, weights)?,
    };
    let columns = if model.schema.scaling().is_some() { model.schema.dense_names() } else { Vec::new() };
    let output = match model.schema.class_names().len() {
        0 => "value",
        _ if model.network().is_some_and(Network::gives_probabilities) => "probabilities",
        _ => "logits",
    };
    export.annotate("oarlock.loss", json!(model.loss).to_string());
    export.annotate("oarlock.output", json!(output).to_string());
    export.annotate("oarlock.classes", json!(model.schema.class_names()).to_string());
    export.annotate("oarlock.columns", json!(columns).to_string());
    Ok(export.into_files())
}

fn imported(network: &Network, schema: &Schema, weights: &[(String, Tensor)]) -> Export {
    // Data that is scaled has one input.
    let Input { name, dims, .. } = &network.inputs()[0];
    let mut export = Export::of(network, weights);
    let mut builder = export.builder("scaling");
    scaling::declare_input(&mut export, name, schema);
    let scaled = scaling::add(&mut builder, name, dims, schema);
    export.prepare_input(name, &scaled, builder);
    export
}
