//! Ops that go through an axis in order: sorting, finding extremes, and running sums and products.

use anyhow::{Context, Result, ensure};
use oarlock_engine::{DType, IndexOps, Ops, Order, Program, Var};

use super::call::Call;
use super::known::Known;
use super::lowering::Lowering;
use super::number::Binary;
use super::value::{Dim, Frame, Value};
use crate::tensor::element_count;

impl Lowering<'_> {
    /// Applies an op that works along one axis, and leaves `len` entries there.
    pub fn resizing(
        &mut self,
        x: &Value,
        [axis, len]: [usize; 2],
        op: impl FnOnce(&mut Program, Var, isize) -> Result<Var>,
    ) -> Result<Value> {
        let (frame, mut shape) = (Frame::of(&[x])?, x.shape().to_vec());
        shape[x.axis_in_row(axis as i64)?] = len;
        element_count(&shape)?;
        let var = self.framed(x, frame)?;
        let result = op(self.program, var, frame.axis(axis))?;
        self.live(result, &shape, x.rows())
    }

    /// The positions of the first `count` entries in this order.
    pub fn first_positions(&mut self, x: &Value, axis: usize, count: usize, order: Order) -> Result<Value> {
        self.resizing(x, [axis, count], |program, x, axis| Ok(program.top_k(x, axis, count, order)?.1))
    }

    /// The entries of an axis from the last to the first.
    fn flip(&mut self, x: &Value, axis: usize) -> Result<Value> {
        self.resizing(x, [axis, x.shape()[axis]], |program, x, axis| program.slice(x, axis, -1, i64::MIN, -1))
    }

    /// Moves the entries of an axis towards its end, or with `reverse` its start, and fills the gap.
    fn shifted(&mut self, x: &Value, axis: usize, by: usize, reverse: bool, filling: f64) -> Result<Value> {
        let (len, mut gap) = (x.shape()[axis], x.dims());
        gap[axis] = Dim::fixed(by.min(len));
        let kept = if reverse { gap[axis].size..len } else { 0..len - gap[axis].size };
        let (kept, gap) =
            (self.slice(x, axis, kept)?, self.expand(&Value::scalar(x.dtype(), filling)?, &gap)?);
        self.concat(&if reverse { [&kept, &gap] } else { [&gap, &kept] }, axis as i64)
    }
}

pub fn top_k(to: &mut Lowering, call: &Call) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    let axis = x.axis_in_row(call.int("axis").unwrap_or(-1))?;
    let count = call.number(1)?.context("it has no k")?.int()?;
    let count = usize::try_from(count).ok().with_context(|| format!("its k is {count}"))?;
    let order = if call.flag("largest", true) { Order::Descending } else { Order::Ascending };
    let positions = to.first_positions(x, axis, count, order)?;
    Ok(vec![to.gather_elements(x, &positions, axis as i64)?, positions])
}

/// `ArgMax` or `ArgMin`.
pub fn extreme(to: &mut Lowering, call: &Call, order: Order) -> Result<Value> {
    let x = call.input(0)?;
    let axis = x.axis_in_row(call.int("axis").unwrap_or(0))?;
    let position = if call.flag("select_last_index", false) {
        let flipped = to.flip(x, axis)?;
        let from_end = to.first_positions(&flipped, axis, 1, order)?;
        to.binary(Binary::Sub, &Value::scalar(DType::I64, x.shape()[axis] as f64 - 1.0)?, &from_end)?
    } else {
        to.first_positions(x, axis, 1, order)?
    };
    if call.flag("keepdims", true) { Ok(position) } else { to.without_axes(&position, &[axis]) }
}

pub fn hardmax(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let axis = x.axis_in_row(call.int("axis").unwrap_or(-1))?;
    let (len, largest) = (x.shape()[axis], to.first_positions(x, axis, 1, Order::Descending)?);
    ensure!(to.folds(&[len])?, "{len} entries are too many");
    let positions = Known::ints(0..len as i64).shaped(&[vec![len], vec![1; x.rank() - axis - 1]].concat());
    let is_largest = to.binary(Binary::Equal, &largest, &Value::Known(positions))?;
    to.cast(&is_largest, x.dtype())
}

/// `CumSum` or `CumProd`.
pub fn running(to: &mut Lowering, call: &Call, op: Binary) -> Result<Value> {
    let (x, reverse) = (call.input(0)?, call.flag("reverse", false));
    // `dynamo=False` leaves out the cast with which PyTorch counts flags.
    let mut x = if x.dtype() == DType::Bool { to.cast(x, DType::I64)? } else { x.clone() };
    let axis = x.axis_in_row(call.number(1)?.context("it has no axis")?.int()?)?;
    let (len, neutral) = (x.shape()[axis], f64::from(op == Binary::Mul));
    if call.flag("exclusive", false) {
        x = to.shifted(&x, axis, 1, reverse, neutral)?;
    }
    if op == Binary::Add {
        return to.resizing(&x, [axis, len], |program, x, axis| program.cumsum(x, axis, reverse));
    }
    // Each round doubles the number of factors. Nothing is divided, so zeros get their gradient too.
    for by in (0..usize::BITS).map(|round| 1 << round).take_while(|&by| by < len) {
        let earlier = to.shifted(&x, axis, by, reverse, neutral)?;
        x = to.binary(op, &x, &earlier)?;
    }
    Ok(x)
}
