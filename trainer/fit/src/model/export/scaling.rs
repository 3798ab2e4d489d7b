//! The scaling of a model's input and of the amount that it predicts, as nodes.

use oarlock_data::{Scale, Scaling, Schema, Spread};
use oarlock_engine::DType;
use oarlock_onnx::{Builder, Export};

/// From features of these dimensions as the data's files have them to those that the model was trained on.
pub fn add(builder: &mut Builder, raw: &str, dims: &[usize], schema: &Schema) -> String {
    match schema.scaling() {
        Some(scaling) => scale_columns(builder, raw, dims, scaling),
        None if schema.reads_images() => {
            let brightest = builder.constant(&[], &[u8::MAX.into()]);
            builder.op("Div", &[raw, &brightest])
        }
        None => raw.to_owned(),
    }
}

/// Gives the input of the features the type that [`add`] expects.
pub fn declare_input(export: &mut Export, input: &str, schema: &Schema) {
    if schema.scaling().is_some_and(|scaling| scaling.needs_f64) {
        export.declare(input, DType::F64);
    }
}

/// From what the network computes to the amount in the label's own units, as `f64` if the spread needs it.
pub fn restore_amount(builder: &mut Builder, scaled: &str, spread: Spread) -> String {
    let deviation = builder.constant(&[], &[spread.deviation as f32]);
    let mut offset = builder.op("Mul", &[scaled, &deviation]);
    let mean = if spread.needs_f64() {
        offset = builder.cast(&offset, DType::F64);
        builder.doubles(&[], &[spread.mean])
    } else {
        builder.constant(&[], &[spread.mean as f32])
    };
    builder.op("Add", &[&offset, &mean])
}

fn narrowed(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

/// What is left of each value after [`narrowed`].
fn remainders(values: &[f64]) -> Vec<f64> {
    values.iter().map(|&value| value - f64::from(value as f32)).collect()
}

/// True for these of the features.
fn mask(builder: &mut Builder, dims: &[usize], features: &[usize]) -> String {
    let mut flags = vec![0.0; dims.iter().product()];
    features.iter().for_each(|&feature| flags[feature] = 1.0);
    let flags = builder.constant(dims, &flags);
    builder.cast(&flags, DType::Bool)
}

/// NaN marks a missing value.
fn scale_columns(builder: &mut Builder, input: &str, dims: &[usize], scaling: &Scaling) -> String {
    let (means, deviations) = (&scaling.means, &scaling.deviations);
    let raw = &if scaling.needs_f64 { builder.cast(input, DType::F32) } else { input.to_owned() };
    let scaled = match scaling.scale {
        Scale::Standard => {
            let centred = if scaling.needs_f64 {
                let means = builder.doubles(dims, means);
                let centred = builder.op("Sub", &[input, &means]);
                builder.cast(&centred, DType::F32)
            } else {
                // Rounding a large mean to one `f32` would shift a narrow column.
                let coarse = builder.constant(dims, &narrowed(means));
                let fine = builder.constant(dims, &narrowed(&remainders(means)));
                let centred = builder.op("Sub", &[raw, &coarse]);
                builder.op("Sub", &[&centred, &fine])
            };
            let deviations = builder.constant(dims, &narrowed(deviations));
            builder.op("Div", &[&centred, &deviations])
        }
        Scale::Log => {
            let (one, magnitude, sign) =
                (builder.constant(&[], &[1.0]), builder.op("Abs", &[raw]), builder.op("Sign", &[raw]));
            let shifted = builder.op("Add", &[&magnitude, &one]);
            let logarithm = builder.op("Log", &[&shifted]);
            builder.op("Mul", &[&sign, &logarithm])
        }
        _ => raw.to_owned(),
    };
    let mut fillers = scaling.apply(&vec![f64::NAN; means.len()]);
    scaling.raw.iter().for_each(|&feature| fillers[feature] = 0.0);
    let (fillers, mut is_filled) = (builder.constant(dims, &fillers), builder.op("IsNaN", &[raw]));
    if !scaling.constant.is_empty() {
        let is_constant = mask(builder, dims, &scaling.constant);
        is_filled = builder.op("Or", &[&is_filled, &is_constant]);
    }
    let filled = builder.op("Where", &[&is_filled, &fillers, &scaled]);
    if scaling.raw.is_empty() {
        return filled;
    }
    let is_raw = mask(builder, dims, &scaling.raw);
    builder.op("Where", &[&is_raw, raw, &filled])
}
