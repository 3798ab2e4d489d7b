//! Most values get a fixed stretch of memory when a step is planned. Sequences and selected rows cannot,
//! so each keeps buffers of its own, which grow with the data and are reused from step to step.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_ir::{Layout, VarType};

use crate::{Buffer, Element, Lod, Memory, Value};

const ID_BYTES: usize = size_of::<i64>();

/// The id of a row that only fills selected rows up to a bound, on a GPU. Its elements are zeros.
pub const PADDING: i64 = i64::MIN;

/// All that the host knows of how large a [`Growable`] is.
#[derive(Debug, Default)]
pub struct Size {
    rows: usize,
    lod: Lod,
}

impl Size {
    /// Becomes the size of `value`.
    pub fn take_from(&mut self, value: &Growable) {
        self.rows = value.rows;
        self.lod.clone_from(&value.lod);
    }

    /// Gives `value` this size.
    pub fn impose_on(&self, value: &mut Growable) -> Result<()> {
        value.lod.clone_from(&self.lod);
        value.resize(self.rows)
    }
}

/// The storage of a value whose number of rows depends on the data: sequences or selected rows.
///
/// Elements and row ids are in the place's memory; the row count and the LoD are on the host.
/// Methods that give slices panic unless that memory is the host's and `T` is the dtype.
///
/// On a GPU, selected rows may include padding: rows of zeros whose id is `i64::MIN`. They count among
/// the [`rows`](Self::rows), and [`download`](Self::download) leaves them out.
#[derive(Debug)]
pub struct Growable {
    ty: VarType,
    rows: usize,
    lod: Lod,
    values: Buffer,
    ids: Buffer,
}

impl Growable {
    /// A value of type `ty` with no rows.
    pub fn new(memory: &Arc<dyn Memory>, ty: &VarType) -> Result<Self> {
        let mut lod = Lod::default();
        if let Layout::Sequences { levels, .. } = ty.layout() {
            lod.reset(levels);
        }
        let (values, ids) = (Buffer::zeroed(memory, 0)?, Buffer::zeroed(memory, 0)?);
        Ok(Self { ty: ty.clone(), rows: 0, lod, values, ids })
    }

    /// The value's type.
    pub fn var_type(&self) -> &VarType {
        &self.ty
    }

    /// The memory that the elements and the row ids are in.
    pub fn memory(&self) -> &Arc<dyn Memory> {
        self.values.memory()
    }

    /// The number of rows now.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The sequence offsets.
    pub fn lod(&self) -> &Lod {
        &self.lod
    }

    /// Sets the number of rows. Those that stay keep their contents; the caller writes new ones.
    pub fn resize(&mut self, rows: usize) -> Result<()> {
        let (row_bytes, id_bytes) = (self.row_bytes(), self.id_bytes());
        for (buffer, unit) in [(&mut self.values, row_bytes), (&mut self.ids, id_bytes)] {
            let needed = rows.checked_mul(unit).with_context(|| format!("{rows} rows are too many"))?;
            if needed > buffer.bytes() {
                buffer.grow(needed, self.rows * unit)?;
            }
        }
        self.rows = rows;
        Ok(())
    }

    /// Takes as many of `lod`'s outer levels as the type has, and the rows that they cover.
    pub fn set_lod(&mut self, lod: &Lod) -> Result<()> {
        self.build_lod(|own| own.append(lod, 0..lod.sequences()))
    }

    /// Has `build` append to an emptied LoD, and takes the rows that it then covers.
    pub fn build_lod(&mut self, build: impl FnOnce(&mut Lod)) -> Result<()> {
        self.lod.reset(self.lod.levels().len());
        build(&mut self.lod);
        self.resize(self.lod.rows())
    }

    /// Takes the row count and LoD of a value of the same type.
    pub fn shape_like(&mut self, other: &Self) -> Result<()> {
        self.lod.clone_from(&other.lod);
        self.resize(other.rows)
    }

    /// The elements.
    pub fn values<T: Element>(&self) -> &[T] {
        self.assert_dtype::<T>();
        bytemuck::cast_slice(self.value_bytes())
    }

    /// The elements' bytes.
    pub fn value_bytes(&self) -> &[u8] {
        &self.values.host_bytes()[..self.rows * self.row_bytes()]
    }

    /// The row ids; none for sequences.
    pub fn ids(&self) -> &[i64] {
        bytemuck::cast_slice(&self.ids.host_bytes()[..self.rows * self.id_bytes()])
    }

    /// The row ids and the elements, to change.
    pub fn parts_mut<T: Element>(&mut self) -> (&mut [i64], &mut [T]) {
        self.assert_dtype::<T>();
        let (ids, bytes) = self.bytes_mut();
        (ids, bytemuck::cast_slice_mut(bytes))
    }

    /// The row ids and the elements' bytes, to change.
    pub fn bytes_mut(&mut self) -> (&mut [i64], &mut [u8]) {
        let (id_bytes, value_bytes) = (self.rows * self.id_bytes(), self.rows * self.row_bytes());
        let ids = bytemuck::cast_slice_mut(&mut self.ids.host_bytes_mut()[..id_bytes]);
        (ids, &mut self.values.host_bytes_mut()[..value_bytes])
    }

    /// Appends the selected rows of another value in host memory.
    pub fn extend_from(&mut self, other: &Self) -> Result<()> {
        ensure!(self.ty == other.ty && self.ty.is_sparse(), "cannot append {} to {}", other.ty, self.ty);
        let (start, row_bytes) = (self.rows, self.row_bytes());
        self.resize(start + other.rows)?;
        let (ids, values) = self.bytes_mut();
        ids[start..].copy_from_slice(other.ids());
        values[start * row_bytes..].copy_from_slice(other.value_bytes());
        Ok(())
    }

    /// Where the elements are, in the place's address space. Resizing may move them.
    pub fn values_address(&self) -> *mut u8 {
        self.values.address()
    }

    /// Where the row ids are, in the place's address space. Resizing may move them.
    pub fn ids_address(&self) -> *mut u8 {
        self.ids.address()
    }

    /// Becomes a copy of a value of the same type in the same memory.
    pub fn copy_from(&mut self, other: &Self) -> Result<()> {
        self.shape_like(other)?;
        self.values.copy_from(&other.values, other.rows * other.row_bytes())?;
        self.ids.copy_from(&other.ids, other.rows * other.id_bytes())
    }

    /// Has `fill` write every row's elements.
    pub fn upload_values(&mut self, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        self.values.upload(self.rows * self.row_bytes(), fill)
    }

    /// Becomes a copy of a host value of the same type.
    pub fn upload(&mut self, value: &Value) -> Result<()> {
        value.validate()?;
        let (ids, tensor) = value.parts();
        self.lod.clone_from(tensor.lod());
        self.resize(tensor.shape()[0])?;
        self.upload_values(&mut |bytes| bytes.copy_from_slice(tensor.as_bytes()))?;
        self.ids.upload(size_of_val(ids), &mut |bytes| bytes.copy_from_slice(bytemuck::cast_slice(ids)))
    }

    /// Overwrites a host value of the same type.
    pub fn download(&self, value: &mut Value) -> Result<()> {
        let (ids, tensor) = value.parts_mut();
        tensor.resize(Some(self.rows), self.ty.dims())?;
        tensor.lod_mut().clone_from(&self.lod);
        self.values.download(tensor.as_bytes_mut())?;
        let Some(ids) = ids else { return Ok(()) };
        ids.resize(self.rows, 0);
        self.ids.download(bytemuck::cast_slice_mut(ids))?;
        if self.is_host() || !ids.contains(&PADDING) {
            return Ok(());
        }
        let (bytes, row_bytes) = (tensor.as_bytes_mut(), self.row_bytes());
        for (to, (from, _)) in ids.iter().enumerate().filter(|(_, id)| **id != PADDING).enumerate() {
            bytes.copy_within(from * row_bytes..(from + 1) * row_bytes, to * row_bytes);
        }
        ids.retain(|&id| id != PADDING);
        tensor.resize(Some(ids.len()), self.ty.dims())
    }

    /// Whether the elements are in host memory, and so can be had as slices.
    pub fn is_host(&self) -> bool {
        self.values.memory().is_host()
    }

    fn row_bytes(&self) -> usize {
        self.ty.width() * self.ty.dtype().size()
    }

    fn id_bytes(&self) -> usize {
        if self.ty.is_sparse() { ID_BYTES } else { 0 }
    }

    fn assert_dtype<T: Element>(&self) {
        assert!(self.ty.dtype() == T::DTYPE, "the value is {}, not {}", self.ty, T::DTYPE);
    }
}
