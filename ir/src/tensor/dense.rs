//! The dense tensor: a shape, its elements, and perhaps a grouping of its rows into sequences.

use anyhow::{Context, Result, ensure};

use smallvec::SmallVec;

use super::element::{Data, Element};
use super::lod::Lod;
use crate::{DType, Layout, VarType};

/// A dense, row-major tensor in host memory, which may carry a [`Lod`].
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    shape: SmallVec<[usize; 4]>,
    data: Data,
    lod: Lod,
}

fn element_count(shape: &[usize]) -> Result<usize> {
    let count = shape.iter().try_fold(1, |count: usize, &dim| count.checked_mul(dim));
    count.with_context(|| format!("a tensor of shape {shape:?} is too large"))
}

impl Tensor {
    /// Takes over `values`, which must fill `shape`.
    pub fn new<T: Element>(shape: impl AsRef<[usize]>, values: Vec<T>) -> Result<Self> {
        let shape = shape.as_ref();
        let (expected, found) = (element_count(shape)?, values.len());
        ensure!(
            expected == found,
            "a tensor of shape {shape:?} takes {expected} values, but {found} were given"
        );
        Ok(Self { shape: shape.into(), data: T::wrap(values), lod: Lod::default() })
    }

    /// A tensor of one dimension.
    pub fn vector<T: Element>(values: Vec<T>) -> Self {
        Self { shape: [values.len()][..].into(), data: T::wrap(values), lod: Lod::default() }
    }

    /// A tensor of no dimensions.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { shape: SmallVec::new(), data: T::wrap(vec![value]), lod: Lod::default() }
    }

    /// One boolean, as conditions take.
    pub fn flag(value: bool) -> Self {
        Self::scalar(u8::from(value))
    }

    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let mut tensor = Self { shape: SmallVec::new(), data: Data::empty(dtype), lod: Lod::default() };
        tensor.resize(None, shape.as_ref())?;
        Ok(tensor)
    }

    /// Groups the rows into sequences, which must cover them exactly.
    pub fn with_lod(mut self, lod: Lod) -> Result<Self> {
        self.lod = lod;
        self.validate().map(|()| self)
    }

    /// Refuses a tensor whose LoD does not cover its rows, as [`resize`](Self::resize) or
    /// [`lod_mut`](Self::lod_mut) may leave it.
    pub fn validate(&self) -> Result<()> {
        let Self { shape, lod, .. } = self;
        let fits = lod.levels().is_empty() || shape.first() == Some(&lod.rows());
        ensure!(fits, "the LoD covers {} rows, but the tensor's shape is {shape:?}", lod.rows());
        Ok(())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.data.dtype()
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The sequence offsets; of no levels for a plain tensor.
    pub fn lod(&self) -> &Lod {
        &self.lod
    }

    /// The type of a variable that holds this tensor.
    pub fn var_type(&self) -> VarType {
        match self.lod.levels().len() {
            0 => VarType::fixed(self.dtype(), self.shape()),
            levels => {
                let layout = Layout::Sequences { levels, count: Some(self.lod.sequences()) };
                VarType::new(self.dtype(), layout, &self.shape[1..])
            }
        }
    }

    /// The elements, which must be of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.check_dtype(T::DTYPE)?;
        Ok(bytemuck::cast_slice(self.data.bytes()))
    }

    /// The elements, which must be of type `T`, to change.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.check_dtype(T::DTYPE)?;
        Ok(bytemuck::cast_slice_mut(self.data.bytes_mut()))
    }

    /// The elements' bytes, in the machine's byte order.
    pub fn as_bytes(&self) -> &[u8] {
        self.data.bytes()
    }

    /// The elements' bytes, to change.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        self.data.bytes_mut()
    }

    /// Makes the shape `rows` followed by `dims`, keeping the allocation and the leading values.
    /// If the tensor has a LoD, the caller must then make it cover the new rows.
    pub fn resize(&mut self, rows: Option<usize>, dims: &[usize]) -> Result<()> {
        if self.shape.is_empty() || !self.shape.iter().eq(rows.iter().chain(dims)) {
            let shape: SmallVec<[usize; 4]> = rows.iter().chain(dims).copied().collect();
            let resized = self.data.resize(element_count(&shape)?);
            resized.with_context(|| format!("no memory for a tensor of shape {shape:?}"))?;
            self.shape = shape;
        }
        Ok(())
    }

    /// The sequence offsets, to change. The caller keeps them in agreement with the number of rows.
    pub fn lod_mut(&mut self) -> &mut Lod {
        &mut self.lod
    }

    fn check_dtype(&self, wanted: DType) -> Result<()> {
        ensure!(self.dtype() == wanted, "the tensor holds {}, not {wanted}", self.dtype());
        Ok(())
    }
}
