//! Ops that combine the entries along some axes.

use anyhow::{Result, ensure};
use oarlock_engine::{BatchOps, DType, Ops};

use super::call::Call;
use super::lowering::{Batch, Lowering};
use super::number::Binary;
use super::value::{Dim, Frame, MIXES_ROWS, Rows, Value};

impl Lowering<'_> {
    /// Combines the entries along `axes` by `op`. The axes stay, with one entry each.
    pub fn reduce(&mut self, op: Binary, x: &Value, axes: &[usize]) -> Result<Value> {
        if op == Binary::Add && x.dtype() == DType::F32 && matches!(x, Value::Live(_)) {
            return self.sum(x, axes, false);
        }
        let batch = x.rows().axis().filter(|batch| axes.contains(batch));
        if let (Binary::Add, DType::I32 | DType::I64, Some(batch)) = (op, x.dtype(), batch) {
            // The engine sums only floats over places. They count exactly up to 2^24, as of unmasked tokens.
            let others: Vec<usize> = axes.iter().copied().filter(|&axis| axis != batch).collect();
            let each = self.reduce(op, x, &others)?;
            let each = self.cast(&each, DType::F32)?;
            let total = self.sum(&each, &[batch], false)?;
            return self.cast(&total, x.dtype());
        }
        axes.iter().try_fold(x.clone(), |x, &axis| self.combine_halves(op, x, axis))
    }

    /// A sum or mean by the engine, which can take it over the whole batch too.
    pub fn sum(&mut self, x: &Value, axes: &[usize], is_mean: bool) -> Result<Value> {
        if axes.is_empty() {
            return Ok(x.clone());
        }
        let frame = Frame::of(&[x])?;
        let over_batch = x.rows().axis().is_some_and(|batch| axes.contains(&batch));
        ensure!(!over_batch || self.batch == Batch::Dynamic, MIXES_ROWS);
        let within = axes.iter().filter(|&&axis| frame.dropped != Some(axis)).map(|&axis| frame.axis(axis));
        let engine_axes: Vec<_> = over_batch.then_some(0).into_iter().chain(within).collect();
        let var = self.framed(x, frame)?;
        let result = match is_mean {
            // Merged steps count the rows beforehand, and this count takes no forward pass.
            true if over_batch && self.reading.has_own_loss => {
                let each = axes.iter().map(|&axis| x.shape()[axis]).product::<usize>() as f32;
                let count = self.program.count_rows().and_then(|rows| self.program.scale(rows, each))?;
                let sums = self.program.reduce_sum(var, &engine_axes, true)?;
                self.program.div(sums, count)?
            }
            true => self.program.reduce_mean(var, &engine_axes, true)?,
            false => self.program.reduce_sum(var, &engine_axes, true)?,
        };
        let mut shape = x.shape().to_vec();
        axes.iter().for_each(|&axis| shape[axis] = 1);
        self.live(result, &shape, if over_batch { Rows::None } else { x.rows() })
    }

    /// Combines one half of the axis with the other, until one entry is left.
    fn combine_halves(&mut self, op: Binary, mut x: Value, axis: usize) -> Result<Value> {
        x.axis_in_row(axis as i64)?;
        let is_flags = x.dtype() == DType::Bool;
        let (op, neutral) = match op {
            Binary::Max if is_flags => (Binary::Or, 0.0),
            Binary::Min if is_flags => (Binary::And, 1.0),
            Binary::Max => (op, f64::NEG_INFINITY),
            Binary::Min => (op, f64::INFINITY),
            _ => (op, f64::from(op == Binary::Mul)),
        };
        if x.shape()[axis] == 0 {
            let mut dims = x.dims();
            dims[axis] = Dim::ONE;
            return self.expand(&Value::scalar(x.dtype(), neutral)?, &dims);
        }
        while let size @ 2.. = x.shape()[axis] {
            let half = size / 2;
            let (low, high) = (self.slice(&x, axis, 0..half)?, self.slice(&x, axis, half..2 * half)?);
            let combined = self.binary(op, &low, &high)?;
            x = match size % 2 {
                0 => combined,
                _ => {
                    let last = self.slice(&x, axis, size - 1..size)?;
                    self.concat(&[&combined, &last], axis as i64)?
                }
            };
        }
        Ok(x)
    }
}

/// Reads the axes, and drops them afterwards if the node says so.
pub fn with_axes(
    to: &mut Lowering,
    call: &Call,
    reduce: impl FnOnce(&mut Lowering, &Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let x = call.input(0)?;
    let mut axes = x.axes(&call.list("axes", 1)?.unwrap_or_default())?;
    if axes.is_empty() && !call.flag("noop_with_empty_axes", false) {
        axes.extend(0..x.rank());
    }
    axes.sort_unstable();
    axes.dedup();
    let result = reduce(to, x, &axes)?;
    if call.flag("keepdims", true) { Ok(result) } else { to.without_axes(&result, &axes) }
}

pub fn reduce(to: &mut Lowering, call: &Call, op: Binary) -> Result<Value> {
    with_axes(to, call, |to, x, axes| to.reduce(op, x, axes))
}

pub fn mean(to: &mut Lowering, call: &Call) -> Result<Value> {
    with_axes(to, call, |to, x, axes| to.sum(x, axes, true))
}

pub fn norm(to: &mut Lowering, call: &Call) -> Result<Value> {
    with_axes(to, call, |to, x, axes| {
        let squares = to.binary(Binary::Mul, x, x)?;
        let sum = to.sum(&squares, axes, false)?;
        // At 0 the root has no gradient, and PyTorch's norm takes 0.
        let sum = to.clip(&sum, f32::MIN_POSITIVE, f32::INFINITY)?;
        to.sqrt(&sum)
    })
}
