//! The file that `predict` writes: a row for each row of the data, with any kept columns before the model's.

mod columns;
mod csv_file;
mod parquet_file;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use oarlock_data::KeptColumns;
use oarlock_messages::{ensure_usage, quoted};

use crate::model::Model;
use columns::KeptRows;
pub use columns::{Columns, Prediction, Sink};

/// What [`write_predictions`](crate::TrainedModel::write_predictions) writes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WriteOptions {
    /// Columns of the data to copy before the predictions. An entry may list several, as in `id,4..14`.
    pub keep: Vec<String>,
    /// An output of an ONNX model, to write as it stands in place of the predictions.
    pub output: Option<String>,
}

/// The output that `predict` writes for a model with its own loss, unless it is told another.
pub fn predicted(model: &Model) -> Result<&str> {
    let others = model.network().and_then(|network| network.output_names().nth(1));
    others.context(
        "the model's only output is its loss, so it predicts nothing: export it with the prediction as a \
         second output",
    )
}

pub fn is_parquet(out: &Path) -> bool {
    out.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("parquet"))
}

/// Starts to write `file`, which is called `out`.
pub fn open<'a>(
    out: &Path,
    file: &'a mut (dyn Write + Send),
    columns: Columns,
    kept: Option<KeptColumns>,
) -> Result<Box<dyn Sink + 'a>> {
    let (kept, names) = (KeptRows::new(kept), columns.names());
    for name in kept.fields().iter().map(|field| field.name()) {
        ensure_usage!(!names.contains(name), "--keep: the predictions have a column {} too", quoted(name));
    }
    Ok(match is_parquet(out) {
        true => Box::new(parquet_file::ParquetFile::new(file, columns, kept)?),
        false => Box::new(csv_file::CsvFile::new(file, columns, kept)?),
    })
}
