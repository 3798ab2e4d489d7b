//! Predictions as CSV.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};

use super::columns::{Columns, KeptRows, Prediction, Sink, whole};

pub struct CsvFile<W: Write> {
    csv: csv::Writer<W>,
    columns: Columns,
    kept: KeptRows,
    /// The kept rows at hand, and how many of them are written.
    batch: Option<RecordBatch>,
    row: usize,
}

impl<W: Write> CsvFile<W> {
    pub fn new(file: W, columns: Columns, kept: KeptRows) -> Result<Self> {
        let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(file);
        let names = kept.fields().iter().map(|field| field.name().clone()).chain(columns.names());
        csv.write_record(names.map(|name| as_plain_text(&name).into_owned()))?;
        Ok(Self { csv, columns, kept, batch: None, row: 0 })
    }

    fn unused_rows(&self) -> usize {
        self.batch.as_ref().map_or(0, |batch| batch.num_rows() - self.row)
    }
}

impl<W: Write> Sink for CsvFile<W> {
    fn add(&mut self, prediction: Prediction<'_>) -> Result<()> {
        if self.unused_rows() == 0 {
            (self.batch, self.row) = (self.kept.next_batch()?, 0);
        }
        for texts in self.batch.iter().flat_map(RecordBatch::columns).map(|array| array.as_string::<i64>()) {
            let cell = if texts.is_null(self.row) { "" } else { texts.value(self.row) };
            self.csv.write_field(&*as_plain_text(cell))?;
        }
        self.row += 1;
        Ok(match (prediction, &self.columns) {
            (Prediction::Class { index, probabilities }, columns) => {
                self.csv.serialize((as_plain_text(&columns.classes()[index]), probabilities))
            }
            (Prediction::Amount(amount), Columns::Amount { is_narrow: true }) => {
                self.csv.serialize([amount as f32])
            }
            (Prediction::Amount(amount), _) => self.csv.serialize([amount]),
            (Prediction::Values(values), Columns::Output { is_whole: true, .. }) => {
                self.csv.serialize(values.iter().copied().map(whole).collect::<Result<Vec<_>>>()?)
            }
            (Prediction::Values(values), _) => self.csv.serialize(values),
        }?)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.kept.finish(self.unused_rows())?;
        Ok(self.csv.flush()?)
    }
}

/// Keeps a spreadsheet from running a text as a formula. Numbers, amounts and telephone numbers stay as they are.
fn as_plain_text(text: &str) -> Cow<'_, str> {
    let cell = text.trim();
    let Some(rest) = cell.strip_prefix(['=', '+', '-', '@']) else { return text.into() };
    let is_telephone =
        cell.starts_with('+') && rest.chars().all(|c| c.is_ascii_digit() || " ()./-".contains(c));
    // Such as `-1.234,5`, `-$5`, `-3 %`, `-2 °C` and `-01:30`: no operator, and no name before the digits.
    let is_amount = !cell.starts_with(['=', '@'])
        && rest.chars().find(|c| c.is_alphanumeric()).is_some_and(|c| c.is_ascii_digit())
        && rest.chars().all(|c| !c.is_ascii() || c.is_ascii_alphanumeric() || " .,:'%$".contains(c));
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    let is_placeholder = rest.is_empty() || cell.chars().all(|c| c == '-');
    if is_number || is_amount || is_telephone || is_placeholder {
        text.into()
    } else {
        format!("'{text}").into()
    }
}

#[cfg(test)]
mod tests {
    use super::as_plain_text;

    #[test]
    fn only_formulas_are_changed() {
        for text in
            ["-5", "-1e-3", "+49 30 123", "+1 (555) 010-0199", "-1.234,5 €", "-$5", "-", "--", "a=b", ""]
        {
            assert_eq!(as_plain_text(text), text);
        }
        for text in ["=1+1", "=5", "+1+1", "-2+3", "-A1", "@SUM(A1)", "+SUM(1)", " =A1", "\t=A1", "-1|x!y"] {
            assert_eq!(as_plain_text(text), format!("'{text}"));
        }
    }
}
