//! Trained models as ONNX files, which take features as the data's files have them.

mod calendar;
mod columns;
mod dates;
mod members;
mod sampling;
mod scaling;

use anyhow::Result;
use oarlock_engine::{DType, Tensor};
use oarlock_onnx::{Builder, Export, Input, Network};
use serde_json::json;

use super::ctr::{Ctr, LINEAR_WEIGHT};
use super::{FEATURES, LOGITS, Model, filling};
use columns::Columns;

/// The files of `model` in evaluation mode, given its weights as their own file lays them out.
pub fn files(model: &Model, weights: &[(String, Tensor)]) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let mut export = match model.network() {
        Some(network) => imported(network, model, weights),
        None => built_in(model, weights)?,
    };
    if let Some(sampling) = model.sampling {
        let are_probabilities = model.network().is_some_and(Network::gives_probabilities);
        export.finish_output("sampling", |builder, output| {
            sampling::correct(builder, output, model.outputs(), sampling, are_probabilities)
        });
    }
    let columns = match model.schema.scaling() {
        _ if model.tabular().is_some() => model.schema.read_columns().into_iter().map(|it| it.name).collect(),
        Some(_) => model.schema.dense_names(),
        None => Vec::new(),
    };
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

fn imported(network: &Network, model: &Model, weights: &[(String, Tensor)]) -> Export {
    let (mut export, schema) = (Export::of(network, weights), &model.schema);
    let dense =
        filling::dense_input(schema, &super::imported::inputs(network)).map(|at| &network.inputs()[at]);
    if let Some(Input { name, dims, .. }) = dense.filter(|input| export.has_input(&input.name)) {
        let mut builder = export.builder("scaling");
        scaling::declare_input(&mut export, name, schema);
        let scaled = scaling::add(&mut builder, name, dims, schema);
        export.prepare_input(name, &scaled, builder);
    }
    export
}

const POOLED: &str = "pooled";
const DENSE: &str = "dense";

/// The graph of a built-in model.
fn built_in(model: &Model, weights: &[(String, Tensor)]) -> Result<Export> {
    let mut export = Export::new(weights)?;
    let columns =
        model.tabular().map(|(_, features)| Columns::declare(&mut export, &model.schema, features, weights));
    let mut builder = export.builder("model");
    let logits = match (model.ctr(), model.tabular().zip(columns)) {
        (Some(ctr), _) => add_ctr(&mut export, &mut builder, model, ctr),
        (_, Some(((tabular, features), columns))) => {
            let fed = columns.add_features(&mut builder);
            let logits = members::add(&mut builder, tabular, features, &fed.features);
            fed.faults.iter().fold(logits, |logits, fault| builder.op("Add", &[&logits, fault]))
        }
        _ => {
            let features = add_features(&mut export, &mut builder, model, FEATURES);
            add_layers(&mut builder, model, features)
        }
    };
    let spread = model.schema.amount_spread();
    if let Some(spread) = spread {
        scaling::restore_amount(&mut builder, &logits, spread);
    }
    export.add_output(LOGITS, &[model.outputs()], builder)?;
    if spread.is_some_and(|spread| spread.needs_f64()) {
        export.declare(LOGITS, DType::F64);
    }
    Ok(export)
}

fn add_features(export: &mut Export, builder: &mut Builder, model: &Model, name: &str) -> String {
    let dims = [model.schema.width()];
    export.add_input(name, &dims);
    scaling::declare_input(export, name, &model.schema);
    scaling::add(builder, name, &dims, &model.schema)
}

fn linear(builder: &mut Builder, inputs: &[&str]) -> String {
    builder.op_with("Gemm", inputs, "transB", 1)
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

fn add_ctr(export: &mut Export, builder: &mut Builder, model: &Model, ctr: &Ctr) -> String {
    let (mut joined, mut linear_terms) = (Vec::new(), Vec::new());
    if model.schema.slots() > 0 {
        export.add_input(POOLED, &[model.schema.slots(), ctr.table.pooled_width()]);
        if model.outputs() == 1 {
            let (column, slots) = (builder.ints(&[ctr.table.embed_w_column() as i64]), builder.ints(&[1]));
            let weights = builder.op_with("Gather", &[POOLED, &column], "axis", 2);
            linear_terms.push(builder.op_with("ReduceSum", &[&weights, &slots], "keepdims", 0));
        }
        joined.push(builder.op("Flatten", &[POOLED]));
    }
    if model.schema.width() > 0 {
        let features = add_features(export, builder, model, DENSE);
        linear_terms.push(linear(builder, &[&features, LINEAR_WEIGHT]));
        joined.push(features);
    }
    let joined: Vec<_> = joined.iter().map(String::as_str).collect();
    let input = builder.op_with("Concat", &joined, "axis", 1);
    let network = add_layers(builder, model, input);
    linear_terms.iter().fold(network, |sum, term| builder.op("Add", &[&sum, term]))
}
