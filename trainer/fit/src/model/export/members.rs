//! The tabular model's networks, as nodes.

use oarlock_data::Features;
use oarlock_engine::DType;
use oarlock_onnx::Builder;

use super::columns::{concat, pick};
use crate::model::tabular::{CLIP, Expansion, Member, Tabular};

/// From the features in `fed` to the mean of the members' logits.
pub fn add(builder: &mut Builder, tabular: &Tabular, features: &Features, fed: &str) -> String {
    let expansion = Expansion::new(features);
    let ids = (expansion.embedded.rows > 0).then(|| {
        let codes = pick(builder, fed, &expansion.embedded.sources);
        let (codes, first_rows) =
            (builder.cast(&codes, DType::I64), builder.ints(&expansion.embedded.first_rows));
        builder.op("Add", &[&codes, &first_rows])
    });
    let [gains, direct_gains] = [expansion.gains(), expansion.direct_gains()]
        .map(|gains| builder.constant(&[gains.len(), 1], &gains));
    let inputs = Inputs { dense: expand(builder, &expansion, fed), ids, gains, direct_gains };
    let logits: Vec<_> =
        tabular.members(&expansion).map(|member| add_member(builder, &member, &inputs)).collect();
    let mean = builder.op("Mean", &Vec::from_iter(logits.iter().map(String::as_str)));
    with(builder, "Add", &mean, &tabular.priors)
}

struct Inputs {
    dense: String,
    ids: Option<String>,
    gains: String,
    direct_gains: String,
}

fn with(builder: &mut Builder, op: &str, value: &str, constants: &[f32]) -> String {
    let constants = builder.constant(&[constants.len()], constants);
    builder.op(op, &[value, &constants])
}

fn chain(builder: &mut Builder, value: &str, steps: &[(&str, &[f32])]) -> String {
    steps.iter().fold(value.to_owned(), |value, (op, constants)| with(builder, op, &value, constants))
}

fn expand(builder: &mut Builder, expansion: &Expansion, fed: &str) -> String {
    let Expansion { means, deviations, reaches: [least, greatest], ramps, flags, levels, .. } = expansion;
    let mut parts = Vec::new();
    if !means.is_empty() {
        let numbers = pick(builder, fed, &Vec::from_iter(0..means.len() as i64));
        let squares = builder.op("Mul", &[&numbers, &numbers]);
        let divisors = chain(builder, &squares, &[("Mul", &[CLIP.powi(-2)]), ("Add", &[1.0])]);
        let divisors = builder.op("Sqrt", &[&divisors]);
        parts.push(builder.op("Div", &[&numbers, &divisors]));
        parts.push(chain(
            builder,
            &numbers,
            &[("Sub", means), ("Div", deviations), ("Max", least), ("Min", greatest)],
        ));
    }
    if !ramps.sources.is_empty() {
        let numbers = pick(builder, fed, &ramps.sources);
        let steps =
            [("Max", &ramps.lows), ("Min", &ramps.highs), ("Sub", &ramps.centres), ("Mul", &ramps.slopes)];
        parts.push(chain(builder, &numbers, &steps.map(|(op, constants)| (op, &constants[..]))));
    }
    if !flags.is_empty() {
        parts.push(pick(builder, fed, &Vec::from_iter(flags.start as i64..flags.end as i64)));
    }
    if !levels.sources.is_empty() {
        let codes = pick(builder, fed, &levels.sources);
        let is_level = with(builder, "Equal", &codes, &levels.codes);
        let is_level = builder.cast(&is_level, DType::F32);
        let expected = chain(builder, &codes, &[("Min", &[1.0]), ("Mul", &levels.shares)]);
        parts.push(builder.op("Sub", &[&is_level, &expected]));
    }
    if parts.is_empty() {
        parts.push(pick(builder, fed, &[0]));
    }
    concat(builder, &parts)
}

fn add_member(builder: &mut Builder, member: &Member<'_>, inputs: &Inputs) -> String {
    let layer = |layer: usize| ["weight", "bias"].map(|part| member.name(&format!("{layer}.{part}")));
    let scales = chain(builder, &member.name("scale"), &[("Mul", &[member.scale_gain()]), ("Add", &[1.0])]);
    let ([weight, bias], scales) = (layer(0), builder.op("Mul", &[&scales, &inputs.gains]));
    let weight = builder.op("Mul", &[&weight, &scales]);
    let mut value = builder.op("Gemm", &[&inputs.dense, &weight, &bias]);
    if let Some(ids) = &inputs.ids {
        let rows = builder.op("Gather", &[&member.name("embedding"), ids]);
        let rows = builder.op("Flatten", &[&rows]);
        let rows = with(builder, "Mul", &rows, &[member.expansion.gain()]);
        value = builder.op("Gemm", &[&rows, &member.name("embedded"), &value]);
    }
    for [weight, bias] in (1..=member.hidden.len()).map(layer) {
        let share = builder.op("Sigmoid", &[&value]);
        let active = builder.op("Mul", &[&value, &share]);
        value = builder.op("Gemm", &[&active, &weight, &bias]);
    }
    let direct = builder.op("Mul", &[&member.name("direct"), &inputs.direct_gains]);
    builder.op("Gemm", &[&inputs.dense, &direct, &value])
}
