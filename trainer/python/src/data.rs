//! Rows from Python: a path, a frame's columns, or tensors.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use arrow_array::ffi_stream::RecordBatchStreamReader;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchReader, make_array};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use oarlock_fit::Data;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::{detached, guarded};
use crate::memory::{Lent, Spaced};

/// How many values are gathered from matrices for one part, so that they stay in a core's cache.
const GATHERED_VALUES: usize = 1 << 17;
/// With fewer rows, making a part's arrays would cost more than reading them.
const FEWEST_ROWS: usize = 64;

/// An Arrow array whose buffers are NumPy's, as the package's `Column` describes it.
#[derive(FromPyObject)]
struct Column {
    kind: String,
    rows: usize,
    valid: Option<Lent>,
    buffers: Vec<Lent>,
    children: Vec<Column>,
}

impl Column {
    /// Arrow checks that the buffers fit the type and each other.
    fn checked(self) -> Result<ArrayData> {
        let children = self.children.into_iter().map(Self::checked).collect::<Result<_>>()?;
        let builder = ArrayData::builder(self.kind.parse()?).len(self.rows).child_data(children);
        let builder = builder.buffers(self.buffers.into_iter().map(|lent| lent.0).collect());
        Ok(builder.null_bit_buffer(self.valid.map(|lent| lent.0)).align_buffers(true).build()?)
    }
}

/// All that an Arrow stream has given. There is at least one batch.
#[pyclass(frozen, module = "oarlock._native")]
pub struct Batches(Vec<RecordBatch>);

#[pymethods]
impl Batches {
    /// Takes the stream out of what `__arrow_c_stream__` returned.
    #[new]
    #[allow(unsafe_code)]
    fn new(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        guarded(|| {
            // SAFETY: a capsule of this name holds an `ArrowArrayStream`. This moves it out, and leaves one that
            // is marked as released for the capsule's destructor.
            let reader = unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr().cast()) }?;
            let empty = RecordBatch::new_empty(reader.schema());
            let batches = capsule.py().detach(|| reader.collect::<Result<Vec<_>, _>>())?;
            Ok(Self(if batches.is_empty() { vec![empty] } else { batches }))
        })
    }

    #[getter]
    fn names(&self) -> Vec<String> {
        self.0[0].schema_ref().fields().iter().map(|field| field.name().clone()).collect()
    }

    #[getter]
    fn rows(&self) -> usize {
        self.0.iter().map(RecordBatch::num_rows).sum()
    }
}

/// A frame's column, as the package gives it.
#[derive(FromPyObject)]
enum Given {
    /// Its position in the batches.
    Streamed(usize),
    Whole(Column),
    /// A type of numbers, and values of it.
    Spaced(String, Spaced),
}

/// A frame's column, ready to give any of its parts.
enum Held {
    Streamed(usize),
    Whole(ArrayRef),
    Spaced(DataType, Spaced),
}

impl Held {
    fn new(given: Given, rows: usize) -> Result<Self> {
        let (held, length) = match given {
            Given::Streamed(position) => (Self::Streamed(position), rows),
            Given::Whole(column @ Column { rows, .. }) => (Self::Whole(make_array(column.checked()?)), rows),
            Given::Spaced(kind, values @ Spaced { rows, .. }) => (Self::Spaced(kind.parse()?, values), rows),
        };
        ensure!(length == rows, "its length is {length}, but the first column's is {rows}");
        Ok(held)
    }

    fn array(&self, Part { streamed, rows }: &Part) -> Result<ArrayRef> {
        Ok(match self {
            Self::Streamed(position) => streamed.get(*position).context("no such column")?.clone(),
            Self::Whole(array) => array.slice(rows.start, rows.len()),
            Self::Spaced(kind, values) => {
                let builder = ArrayData::builder(kind.clone()).len(rows.len());
                make_array(builder.add_buffer(values.gather(rows.clone())).build()?)
            }
        })
    }
}

/// Consecutive rows of a frame, and the batches' columns for them.
struct Part {
    rows: Range<usize>,
    streamed: Vec<ArrayRef>,
}

/// Cuts a frame wherever one of its `batches` ends, and after at `most` rows. There is at least one part.
fn parts(batches: Option<&Batches>, rows: usize, most: usize) -> Vec<Part> {
    let runs = match batches {
        Some(batches) => batches.0.iter().map(|batch| (batch.num_rows(), batch.columns())).collect(),
        None => vec![(rows, &[][..])],
    };
    let (mut parts, mut first) = (Vec::new(), 0);
    for (rows, columns) in runs {
        for start in (0..rows.max(1)).step_by(most) {
            let count = most.min(rows - start);
            let streamed = columns.iter().map(|column| column.slice(start, count)).collect();
            parts.push(Part { rows: first + start..first + start + count, streamed });
        }
        first += rows;
    }
    parts
}

#[pyclass(frozen, module = "oarlock._native")]
pub struct Rows(pub Data);

#[pymethods]
impl Rows {
    #[staticmethod]
    fn path(path: PathBuf) -> Self {
        Self(path.into())
    }

    #[staticmethod]
    fn frame(
        py: Python<'_>,
        name: &str,
        rows: usize,
        batches: Option<&Batches>,
        columns: Vec<(String, Given)>,
    ) -> PyResult<Self> {
        detached(py, || {
            let hold = |(column, given)| {
                let held = Held::new(given, rows).with_context(|| format!("{name}, column {column:?}"))?;
                Ok((column, held))
            };
            let columns = columns.into_iter().map(hold).collect::<Result<Vec<(String, _)>>>()?;
            // A row-major matrix is transposed a part at a time, so no whole copy of it is ever made.
            let spaced = columns.iter().filter(|(_, held)| matches!(held, Held::Spaced(..))).count();
            let most = GATHERED_VALUES.checked_div(spaced).map_or(usize::MAX, |most| most.max(FEWEST_ROWS));
            let parts = parts(batches, rows, most);
            let data = Data::frame_in_parts(name, parts.len(), move |index| {
                let arrays = columns.iter().map(|(name, held)| Ok((name, held.array(&parts[index])?, true)));
                Ok(RecordBatch::try_from_iter_with_nullable(arrays.collect::<Result<Vec<_>>>()?)?)
            });
            data.map(Self)
        })
    }

    /// Each tensor has its name, its dtype as safetensors spells it, its shape and its values.
    #[staticmethod]
    fn tensors(name: &str, tensors: Vec<(String, String, Vec<usize>, Lent)>) -> PyResult<Self> {
        let dtypes = Vec::from_iter(tensors.iter().map(|tensor| tensor.1.clone()));
        let tensors = tensors.into_iter().zip(&dtypes);
        let tensors = tensors.map(|((name, _, shape, values), dtype)| (name, dtype.as_str(), shape, values));
        guarded(|| Data::tensors(name, tensors.collect()).map(Self))
    }
}
