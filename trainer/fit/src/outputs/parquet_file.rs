//! Predictions as Parquet.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{
    ArrayRef, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
};
use arrow_schema::{Field, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::columns::{Columns, KeptRows, Prediction, Sink, whole};

/// How many of the model's values are gathered into a batch, unless kept columns set its size.
const BATCH_VALUES: usize = 1 << 16;
/// A row group is in memory until it is whole.
const GROUP_BYTES: usize = 64 << 20;

pub struct ParquetFile<W: Write + Send> {
    writer: ArrowWriter<W>,
    schema: SchemaRef,
    gathered: Gathered,
    kept: KeptRows,
    /// The kept rows that the gathered ones belong to.
    batch: Option<RecordBatch>,
}

/// Predictions that are not written yet.
struct Gathered {
    columns: Columns,
    class_type: ClassType,
    rows: usize,
    classes: Vec<usize>,
    amounts: Vec<f64>,
    /// Row after row.
    values: Vec<f32>,
}

/// The type that the labels will have had, so that predictions can be compared with them.
enum ClassType {
    Flags(Vec<bool>),
    Whole(Vec<i64>),
    Text,
}

impl ClassType {
    fn of(classes: &[String]) -> Self {
        let flag = |class: &String| class.to_lowercase().parse().ok();
        let whole = |class: &String| class.parse().ok().filter(|number: &i64| number.to_string() == *class);
        let flags = classes.iter().map(flag).collect::<Option<Vec<_>>>();
        let flags = flags.filter(|flags| matches!(flags[..], [a, b] if a != b)).map(Self::Flags);
        flags
            .or_else(|| classes.iter().map(whole).collect::<Option<_>>().map(Self::Whole))
            .unwrap_or(Self::Text)
    }
}

impl Gathered {
    fn take(&mut self) -> Result<Vec<ArrayRef>> {
        let (classes, values) =
            (std::mem::take(&mut self.classes).into_iter(), std::mem::take(&mut self.values));
        self.rows = 0;
        let (first, width): (Option<ArrayRef>, _) = match (&self.columns, &self.class_type) {
            (Columns::Output { width, .. }, _) => (None, *width),
            (Columns::Amount { .. }, _) => {
                (Some(Arc::new(Float64Array::from(std::mem::take(&mut self.amounts)))), 0)
            }
            (Columns::Classes(_), ClassType::Flags(flags)) => {
                (Some(Arc::new(BooleanArray::from_iter(classes.map(|class| flags[class])))), flags.len())
            }
            (Columns::Classes(_), ClassType::Whole(numbers)) => (
                Some(Arc::new(Int64Array::from_iter_values(classes.map(|class| numbers[class])))),
                numbers.len(),
            ),
            (Columns::Classes(names), ClassType::Text) => (
                Some(Arc::new(StringArray::from_iter_values(classes.map(|class| &names[class])))),
                names.len(),
            ),
        };
        let column = |column: usize| -> Result<ArrayRef> {
            let values = values.iter().skip(column).step_by(width).copied();
            Ok(match self.columns {
                Columns::Output { is_whole: true, .. } => {
                    Arc::new(Int32Array::from(values.map(whole).collect::<Result<Vec<_>>>()?))
                }
                _ => Arc::new(Float32Array::from_iter_values(values)),
            })
        };
        first.into_iter().map(Ok).chain((0..width).map(column)).collect()
    }
}

impl<W: Write + Send> ParquetFile<W> {
    pub fn new(file: W, columns: Columns, kept: KeptRows) -> Result<Self> {
        let (names, class_type) = (columns.names(), ClassType::of(columns.classes()));
        let (classes, amounts, values) = Default::default();
        let mut gathered = Gathered { columns, class_type, rows: 0, classes, amounts, values };
        let own = names.into_iter().zip(gathered.take()?);
        let own = own.map(|(name, empty)| Arc::new(Field::new(name, empty.data_type().clone(), false)));
        let schema = Arc::new(Schema::new(kept.fields().iter().cloned().chain(own).collect::<Vec<_>>()));
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = ArrowWriter::try_new(file, schema.clone(), Some(properties))?;
        Ok(Self { writer, schema, gathered, kept, batch: None })
    }

    fn write_batch(&mut self) -> Result<()> {
        let mut arrays = self.batch.take().map_or_else(Vec::new, |batch| batch.columns().to_vec());
        arrays.extend(self.gathered.take()?);
        self.writer.write(&RecordBatch::try_new(self.schema.clone(), arrays)?)?;
        if self.writer.memory_size() >= GROUP_BYTES {
            self.writer.flush()?;
        }
        Ok(())
    }
}

impl<W: Write + Send> Sink for ParquetFile<W> {
    fn add(&mut self, prediction: Prediction<'_>) -> Result<()> {
        let gathered = &mut self.gathered;
        if gathered.rows == 0 {
            self.batch = self.kept.next_batch()?;
        }
        match prediction {
            Prediction::Class { index, probabilities } => {
                gathered.classes.push(index);
                gathered.values.extend(probabilities);
            }
            Prediction::Amount(amount) => gathered.amounts.push(amount),
            Prediction::Values(values) => gathered.values.extend(values),
        }
        gathered.rows += 1;
        let is_full = match &self.batch {
            Some(batch) => gathered.rows == batch.num_rows(),
            None => gathered.rows.max(gathered.values.len()) >= BATCH_VALUES,
        };
        if is_full { self.write_batch() } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.kept.finish(self.batch.as_ref().map_or(0, |batch| batch.num_rows() - self.gathered.rows))?;
        if self.gathered.rows > 0 {
            self.write_batch()?;
        }
        self.writer.close()?;
        Ok(())
    }
}
