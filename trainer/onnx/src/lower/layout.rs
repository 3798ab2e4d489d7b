//! Ops that change a value's shape, or the order of its axes.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::Ops;

use super::call::Call;
use super::elementwise::broadcast;
use super::known::strides;
use super::lowering::{Batch, Lowering};
use super::number::Number;
use super::value::{Dim, Frame, MIXES_ROWS, Rows, Value, View, among, sizes};
use crate::limits;

impl Lowering<'_> {
    /// Gives `x` other dimensions. That takes no op, since a row's elements keep their order.
    pub fn reshape(&mut self, x: &Value, dims: &[Dim]) -> Result<Value> {
        ensure!(
            Dim::product(dims)? == Dim::product(&x.dims())?,
            "the shape {:?} cannot become {dims:?}",
            x.dims()
        );
        let shape = sizes(dims);
        if let Value::Known(known) = x {
            return Ok(Value::Known(known.clone().shaped(&shape)));
        }
        let rows = match dims.iter().position(|dim| dim.per_row) {
            None => x.rows(),
            Some(axis) => {
                let (before, passed) = (entries_before_rows(x), shape[..axis].iter().product());
                let outer = before.checked_div(passed).filter(|outer| outer * passed == before);
                let outer = outer.filter(|&outer| outer > 0 && shape[axis].is_multiple_of(outer));
                Rows::On { axis, outer: outer.context(MIXES_ROWS)? }
            }
        };
        let var = self.any_var(x)?;
        self.live(var, &shape, rows)
    }

    /// Puts `dims` in the place of some neighbouring axes.
    pub fn regroup(&mut self, x: &Value, axes: std::ops::Range<usize>, dims: &[Dim]) -> Result<Value> {
        let all = x.dims();
        self.reshape(x, &[&all[..axes.start], dims, &all[axes.end..]].concat())
    }

    /// Drops axes that have one entry each.
    pub fn without_axes(&mut self, x: &Value, axes: &[usize]) -> Result<Value> {
        let kept = x.dims().into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape(x, &kept.map(|(_, dim)| dim).collect::<Vec<_>>())
    }

    pub fn transpose(&mut self, x: &Value, order: &[usize]) -> Result<Value> {
        let rank = x.rank();
        ensure!(
            order.len() == rank && (0..rank).all(|axis| order.contains(&axis)),
            "{order:?} is not an order of {rank} axes"
        );
        let shape: Vec<_> = order.iter().map(|&axis| x.shape()[axis]).collect();
        if let Value::Known(known) = x
            && self.folds(&shape)?
        {
            let strides = strides(&known.shape);
            let strides: Vec<_> = order.iter().map(|&axis| strides[axis]).collect();
            return Ok(Value::Known(known.strided(&shape, &strides, 0)));
        }
        let rows = x.rows().moved(|batch| order.iter().take_while(|&&axis| axis != batch).count());
        let moved: Vec<_> = order.iter().copied().filter(|&axis| x.shape()[axis] != 1).collect();
        if moved.is_sorted() {
            let var = self.any_var(x)?;
            return self.live(var, &shape, rows);
        }
        if let Value::Live(view) = x
            && order[..rank - 2].iter().copied().eq(0..rank - 2)
        {
            return Ok(Value::Live(View { shape, rows, swapped: !view.swapped, ..view.clone() }));
        }
        let dims: Vec<_> = x.shape().iter().copied().filter(|&size| size != 1).collect();
        let first = usize::from(rows != Rows::None);
        let position = |&axis: &usize| first + moved.iter().filter(|&&other| other < axis).count();
        let order: Vec<_> = (0..first).chain(moved.iter().map(position)).collect();
        let var = self.var(x, &dims)?;
        let result = self.program.transpose(var, &order)?;
        self.live(result, &shape, rows)
    }

    pub fn swap_last_axes(&mut self, x: &Value) -> Result<Value> {
        let mut order: Vec<_> = (0..x.rank()).collect();
        order.swap(x.axis(-2)?, x.axis(-1)?);
        self.transpose(x, &order)
    }

    /// Broadcasts `x` against a tensor of these dimensions.
    pub fn expand(&mut self, x: &Value, dims: &[Dim]) -> Result<Value> {
        let misfit = || format!("the shape {:?} does not broadcast to {dims:?}", x.dims());
        let shape = broadcast(&[x.shape(), &sizes(dims)]).with_context(misfit)?;
        let pad = |dims: &[Dim]| [&vec![Dim::ONE; shape.len() - dims.len()], dims].concat();
        let pairs = pad(&x.dims()).into_iter().zip(pad(dims));
        let joint = pairs.map(|(own, wanted)| match (own, wanted) {
            (Dim::ONE, dim) | (dim, Dim::ONE) => Some(dim),
            _ => (own == wanted).then_some(own),
        });
        let joint = joint.collect::<Option<Vec<_>>>().with_context(misfit)?;
        let per_row = Dim::product(&joint)?.per_row;
        if let Value::Known(known) = x
            && !per_row
            && self.folds(&shape)?
        {
            return Ok(Value::Known(known.broadcast(&shape)));
        }
        let rows = match (x.rows(), joint.iter().position(|dim| dim.per_row)) {
            (Rows::None, Some(axis)) => Rows::On { axis, outer: 1 },
            (rows, _) => rows.moved(|axis| axis + shape.len() - x.rank()),
        };
        let frame = Frame { rank: shape.len(), rows, dropped: rows.axis().filter(|&axis| shape[axis] == 1) };
        let mut var = self.framed(x, frame)?;
        if frame.padded(x.shape()) != shape {
            var = self.program.expand(var, &frame.dims(&shape))?;
        }
        if x.rows() == Rows::None && per_row {
            var = self.for_each_row(var)?;
        }
        self.live(var, &shape, rows)
    }

    /// The dimensions to which a node expands `x`.
    pub fn expanded_dims(&self, x: &Value, numbers: &[Number]) -> Result<Vec<Dim>> {
        let mut dims = read_dims(numbers)?;
        let Batch::Spelled(batch) = self.batch else { return Ok(dims) };
        // A repeated axis that only happens to have the batch's size gives the same values, or is refused.
        let from_end = x.rows().axis().map_or(dims.len(), |axis| x.rank() - axis);
        let own = x.dims().into_iter().rev().nth(from_end.wrapping_sub(1)).unwrap_or(Dim::ONE);
        if let Some(dim) = dims.iter_mut().rev().nth(from_end.wrapping_sub(1))
            && (own.per_row || own == Dim::ONE)
            && *dim == Dim::fixed(own.size * batch)
        {
            *dim = Dim { size: own.size, per_row: true };
        }
        Ok(dims)
    }
}

fn read_dims(numbers: &[Number]) -> Result<Vec<Dim>> {
    ensure!(numbers.len() <= limits::RANK, "it makes more than {} axes", limits::RANK);
    numbers.iter().copied().map(Dim::of).collect()
}

/// How many runs of rows the value has, when its elements are taken in order.
fn entries_before_rows(x: &Value) -> usize {
    match x.rows() {
        Rows::On { axis, outer } => x.shape()[..axis].iter().product::<usize>() * outer,
        _ => 1,
    }
}

pub fn reshape(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (x, numbers) = (call.input(0)?, call.numbers(1)?);
    let own = x.dims();
    let resolve = |(axis, &number)| match number {
        Number::Int(-1) => Ok(Number::Int(1)),
        Number::Int(0) if !call.flag("allowzero", false) => {
            own.get(axis).map(|dim: &Dim| dim.number()).context("it copies an axis that is not there")
        }
        _ => Ok(number),
    };
    let mut dims = read_dims(&numbers.iter().enumerate().map(resolve).collect::<Result<Vec<_>>>()?)?;
    let mut total = Dim::product(&own)?;
    let spelled = match to.batch {
        Batch::Spelled(batch) if total.per_row => Some(batch),
        _ => None,
    };
    if let Some(batch) = spelled {
        for dim in dims.iter_mut().chain([&mut total]).filter(|dim| dim.per_row) {
            *dim = Dim::fixed(dim.size.saturating_mul(batch));
        }
    }
    if let Some(axis) = numbers.iter().position(|&number| number == Number::Int(-1)) {
        let rest = Dim::product(&dims)?;
        let Some(size) = total.size.checked_div(rest.size) else {
            bail!("it infers an axis of an empty tensor")
        };
        dims[axis] = Dim { size, per_row: total.per_row && !rest.per_row };
    }
    if let Some(batch) = spelled {
        // The rows belong to the axis in which their place in the order of elements falls.
        let before = entries_before_rows(x);
        let mut passed: usize = 1;
        let dim = dims.iter_mut().find(|dim| {
            let is_single_row = batch == 1 && dim.size == 1 && passed == before;
            passed = passed.saturating_mul(dim.size);
            is_single_row || passed > before
        });
        let dim = dim.filter(|dim| dim.size.is_multiple_of(batch)).context(MIXES_ROWS)?;
        *dim = Dim { size: dim.size / batch, per_row: true };
        let shape = dims.iter().map(|dim| if dim.per_row { -1 } else { dim.size as i64 }).collect();
        to.findings.reshapes.insert(call.name().to_owned(), shape);
    }
    to.reshape(x, &dims)
}

pub fn flatten(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (x, axis) = (call.input(0)?, call.int("axis").unwrap_or(1));
    let axis = if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? };
    let dims = x.dims();
    to.reshape(x, &[Dim::product(&dims[..axis])?, Dim::product(&dims[axis..])?])
}

pub fn squeeze(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let mut dims = x.dims();
    let Some(axes) = call.list("axes", 1)? else {
        // It would squeeze a batch of one row too.
        ensure!(to.batch != Batch::Relaxed || x.rows() == Rows::None, "it may depend on the batch size");
        dims.retain(|&dim| dim != Dim::ONE);
        return to.reshape(x, &dims);
    };
    let axes = x.axes(&axes)?;
    ensure!(axes.iter().all(|&axis| dims[axis] == Dim::ONE), "it squeezes the axes {axes:?} of {dims:?}");
    to.without_axes(x, &axes)
}

pub fn unsqueeze(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (x, axes) = (call.input(0)?, call.list("axes", 1)?.context("it has no axes")?);
    let rank = x.rank() + axes.len();
    ensure!(rank <= limits::RANK, "it makes more than {} axes", limits::RANK);
    let mut axes = axes.into_iter().map(|axis| among(rank, axis, "axis")).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    ensure!(axes.is_sorted_by(|a, b| a < b), "it names an axis twice");
    let mut dims = x.dims();
    axes.into_iter().for_each(|axis| dims.insert(axis, Dim::ONE));
    to.reshape(x, &dims)
}

pub fn transpose(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let order = match call.node.attribute("perm") {
        Some(order) => x.axes(&order.ints)?,
        None => (0..x.rank()).rev().collect(),
    };
    to.transpose(x, &order)
}

pub fn expand(to: &mut Lowering, call: &Call) -> Result<Value> {
    let dims = to.expanded_dims(call.input(0)?, call.numbers(1)?)?;
    to.expand(call.input(0)?, &dims)
}

pub fn tile(to: &mut Lowering, call: &Call) -> Result<Value> {
    let mut x = call.input(0)?.clone();
    let repeats = if x.rows() == Rows::None {
        to.expanded_dims(&x, call.numbers(1)?)?
    } else {
        read_dims(call.numbers(1)?)?
    };
    ensure!(repeats.len() == x.rank(), "it has {} counts for {} axes", repeats.len(), x.rank());
    for (axis, count) in repeats.into_iter().enumerate().filter(|&(_, count)| count != Dim::ONE) {
        let own = x.dims()[axis];
        x = to.regroup(&x, axis..axis, &[Dim::ONE])?;
        let mut dims = x.dims();
        dims[axis] = count;
        x = to.expand(&x, &dims)?;
        x = to.regroup(&x, axis..axis + 2, &[Dim::product(&[count, own])?])?;
    }
    Ok(x)
}
