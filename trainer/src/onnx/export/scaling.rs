//! The scaling of a model's input, as nodes.

use super::builder::Builder;
use crate::data::{Scale, Scaling, Schema};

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

/// NaN marks a missing value.
fn scale_columns(builder: &mut Builder, raw: &str, dims: &[usize], scaling: &Scaling) -> String {
    let (means, deviations) = scaling.statistics();
    let mut per_feature = |values: &mut dyn Iterator<Item = f64>| {
        builder.constant(dims, &values.map(|value| value as f32).collect::<Vec<_>>())
    };
    let mut fillers = vec![f32::NAN; means.len()];
    scaling.apply(&mut fillers);
    let fillers = per_feature(&mut fillers.into_iter().map(f64::from));
    let scaled = match scaling.scale() {
        Scale::Standard => {
            // Rounding a large mean to one `f32` would shift a narrow column.
            let coarse = per_feature(&mut means.iter().copied());
            let fine = per_feature(&mut means.iter().map(|&mean| mean - f64::from(mean as f32)));
            let deviations = per_feature(&mut deviations.iter().copied());
            let centred = builder.op("Sub", &[raw, &coarse]);
            let centred = builder.op("Sub", &[&centred, &fine]);
            builder.op("Div", &[&centred, &deviations])
        }
        Scale::Log => {
            let (one, magnitude, sign) =
                (builder.constant(&[], &[1.0]), builder.op("Abs", &[raw]), builder.op("Sign", &[raw]));
            let shifted = builder.op("Add", &[&magnitude, &one]);
            let logarithm = builder.op("Log", &[&shifted]);
            builder.op("Mul", &[&sign, &logarithm])
        }
        Scale::None => raw.to_owned(),
    };
    let is_missing = builder.op("IsNaN", &[raw]);
    builder.op("Where", &[&is_missing, &fillers, &scaled])
}
