//! The graphs of `mlp` and `ctr` models.

use anyhow::Result;
use oarlock_engine::{DType, Tensor};
use oarlock_onnx::{Builder, Export};

use super::scaling;
use crate::model::ctr::{Ctr, LINEAR_WEIGHT};
use crate::model::{FEATURES, LOGITS, Model};

const POOLED: &str = "pooled";
const DENSE: &str = "dense";

/// The weights are laid out as in their file.
pub fn describe(model: &Model, weights: &[(String, Tensor)]) -> Result<Export> {
    let mut export = Export::new(weights)?;
    let mut builder = export.builder("model");
    let logits = match model.ctr() {
        Some(ctr) => add_ctr(&mut export, &mut builder, model, ctr),
        None => {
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
        export.add_input(POOLED, &[model.schema.slots(), ctr.pooled_width()]);
        if model.outputs() == 1 {
            let (column, slots) = (builder.ints(&[ctr.embed_w_column() as i64]), builder.ints(&[1]));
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
