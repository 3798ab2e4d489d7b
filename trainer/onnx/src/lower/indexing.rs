//! Ops that pick parts of a value, or join values.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use oarlock_engine::Ops;

use super::call::Call;
use super::elementwise::check_same_dtype;
use super::known::{Known, strides};
use super::lowering::{Batch, Lowering};
use super::number::Number;
use super::value::{Frame, MIXES_ROWS, Rows, Value, among};

/// Evenly spaced entries of an axis, all of which exist.
struct Run {
    start: usize,
    count: usize,
    step: i64,
}

impl Lowering<'_> {
    pub fn slice(&mut self, x: &Value, axis: usize, entries: Range<usize>) -> Result<Value> {
        self.take(x, axis, Run { start: entries.start, count: entries.len(), step: 1 })
    }

    /// Cuts an axis into parts of these sizes.
    pub fn cut(&mut self, x: &Value, axis: usize, sizes: &[usize]) -> Result<Vec<Value>> {
        let (size, mut end) = (x.shape()[axis], 0);
        let total = sizes.iter().try_fold(0, |total: usize, &size| total.checked_add(size));
        ensure!(total == Some(size), "its sizes do not add up to {size}");
        let part = |size: &usize| {
            end += size;
            self.slice(x, axis, end - size..end)
        };
        sizes.iter().map(part).collect()
    }

    fn take(&mut self, x: &Value, axis: usize, Run { start, count, step }: Run) -> Result<Value> {
        let mut shape = x.shape().to_vec();
        if std::mem::replace(&mut shape[axis], count) == count && step == 1 {
            return Ok(x.clone());
        }
        if let Value::Known(known) = x
            && self.folds(&shape)?
        {
            let mut strides = strides(&known.shape);
            let start = start * strides[axis] as usize;
            strides[axis] *= step as isize;
            return Ok(Value::Known(known.strided(&shape, &strides, start)));
        }
        let frame = Frame::of(&[x])?;
        let end = Some(start as i64 + count as i64 * step).filter(|&end| end >= 0).unwrap_or(i64::MIN);
        let var = self.framed(x, frame)?;
        let result = self.program.slice(var, frame.axis(axis), start as i64, end, step)?;
        self.live(result, &shape, x.rows())
    }

    pub fn concat(&mut self, parts: &[&Value], axis: i64) -> Result<Value> {
        let first = parts[0];
        let axis = parts.iter().try_fold(0, |_, part| part.axis_in_row(axis))?;
        let others = |part: &Value| [&part.dims()[..axis], &part.dims()[axis + 1..]].concat();
        for part in parts {
            check_same_dtype(first, part)?;
            let fits = part.rank() == first.rank() && others(part) == others(first);
            ensure!(fits, "it joins the shapes {:?} and {:?}", first.dims(), part.dims());
        }
        let mut shape = first.shape().to_vec();
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        if let Ok(known) = parts.iter().map(|part| part.known()).collect::<Result<Vec<_>>>()
            && self.folds(&shape)?
        {
            let blocks: usize = shape[..axis].iter().product();
            self.count_folded(blocks * known.len())?;
            let values =
                (0..blocks).flat_map(|block| known.iter().flat_map(move |part| part.block(axis, block)));
            return Ok(Value::Known(Known::vector(first.dtype(), values.copied()).shaped(&shape)));
        }
        let frame = Frame::of(parts)?;
        let vars = parts.iter().map(|part| {
            let var = self.framed(part, frame)?;
            if part.rows() == frame.rows { Ok(var) } else { self.for_each_row(var) }
        });
        let vars = vars.collect::<Result<Vec<_>>>()?;
        let result = self.program.concat(&vars, frame.axis(axis))?;
        self.live(result, &shape, frame.rows)
    }

    pub fn gather(&mut self, x: &Value, indices: &Value, axis: i64) -> Result<Value> {
        let axis = x.axis(axis)?;
        self.check_own_rows(x, indices, axis..axis + 1)?;
        let shape = [&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat();
        if indices.rows() != Rows::None {
            if x.has_rows() || axis > 0 {
                return self.gather_by_rows(x, indices, axis);
            }
            let (table, picks) = (self.var(x, x.shape())?, self.framed(indices, Frame::of(&[indices])?)?);
            let result = self.program.gather(table, picks, 0)?;
            return self.live(result, &shape, indices.rows());
        }
        if let Value::Known(known) = indices {
            self.count_folded(known.values.len())?;
            let size = x.shape()[axis];
            let picks = known.read(|index| among(size, index.int()?, "index"))?;
            if let Some(&start) = picks.first().filter(|_| picks.is_sorted_by(|a, b| a + 1 == *b)) {
                let run = self.slice(x, axis, start..start + picks.len())?;
                return self.regroup(&run, axis..axis + 1, &indices.dims());
            }
            if let Value::Known(table) = x
                && self.folds(&shape)?
            {
                let blocks = 0..shape[..axis].iter().product();
                let entries =
                    blocks.flat_map(|block: usize| picks.iter().map(move |pick| block * size + pick));
                let values = entries.flat_map(|entry| table.block(axis + 1, entry)).copied();
                return Ok(Value::Known(Known::vector(table.dtype, values).shaped(&shape)));
            }
        }
        let frame = Frame::of(&[x])?;
        let (table, picks) = (self.framed(x, frame)?, self.var(indices, indices.shape())?);
        let result = self.program.gather(table, picks, frame.axis(axis))?;
        self.live(
            result,
            &shape,
            x.rows().moved(|batch| if batch < axis { batch } else { batch + indices.rank() - 1 }),
        )
    }
}

pub fn slice(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (mut x, starts, ends) = (call.input(0)?.clone(), call.numbers(1)?, call.numbers(2)?);
    ensure!(starts.len() <= x.rank(), "it slices more axes than there are");
    let axes = call.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!([ends.len(), axes.len(), steps.len()] == [starts.len(); 3], "its lists differ in length");
    for (((&start, &end), axis), step) in starts.iter().zip(ends).zip(axes).zip(steps) {
        let axis = x.axis(axis)?;
        let size = x.shape()[axis] as i64;
        if x.rows().axis() == Some(axis) {
            let reaches_end = match (end, to.batch) {
                (Number::Rows(end), _) => end >= size,
                (_, Batch::Spelled(batch)) => end.int()? >= size.saturating_mul(batch as i64),
                _ => end.int()? >= i32::MAX.into(),
            };
            ensure!(start == Number::Int(0) && step == 1 && reaches_end, MIXES_ROWS);
            continue;
        }
        let [start, end] = [start.int()?, end.int()?].map(|at| if at < 0 { at + size } else { at });
        let (start, span) = match step {
            0 => bail!("its step is 0"),
            1.. => (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size)),
            _ => (start.max(0).min(size - 1), start.max(0).min(size - 1) - end.max(-1).min(size - 1)),
        };
        x = match (span.max(0) as u64).div_ceil(step.unsigned_abs()) as usize {
            0 => to.slice(&x, axis, 0..0),
            1 => to.slice(&x, axis, start as usize..start as usize + 1),
            count => to.take(&x, axis, Run { start: start as usize, count, step }),
        }?;
    }
    Ok(x)
}

pub fn split(to: &mut Lowering, call: &Call) -> Result<Vec<Value>> {
    let (x, parts) = (call.input(0)?, call.node.output.len());
    let axis = x.axis_in_row(call.int("axis").unwrap_or(0))?;
    let size = x.shape()[axis];
    let each = size.div_ceil(parts);
    let counts: Vec<_> = match call.list("split", 1)? {
        Some(counts) => counts.into_iter().map(|count| count as usize).collect(),
        None => (0..parts).map(|part| size.saturating_sub(part * each).min(each)).collect(),
    };
    ensure!(counts.len() == parts, "it has {} sizes for {parts} parts", counts.len());
    to.cut(x, axis, &counts)
}
