//! Trained models as ONNX files.

mod builder;
mod built_in;
mod scaling;

use std::collections::HashMap;

use anyhow::Result;
use oarlock_engine::Tensor;
use prost::Message;
use prost::bytes::Bytes;
use serde_json::json;

use super::proto::{self, Entry, Graph, Size};
use super::{Batch, Network, limits};
use crate::data::Schema;
use crate::model::Model;
use builder::BATCH;
pub(super) use builder::Builder;

pub const FILE: &str = "model.onnx";
/// The tensors of a model that is too large for one file.
pub const DATA_FILE: &str = "model.onnx.data";
/// Smaller tensors stay in the model's file, as shapes must.
const LARGE_BYTES: usize = 1024;

/// The files of `model` in evaluation mode, given its weights as their own file lays them out.
pub fn export(model: &Model, weights: &[(String, Tensor)]) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let mut exported = match model.network() {
        Some(network) => with_weights(network, &model.schema, weights),
        None => built_in::describe(model, weights)?,
    };
    let columns = if model.schema.scaling().is_some() { model.schema.dense_names() } else { Vec::new() };
    let gives_probabilities = model.network().is_some_and(|network| network.reading.closing.is_some());
    let output = match model.schema.class_names().len() {
        0 => "value",
        _ if gives_probabilities => "probabilities",
        _ => "logits",
    };
    let notes = [
        ("loss", json!(model.loss)),
        ("output", json!(output)),
        ("classes", json!(model.schema.class_names())),
        ("columns", json!(columns)),
    ];
    for (key, value) in notes {
        let key = format!("oarlock.{key}");
        exported.metadata.retain(|entry| entry.key != key);
        exported.metadata.push(Entry { key, value: value.to_string() });
    }
    Ok(into_files(exported, limits::FILE_BYTES as usize))
}

fn with_weights(network: &Network, schema: &Schema, weights: &[(String, Tensor)]) -> proto::Model {
    let mut model = network.model.clone();
    let graph = &mut model.graph;
    let values: HashMap<_, _> = weights.iter().map(|(name, tensor)| (name, tensor)).collect();
    for tensor in &mut graph.initializers {
        if let Some(values) = values.get(&tensor.name) {
            tensor.raw = Bytes::copy_from_slice(values.as_bytes());
        }
    }
    leave_training_mode(graph);
    if network.batch == Batch::Relaxed {
        graph.value_info.iter_mut().for_each(|value| value.ty = None);
        let is_input = |name: &str| network.inputs.iter().any(|input| input.name == name);
        let inputs = graph.inputs.iter_mut().filter(|input| is_input(&input.name));
        for dim in inputs.chain(&mut graph.outputs).filter_map(|value| value.dims_mut().first_mut()) {
            dim.size = Some(Size::Named(BATCH.to_owned()));
        }
    }
    // Data that is scaled has one input.
    let (input, mut builder) = (&network.inputs[0], Builder::new(graph, "scaling"));
    let declared = graph.inputs.iter_mut().chain(&mut graph.value_info).filter(|it| it.name == input.name);
    declared.for_each(|value| scaling::declare_input(value, schema));
    let scaled = scaling::add(&mut builder, &input.name, &input.dims, schema);
    graph.visit_nodes(&mut |node| {
        node.inputs.iter_mut().filter(|name| **name == input.name).for_each(|name| name.clone_from(&scaled));
    });
    graph.nodes.splice(..0, builder.nodes);
    model
}

fn leave_training_mode(graph: &mut Graph) {
    graph.visit_nodes(&mut |node| match node.op.as_str() {
        "Dropout" => node.inputs.truncate(2),
        "BatchNormalization" => {
            node.outputs.truncate(1);
            node.attributes.retain(|attribute| attribute.name != "training_mode");
        }
        _ => {}
    });
    let names = graph.names();
    graph.outputs.retain(|output| names.contains(&output.name));
    graph.value_info.retain(|value| names.contains(&value.name));
}

pub(super) fn into_files(mut model: proto::Model, most_bytes: usize) -> Vec<(&'static str, Vec<u8>)> {
    if model.encoded_len() <= most_bytes {
        return vec![(FILE, model.encode_to_vec())];
    }
    let mut data = Vec::new();
    for tensor in model.graph.initializers.iter_mut().filter(|tensor| tensor.raw.len() >= LARGE_BYTES) {
        let (offset, length) = (data.len().to_string(), tensor.raw.len().to_string());
        let entries = [("location", DATA_FILE.to_owned()), ("offset", offset), ("length", length)];
        tensor.external =
            entries.into_iter().map(|(key, value)| Entry { key: key.to_owned(), value }).collect();
        tensor.location = 1;
        data.extend_from_slice(&std::mem::take(&mut tensor.raw));
    }
    vec![(DATA_FILE, data), (FILE, model.encode_to_vec())]
}
