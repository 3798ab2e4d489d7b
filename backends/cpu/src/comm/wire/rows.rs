//! Values whose number of rows differs between ranks: packing them, and joining them in order.

use anyhow::{Context, Result};
use bytemuck::{cast_slice, pod_read_unaligned};
use oarlock_backend::{Growable, Lod, Value};
use oarlock_ir::{Layout, VarType};
use oarlock_ops::tensor::row_dims;

const WORD: usize = size_of::<usize>();

/// Runs of rows, with their ids or LoD, end to end. The allocations are kept from use to use.
#[derive(Default)]
pub struct Packed(pub Vec<u8>);

impl Packed {
    /// Appends a run of `rows` rows.
    pub fn push(&mut self, rows: usize, ids: &[i64], lod: &Lod, elements: &[u8]) {
        self.0.extend(rows.to_ne_bytes());
        let levels = lod.levels().iter().map(|level| cast_slice(level));
        for field in [cast_slice(ids), elements].into_iter().chain(levels) {
            self.0.extend(field.len().to_ne_bytes());
            self.0.extend(field);
        }
    }

    /// Appends the rows of a value in host memory.
    pub fn push_growable(&mut self, value: &Growable) {
        self.push(value.rows(), value.ids(), value.lod(), value.value_bytes());
    }

    /// Appends the rows of a value. A scalar counts as one row.
    pub fn push_value(&mut self, value: &Value) {
        let (ids, tensor) = value.parts();
        self.push(tensor.shape().first().copied().unwrap_or(1), ids, tensor.lod(), tensor.as_bytes());
    }
}

/// Packed runs as one value.
#[derive(Default)]
pub struct Joined {
    rows: usize,
    ids: Vec<i64>,
    lod: Lod,
    elements: Vec<u8>,
}

impl Joined {
    /// Becomes the concatenation of runs of a value with this layout.
    pub fn unpack(&mut self, mut packed: &[u8], layout: Layout) -> Result<()> {
        let levels = if let Layout::Sequences { levels, .. } = layout { levels } else { 0 };
        self.rows = 0;
        self.ids.clear();
        self.lod.reset(levels);
        self.elements.clear();
        while !packed.is_empty() {
            self.rows += word(&mut packed)?;
            self.ids
                .extend(field(&mut packed)?.chunks_exact(size_of::<i64>()).map(pod_read_unaligned::<i64>));
            self.elements.extend(field(&mut packed)?);
            let level = |_| Ok(field(&mut packed)?.chunks_exact(WORD).map(pod_read_unaligned).collect());
            let lod = Lod::new((0..levels).map(level).collect::<Result<_>>()?)?;
            self.lod.append(&lod, 0..lod.sequences());
        }
        Ok(())
    }

    /// Overwrites a value in host memory, of the runs' type.
    pub fn write_growable(&self, value: &mut Growable) -> Result<()> {
        if value.var_type().is_sparse() { value.resize(self.rows) } else { value.set_lod(&self.lod) }?;
        let (ids, elements) = value.bytes_mut();
        ids.copy_from_slice(&self.ids);
        elements.copy_from_slice(&self.elements);
        Ok(())
    }

    /// Overwrites a value of any type. `like` is the type of the runs' values.
    pub fn write_value(&self, value: &mut Value, like: &VarType) -> Result<()> {
        let (ids, tensor) = retype(value, like)?.parts_mut();
        tensor.resize(Some(self.rows), row_dims(like))?;
        tensor.lod_mut().clone_from(&self.lod);
        tensor.as_bytes_mut().copy_from_slice(&self.elements);
        ids.into_iter().for_each(|ids| ids.clone_from(&self.ids));
        Ok(())
    }
}

/// Gives a value the dtype and kind of `like`, keeping its memory if it has them already.
pub fn retype<'a>(value: &'a mut Value, like: &VarType) -> Result<&'a mut Value> {
    let fits = match value {
        Value::Dense(tensor) => !like.is_sparse() && tensor.dtype() == like.dtype(),
        _ => value.var_type() == *like,
    };
    if !fits {
        *value = Value::empty(like)?;
    }
    Ok(value)
}

fn word(packed: &mut &[u8]) -> Result<usize> {
    packed.split_off(..WORD).map(pod_read_unaligned).context("a rank's rows are cut short")
}

fn field<'a>(packed: &mut &'a [u8]) -> Result<&'a [u8]> {
    let bytes = word(packed)?;
    packed.split_off(..bytes).context("a rank's rows are cut short")
}
