//! Writing an imported model's output as it stands.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use oarlock_data::Source;

use crate::inference::Predictor;
use crate::model::Model;
use crate::unknown_keys::UnknownKeys;

/// The output that `predict` writes for a model with its own loss, unless it is told another.
pub fn predicted(model: &Model) -> Result<&str> {
    let others = model.network().and_then(|network| network.output_names().nth(1));
    others.context(
        "the model's only output is its loss, so it predicts nothing: export it with the prediction as a \
         second output",
    )
}

/// A CSV file with a line for each row. Its columns are `name`, or else `name_0` and so on.
pub fn write_csv(
    predictor: &mut Predictor<'_>,
    model: &Model,
    name: &str,
    rows: &Source,
    file: impl Write,
) -> Result<UnknownKeys> {
    /// An `f32` holds every whole number below this.
    const FIRST_ROUNDED: f32 = (1 << f32::MANTISSA_DIGITS) as f32;
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(file);
    match model.outputs() {
        1 => csv.write_record([name]),
        columns => csv.write_record((0..columns).map(|column| format!("{name}_{column}"))),
    }?;
    let is_whole = model.network().is_some_and(|network| network.gives_whole_numbers());
    let unknown_keys = predictor.for_each_row(rows, |values, _, _| {
        if !is_whole {
            return Ok(csv.serialize(values)?);
        }
        let is_exact = values.iter().all(|value| value.abs() < FIRST_ROUNDED);
        ensure!(is_exact, "the output has whole numbers of 2^24 or more, which cannot be written exactly");
        Ok(csv.write_record(values.iter().map(|&value| (value as i32).to_string()))?)
    })?;
    csv.flush()?;
    Ok(unknown_keys)
}
