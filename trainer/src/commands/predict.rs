//! `oarlock predict`

use anyhow::Result;

use crate::cli::PredictArguments;
use crate::console::{counted, note};
use crate::inference::Restored;
use crate::metrics::Classification;
use crate::unknown_keys::UnknownKeys;
use crate::{data, output_file, run_folder};

pub fn predict(arguments: &PredictArguments) -> Result<()> {
    let PredictArguments { out, inference: options } = arguments;
    output_file::check_apart(out, run_folder::files(&options.run).iter().chain([&options.data]))?;
    let mut restored = Restored::open(&options.run, options.places.runtime(0)?, &options.storage)?;
    let schema = restored.model.schema.clone();
    let (data, classes) =
        (data::load(&schema, &options.data, &options.read.plain(), false)?, schema.class_names());
    restored.model.check_ids(&data)?;
    let class_cells: Vec<_> = classes.iter().copied().map(as_plain_text).collect();

    let mut unknown_keys = UnknownKeys::default();
    let written = output_file::write(out, |file| {
        let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(file);
        csv.write_field("prediction")?;
        csv.write_record(classes.iter().map(|class| format!("p_{class}")))?;
        let mut probabilities = Vec::new();
        unknown_keys = restored.predictor()?.for_each_row(&data, |logits, _, _| {
            if classes.is_empty() {
                return Ok(match schema.amount_spread() {
                    None => csv.serialize(logits),
                    Some(spread) if spread.fits_f32() => csv.serialize([spread.restore(logits[0]) as f32]),
                    Some(spread) => csv.serialize([spread.restore(logits[0])]),
                }?);
            }
            let verdict = Classification::new(logits);
            probabilities.clear();
            probabilities.extend((0..classes.len()).map(|class| verdict.log_probability(class).exp() as f32));
            Ok(csv.serialize((&class_cells[verdict.class], &probabilities))?)
        })?;
        Ok(csv.flush()?)
    })?;
    if !matches!(written, output_file::Written::All) {
        return Ok(());
    }
    if unknown_keys.are_any() {
        note(unknown_keys);
    }
    note(format_args!("Wrote {} to {}", counted(data.rows(), "prediction"), out.display()));
    Ok(())
}

/// Keeps a spreadsheet from running a class name as a formula.
fn as_plain_text(name: &str) -> String {
    let is_number = name.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = name.len() > 1 && name.starts_with(['=', '+', '-', '@']) && !is_number;
    if is_formula { format!("'{name}") } else { name.to_owned() }
}
