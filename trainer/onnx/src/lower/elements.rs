//! Gathers and scatters that have an index for each element.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::{DType, IndexOps, Scatter};

use super::call::Call;
use super::known::Known;
use super::lowering::Lowering;
use super::number::{Binary, USES_BATCH_SIZE};
use super::value::{Dim, Frame, MIXES_ROWS, Rows, Value, among};

/// The engine's number for an axis of a variable that has all the dimensions of a row's part.
pub fn engine_axis(rows: Rows, axis: usize) -> isize {
    (axis + usize::from(rows != Rows::None)) as isize
}

impl Lowering<'_> {
    /// Refuses a constant index that is out of range now, rather than when the model runs.
    pub fn check_indices(&mut self, indices: &Value, len: usize) -> Result<()> {
        let Value::Known(known) = indices else { return Ok(()) };
        self.count_folded(known.values.len())?;
        known.values.iter().try_for_each(|index| among(len, index.int()?, "index").map(drop))
    }

    /// For each index, the element of `x` that has it on `axis`, and the index's own position elsewhere.
    pub fn gather_elements(&mut self, x: &Value, indices: &Value, axis: i64) -> Result<Value> {
        let axis = x.axis_in_row(axis)?;
        let mut x = x.clone();
        for other in shorter_axes(&x, indices, axis)? {
            x = self.slice(&x, other, 0..indices.shape()[other])?;
        }
        self.check_indices(indices, x.shape()[axis])?;
        let rows = Frame::of(&[&x, indices])?.rows;
        let (whole, picks) = (self.var(&x, x.shape())?, self.var(indices, indices.shape())?);
        let result = self.program.gather_elements(whole, picks, engine_axis(rows, axis))?;
        self.live(result, indices.shape(), rows)
    }

    /// `x`, with `updates` written where [`gather_elements`](Self::gather_elements) would read them.
    pub fn scatter_elements(
        &mut self,
        [x, indices, updates]: [&Value; 3],
        axis: i64,
        rule: Scatter,
    ) -> Result<Value> {
        let axis = x.axis_in_row(axis)?;
        indices.axis_in_row(axis as i64)?;
        if let Some(&other) = shorter_axes(x, indices, axis)?.first() {
            let reached = indices.shape()[other];
            let parts = self.cut(x, other, &[reached, x.shape()[other] - reached])?;
            let changed = self.scatter_elements([&parts[0], indices, updates], axis as i64, rule)?;
            return self.concat(&[&changed, &parts[1]], other as i64);
        }
        // PyTorch takes as many of the updates as it has indices for.
        let mut updates = updates.clone();
        for other in shorter_axes(&updates, indices, usize::MAX)? {
            updates = self.slice(&updates, other, 0..indices.shape()[other])?;
        }
        self.check_indices(indices, x.shape()[axis])?;
        // `dynamo=False` edits shapes in this way, and they must stay known.
        if let (Value::Known(list), Ok(indices), Ok(updates)) = (x, indices.known(), updates.known())
            && (x.rank(), rule, x.dtype()) == (1, Scatter::Replace, updates.dtype)
            && self.folds(x.shape())?
        {
            let mut values = list.values.to_vec();
            for (index, &update) in indices.values.iter().zip(&*updates.values) {
                values[among(list.values.len(), index.int()?, "index")?] = update;
            }
            return Ok(Value::Known(Known::vector(list.dtype, values)));
        }
        let rows = Frame::of(&[x, indices, &updates])?.rows;
        let [whole, picks, part] = [x, indices, &updates].map(|value| self.var(value, value.shape()));
        let result = self.program.scatter_elements(whole?, picks?, part?, engine_axis(rows, axis), rule)?;
        self.live(result, x.shape(), rows)
    }
}

/// The axes other than `chosen` on which the indices reach only the first entries of `x`.
fn shorter_axes(x: &Value, indices: &Value, chosen: usize) -> Result<Vec<usize>> {
    let misfit = || format!("indices of the shape {:?} do not fit {:?}", indices.dims(), x.dims());
    ensure!(indices.rank() == x.rank(), misfit());
    let mut shorter = Vec::new();
    for (axis, (own, reached)) in x.dims().into_iter().zip(indices.dims()).enumerate() {
        if axis != chosen && own != reached {
            ensure!(!own.per_row && !reached.per_row, MIXES_ROWS);
            ensure!(reached.size < own.size, misfit());
            shorter.push(axis);
        }
    }
    Ok(shorter)
}

/// The result of a scatter node, of which `write` makes one with a plain rule from a value and its updates.
pub fn with_reduction(
    to: &mut Lowering,
    call: &Call,
    write: impl Fn(&mut Lowering, [&Value; 2], Scatter) -> Result<Value>,
) -> Result<Value> {
    let operands = [call.input(0)?, call.input(2)?];
    let rule = match call.text("reduction") {
        b"" | b"none" => Scatter::Replace,
        b"add" | b"mean" => Scatter::Add,
        b"mul" => Scatter::Mul,
        b"min" => Scatter::Min,
        b"max" => Scatter::Max,
        other => bail!("the reduction {:?} is not supported", String::from_utf8_lossy(other)),
    };
    let mut result = write(to, operands, rule)?;
    if call.text("reduction") != b"mean" {
        return Ok(result);
    }
    // The element that was there counts too, and whole numbers round down.
    let [own, added] = operands.map(|like| to.expand(&Value::scalar(like.dtype(), 1.0)?, &like.dims()));
    let counts = write(to, [&own?, &added?], rule)?;
    if !result.dtype().is_float() {
        let rest = to.binary(Binary::Modulo, &result, &counts)?;
        result = to.binary(Binary::Sub, &result, &rest)?;
    }
    to.binary(Binary::Div, &result, &counts)
}

pub fn gather(to: &mut Lowering, call: &Call) -> Result<Value> {
    to.gather_elements(call.input(0)?, call.input(1)?, call.int("axis").unwrap_or(0))
}

pub fn scatter(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (indices, axis) = (call.input(1)?, call.int("axis").unwrap_or(0));
    with_reduction(to, call, |to, [x, updates], rule| to.scatter_elements([x, indices, updates], axis, rule))
}

/// As ONNX defines it: an index that is out of range turns nothing on.
pub fn one_hot(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (indices, values) = (to.cast(call.input(0)?, DType::I64)?, call.input(2)?);
    let depth = Dim::of(call.number(1)?.context("it has no depth")?.cast(DType::I64)?)?;
    ensure!(!depth.per_row, USES_BATCH_SIZE);
    ensure!(to.folds(&[depth.size])?, "{} classes are too many", depth.size);
    ensure!(values.dims() == [Dim::fixed(2)], "its values have the shape {:?}", values.dims());
    let axis = among(indices.rank() + 1, call.int("axis").unwrap_or(-1), "axis")?;
    let shape = [vec![depth.size], vec![1; indices.rank() - axis]].concat();
    let classes = Value::Known(Known::ints(0..depth.size as i64).shaped(&shape));
    let is_negative = to.with_number(Binary::Less, &indices, 0)?;
    let from_end = to.with_number(Binary::Add, &indices, depth.size as f64)?;
    let indices = to.select(&is_negative, &from_end, &indices)?;
    let indices = to.regroup(&indices, axis..axis, &[Dim::ONE])?;
    let is_on = to.binary(Binary::Equal, &indices, &classes)?;
    let values = to.cut(values, 0, &[1, 1])?;
    to.select(&is_on, &values[1], &values[0])
}
