//! The graphs of `mlp` and `ctr` models.

use anyhow::{Context, Result};
use oarlock_engine::Tensor;

use super::builder::{self, Builder, rows};
use super::scaling;
use crate::model::ctr::{Ctr, LINEAR_WEIGHT};
use crate::model::{FEATURES, LOGITS, Model};
use crate::onnx::proto::{self, Graph, Opset};

/// Old enough for any runtime of the last years.
const OPSET: i64 = 13;
const IR_VERSION: i64 = 7;
const POOLED: &str = "pooled";
const DENSE: &str = "dense";

/// The weights are laid out as in their file.
pub fn describe(model: &Model, weights: &[(String, Tensor)]) -> Result<proto::Model> {
    let initializer = |(name, tensor): &(String, Tensor)| {
        Ok(proto::Tensor::floats(name, tensor.shape(), tensor.as_slice()?))
    };
    let mut graph = Graph {
        name: "oarlock".to_owned(),
        initializers: weights.iter().map(initializer).collect::<Result<_>>()?,
        outputs: vec![rows(LOGITS, &[model.outputs()])],
        ..Graph::default()
    };
    let mut builder = Builder::new(&graph, "model");
    let logits = match model.ctr() {
        Some(ctr) => add_ctr(&mut graph, &mut builder, model, ctr),
        None => {
            let features = add_features(&mut graph, &mut builder, model, FEATURES);
            add_layers(&mut builder, model, features)
        }
    };
    if let Some(spread) = model.schema.amount_spread() {
        scaling::restore_amount(&mut builder, &logits, spread, &mut graph.outputs[0]);
    }
    builder.nodes.last_mut().context("the model has no layers")?.outputs = vec![LOGITS.to_owned()];
    graph.nodes = builder.nodes;
    Ok(proto::Model {
        ir_version: IR_VERSION,
        producer_name: "oarlock".to_owned(),
        producer_version: env!("CARGO_PKG_VERSION").to_owned(),
        opsets: vec![Opset { domain: String::new(), version: OPSET }],
        graph,
        ..proto::Model::default()
    })
}

fn add_features(graph: &mut Graph, builder: &mut Builder, model: &Model, name: &str) -> String {
    let dims = [model.schema.width()];
    let mut input = rows(name, &dims);
    scaling::declare_input(&mut input, &model.schema);
    graph.inputs.push(input);
    scaling::add(builder, name, &dims, &model.schema)
}

fn linear(builder: &mut Builder, inputs: &[&str]) -> String {
    builder.op_with("Gemm", inputs, builder::int("transB", 1))
}

fn add_layers(builder: &mut Builder, model: &Model, mut value: String) -> String {
    for (index, layer) in model.linear_layers().iter().enumerate() {
        if index > 0 {
            value = builder.op("Relu", &[&value]);
        }
        value = linear(builder, &[&value, &layer.weight, &layer.bias]);
    }
    value
}

fn add_ctr(graph: &mut Graph, builder: &mut Builder, model: &Model, ctr: &Ctr) -> String {
    let (mut joined, mut linear_terms) = (Vec::new(), Vec::new());
    if model.schema.slots() > 0 {
        graph.inputs.push(rows(POOLED, &[model.schema.slots(), ctr.pooled_width()]));
        if model.outputs() == 1 {
            let (column, slots) = (builder.ints(&[ctr.embed_w_column() as i64]), builder.ints(&[1]));
            let weights = builder.op_with("Gather", &[POOLED, &column], builder::int("axis", 2));
            linear_terms.push(builder.op_with("ReduceSum", &[&weights, &slots], builder::int("keepdims", 0)));
        }
        joined.push(builder.op("Flatten", &[POOLED]));
    }
    if model.schema.width() > 0 {
        let features = add_features(graph, builder, model, DENSE);
        linear_terms.push(linear(builder, &[&features, LINEAR_WEIGHT]));
        joined.push(features);
    }
    let joined: Vec<_> = joined.iter().map(String::as_str).collect();
    let input = builder.op_with("Concat", &joined, builder::int("axis", 1));
    let network = add_layers(builder, model, input);
    linear_terms.iter().fold(network, |sum, term| builder.op("Add", &[&sum, term]))
}
