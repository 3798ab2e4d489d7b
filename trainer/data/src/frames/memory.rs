//! Arrow batches in the caller's memory, or made by the caller whenever they are read.

use std::iter;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use crate::workers::Stream;

#[derive(Clone)]
pub struct Batches {
    pub schema: SchemaRef,
    pub rows: usize,
    pub bytes: usize,
    count: usize,
    get: Arc<dyn Fn(usize) -> Result<RecordBatch> + Send + Sync>,
}

/// A slice counts only its own part of the buffers.
fn bytes_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or_default()).sum()
}

impl From<RecordBatch> for Batches {
    fn from(batch: RecordBatch) -> Self {
        let (schema, rows, bytes) = (batch.schema(), batch.num_rows(), bytes_of(&batch));
        Self { schema, rows, bytes, count: 1, get: Arc::new(move |_| Ok(batch.clone())) }
    }
}

impl Batches {
    pub fn new(
        count: usize,
        get: impl Fn(usize) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Result<Self> {
        ensure!(count > 0, "found no rows of data");
        let mut batches = Self { schema: get(0)?.schema(), rows: 0, bytes: 0, count, get: Arc::new(get) };
        for index in 0..count {
            let batch = batches.get(index)?;
            batches.rows += batch.num_rows();
            batches.bytes += bytes_of(&batch);
        }
        Ok(batches)
    }

    fn get(&self, index: usize) -> Result<RecordBatch> {
        let batch = (self.get)(index)?;
        let (own, first) = (batch.schema_ref().fields(), self.schema.fields());
        let is_alike = own.len() == first.len()
            && own.iter().zip(first).all(|(a, b)| a.name() == b.name() && a.data_type() == b.data_type());
        ensure!(is_alike, "batch {} has other columns than the first", index + 1);
        Ok(batch)
    }

    /// These columns, at most `step` rows at a time.
    pub fn slices(&self, columns: Vec<usize>, step: usize) -> Stream<RecordBatch> {
        let this = self.clone();
        Box::new((0..self.count).flat_map(move |index| -> Stream<RecordBatch> {
            match this.get(index).and_then(|batch| Ok(batch.project(&columns)?)) {
                Ok(batch) => Box::new(
                    (0..batch.num_rows())
                        .step_by(step)
                        .map(move |start| Ok(batch.slice(start, step.min(batch.num_rows() - start)))),
                ),
                Err(error) => Box::new(iter::once(Err(error))),
            }
        }))
    }
}
