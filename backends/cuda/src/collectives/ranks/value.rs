//! The values that an [`NcclContext`](super::NcclContext) exchanges. They lie in a GPU's memory, and the
//! host keeps their type and size.

use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_backend::{Buffer, Memory, SelectedRows, Tensor, Value};
use oarlock_ir::{DType, Layout};

use crate::collectives::exchange::Shape;
use crate::ops::ID_BYTES;

/// What two values must share to be joined.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RowType {
    pub dtype: DType,
    pub dims: Vec<usize>,
    pub levels: usize,
    /// That of selected rows.
    pub height: Option<usize>,
}

impl RowType {
    pub fn value_bytes(&self) -> usize {
        self.dims.iter().product::<usize>() * self.dtype.size()
    }

    pub fn id_bytes(&self) -> usize {
        self.height.map_or(0, |_| ID_BYTES)
    }
}

/// A dense tensor or selected rows in a GPU's memory, from [`NcclContext::upload`](super::NcclContext::upload).
pub struct DeviceValue {
    pub(super) row: RowType,
    /// A scalar has one row.
    pub(super) shape: Shape,
    pub(super) is_scalar: bool,
    pub(super) values: Buffer,
    pub(super) ids: Buffer,
}

impl DeviceValue {
    pub(super) fn zeros(memory: &Arc<dyn Memory>, row: RowType, shape: Shape) -> Result<Self> {
        let buffer =
            |unit: usize| Buffer::zeroed(memory, unit.checked_mul(shape.rows).context("too many rows")?);
        Ok(Self {
            values: buffer(row.value_bytes())?,
            ids: buffer(row.id_bytes())?,
            row,
            shape,
            is_scalar: false,
        })
    }

    pub(super) fn upload(memory: &Arc<dyn Memory>, value: &Value) -> Result<Self> {
        let (ids, tensor) = value.parts();
        let (&rows, dims) = tensor.shape().split_first().unwrap_or((&1, &[]));
        let height =
            if let Layout::SelectedRows { height } = value.var_type().layout() { Some(height) } else { None };
        let row = RowType {
            dtype: tensor.dtype(),
            dims: dims.to_vec(),
            levels: tensor.lod().levels().len(),
            height,
        };
        let mut own = Self::zeros(memory, row, Shape { rows, lod: tensor.lod().clone() })?;
        own.is_scalar = tensor.shape().is_empty();
        for (buffer, bytes) in
            [(&mut own.values, tensor.as_bytes()), (&mut own.ids, bytemuck::cast_slice(ids))]
        {
            buffer.upload(bytes.len(), &mut |room| room.copy_from_slice(bytes))?;
        }
        Ok(own)
    }

    /// A copy in host memory, made after the compute stream's work so far.
    pub fn download(&self) -> Result<Value> {
        let rows = (!self.is_scalar).then_some(self.shape.rows);
        let mut tensor = Tensor::zeros(self.row.dtype, [rows.as_slice(), &self.row.dims].concat())?;
        self.values.download(tensor.as_bytes_mut())?;
        let Some(height) = self.row.height else {
            return Ok(tensor.with_lod(self.shape.lod.clone())?.into());
        };
        let mut ids = vec![0; self.shape.rows];
        self.ids.download(bytemuck::cast_slice_mut(&mut ids))?;
        Ok(SelectedRows::new(height, ids, tensor)?.into())
    }

    /// Where the elements are on the GPU. A collective that changes the value's size moves them.
    pub fn address(&self) -> u64 {
        self.values.address() as u64
    }

    /// The type with its number of rows and LoD, for calls in which those must agree.
    pub(super) fn describe_exactly(&self) -> String {
        let lod = self.shape.lod.levels();
        let lod = if lod.is_empty() { String::new() } else { format!(" with LoD {lod:?}") };
        format!("{} {}{lod}", self.shape.rows, self.row)
    }
}

impl std::fmt::Display for RowType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rows of {}{:?}", self.dtype, self.dims)?;
        match (self.height, self.levels) {
            (Some(height), _) => write!(f, " selected from {height}"),
            (None, 0) => Ok(()),
            (None, levels) => write!(f, " in {levels} levels of sequences"),
        }
    }
}

impl std::fmt::Debug for DeviceValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DeviceValue({})", self.describe_exactly())
    }
}
