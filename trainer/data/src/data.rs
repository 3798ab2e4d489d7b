//! Where rows come from: a path, or this process's memory.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use oarlock_messages::quoted;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use crate::frames::memory::Batches;
use crate::text::pieces::{Piece, Pieces};

/// Rows to read, as often as needed. A path or an Arrow `RecordBatch` converts to it, and clones share its memory.
#[derive(Clone)]
pub struct Data(pub(crate) Whereabouts);

#[derive(Clone)]
pub(crate) enum Whereabouts {
    Path(PathBuf),
    Frame(String, Batches),
    /// A name, and the bytes that a safetensors file would have.
    Tensors(String, Pieces),
}

impl Data {
    /// Arrow batches with the same columns, which are read as a Parquet file is. `name` stands for them in
    /// messages.
    pub fn frame(name: &str, batches: Vec<RecordBatch>) -> Result<Self> {
        Self::frame_in_parts(name, batches.len(), move |index| Ok(batches[index].clone()))
    }

    /// The same for batches that are made when they are needed, so that only a few are in memory at a time. `get`
    /// is called for each of `0..parts` now and in every pass over the rows, and must always give the same batch.
    pub fn frame_in_parts(
        name: &str,
        parts: usize,
        get: impl Fn(usize) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self(Whereabouts::Frame(name.to_owned(), Batches::new(parts, get).context(name.to_owned())?)))
    }

    /// Tensors that are read as a safetensors file is. Each has a name, a dtype as that format spells it (`F32`,
    /// `I64`, `BOOL`), a shape, and its little-endian bytes in row-major order.
    pub fn tensors<B: AsRef<[u8]> + Send + Sync + 'static>(
        name: &str,
        tensors: Vec<(String, &str, Vec<usize>, B)>,
    ) -> Result<Self> {
        let (mut listed, mut pieces, mut end) = (Vec::<(String, TensorInfo)>::new(), Vec::<Piece>::new(), 0);
        for (tensor, dtype, shape, bytes) in tensors {
            let place = format!("{name}: the tensor {}", quoted(&tensor));
            let dtype: Dtype = serde_json::from_value(dtype.into()).context(place.clone())?;
            let bits = shape.iter().try_fold(dtype.bitsize(), |bits, &size| bits.checked_mul(size));
            let length = bytes.as_ref().len();
            ensure!(
                bits == length.checked_mul(8),
                "{place} has {length} bytes, which is not {shape:?} of {dtype}"
            );
            ensure!(listed.iter().all(|other| other.0 != tensor), "{place} is given twice");
            listed.push((tensor, TensorInfo { dtype, shape, data_offsets: (end, end + length) }));
            pieces.push(Arc::new(bytes));
            end += length;
        }
        let header = serde_json::to_vec(&Metadata::new(None, listed)?)?;
        pieces.insert(0, Arc::new([&(header.len() as u64).to_le_bytes()[..], &header].concat()));
        Ok(Self(Whereabouts::Tensors(name.to_owned(), Pieces::new(pieces))))
    }

    /// The file or folder, unless the rows are in memory.
    pub fn path(&self) -> Option<&Path> {
        if let Whereabouts::Path(path) = &self.0 { Some(path) } else { None }
    }
}

/// What messages call it.
impl fmt::Display for Data {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Whereabouts::Path(path) => path.display().fmt(formatter),
            Whereabouts::Frame(name, _) | Whereabouts::Tensors(name, _) => name.fmt(formatter),
        }
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Data").field(&self.to_string()).finish()
    }
}

impl From<PathBuf> for Data {
    fn from(path: PathBuf) -> Self {
        Self(Whereabouts::Path(path))
    }
}

impl From<String> for Data {
    fn from(path: String) -> Self {
        PathBuf::from(path).into()
    }
}

impl<P: AsRef<Path> + ?Sized> From<&P> for Data {
    fn from(path: &P) -> Self {
        path.as_ref().to_owned().into()
    }
}

impl From<&Data> for Data {
    fn from(data: &Data) -> Self {
        data.clone()
    }
}

impl From<RecordBatch> for Data {
    fn from(batch: RecordBatch) -> Self {
        Self(Whereabouts::Frame("the frame".to_owned(), batch.into()))
    }
}
