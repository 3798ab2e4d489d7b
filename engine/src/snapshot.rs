//! A training step's state, apart from the places that held it.
//!
//! Formats 1 and 2 have one layout. The version says which dropout masks the run draws: in format 1
//! they depend on how many variables precede each dropout in its program. A run must keep its masks,
//! so one that began in format 1 stays in it.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use oarlock_backend::Tensor;
use oarlock_ir::DType;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: &[u8; 12] = b"OARLOCKSTATE";
const VERSION: u32 = 2;
const DTYPES: [(DType, Dtype); 7] = [
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::Bool, Dtype::BOOL),
];

/// Named tensors: the parameters, buffers, optimizer state, update count and random state of a
/// [`TrainStep`](crate::TrainStep). Any number of places and ranks, with any strategy, can restore it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    tensors: BTreeMap<String, Tensor>,
    pub(crate) is_format_1: bool,
}

impl Snapshot {
    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// Every tensor, in name order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// Adds or replaces a tensor. A LoD is not stored.
    pub fn insert(&mut self, name: &str, tensor: Tensor) {
        self.tensors.insert(name.to_owned(), tensor);
    }

    /// Takes a tensor out.
    pub fn remove(&mut self, name: &str) -> Option<Tensor> {
        self.tensors.remove(name)
    }

    /// Writes the tensors with a format version and a checksum.
    pub fn write(&self, mut writer: impl Write) -> Result<()> {
        let mut views = Vec::new();
        for (name, tensor) in self.iter() {
            let dtype = DTYPES.iter().find(|pair| pair.0 == tensor.dtype()).context("unknown dtype")?.1;
            views.push((name, TensorView::new(dtype, tensor.shape().to_vec(), tensor.as_bytes())?));
        }
        let body = safetensors::serialize(views, None)?;
        let version = if self.is_format_1 { 1 } else { VERSION };
        let parts = [&MAGIC[..], &version.to_le_bytes(), &xxh3_64(&body).to_le_bytes(), &body];
        parts.iter().try_for_each(|part| writer.write_all(part))?;
        Ok(writer.flush()?)
    }

    /// Reads what [`write`](Self::write) wrote, in this or any earlier release, to the reader's end.
    pub fn read(mut reader: impl Read) -> Result<Self> {
        let mut head = [0; 24];
        reader.read_exact(&mut head).context("the saved state is cut short")?;
        let (magic, numbers) = head.split_at(MAGIC.len());
        ensure!(magic == MAGIC, "this is not saved Oarlock state");
        let (version, checksum) = numbers.split_at(size_of::<u32>());
        let version = u32::from_le_bytes(version.try_into()?);
        ensure!(
            (1..=VERSION).contains(&version),
            "the state has format version {version}, but this Oarlock reads 1 to {VERSION}"
        );
        let mut body = Vec::new();
        reader.read_to_end(&mut body)?;
        ensure!(xxh3_64(&body).to_le_bytes() == checksum, "the saved state is cut short or damaged");

        let mut snapshot = Self { is_format_1: version == 1, ..Self::default() };
        for (name, view) in SafeTensors::deserialize(&body)?.iter() {
            let Some(&(dtype, _)) = DTYPES.iter().find(|pair| pair.1 == view.dtype()) else {
                bail!("`{name}` has the unknown dtype {}", view.dtype());
            };
            let mut tensor = Tensor::zeros(dtype, view.shape())?;
            tensor.as_bytes_mut().copy_from_slice(view.data());
            snapshot.insert(name, tensor);
        }
        Ok(snapshot)
    }
}
