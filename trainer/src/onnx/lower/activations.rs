//! Activation functions. The rarer ones are made of simpler ops.

use anyhow::Result;
use oarlock_engine::{DType, Ops, Program, Var};

use super::Lowering;
use super::call::Call;
use super::number::{Binary, Number};
use super::value::{Frame, Value};

impl Lowering<'_> {
    /// Applies an op that works along one axis, by default the last, and keeps the shape.
    pub fn along(
        &mut self,
        x: &Value,
        axis: Option<i64>,
        op: impl FnOnce(&mut Program, Var, isize) -> Result<Var>,
    ) -> Result<Value> {
        let (axis, frame) = (x.axis_in_row(axis.unwrap_or(-1))?, Frame::of(&[x])?);
        let var = self.var(x, &frame.dims(x.shape()))?;
        let result = op(self.program, var, frame.axis(axis))?;
        self.live(result, x.shape(), x.rows())
    }

    pub fn clip(&mut self, x: &Value, least: f32, most: f32) -> Result<Value> {
        self.map(x, |program, x| program.clip(x, least, most))
    }

    pub fn elu(&mut self, x: &Value, alpha: f32) -> Result<Value> {
        // The side that is not taken must stay finite, or its gradient would be NaN.
        let low = self.clip(x, f32::NEG_INFINITY, 0.0)?;
        let low = self.map(&low, Program::exp)?;
        let low = self.with_number(Binary::Sub, &low, 1)?;
        let low = self.with_number(Binary::Mul, &low, alpha)?;
        self.keep_above(x, 0.0, &low)
    }

    /// `x` where it is above `bound`, and `low` elsewhere.
    fn keep_above(&mut self, x: &Value, bound: f32, low: &Value) -> Result<Value> {
        let is_above = self.with_number(Binary::Greater, x, bound)?;
        self.select(&is_above, x, low)
    }

    fn ramp(&mut self, x: &Value, slope: f32, offset: f32) -> Result<Value> {
        let line = self.with_number(Binary::Mul, x, slope)?;
        let line = self.with_number(Binary::Add, &line, offset)?;
        self.clip(&line, 0.0, 1.0)
    }
}

pub fn clip(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let bound = |index, absent| match call.optional(index).map(Value::single) {
        None => Some(absent),
        Some(Some(Number::Float(bound))) => Some(bound as f32),
        Some(_) => None,
    };
    if let (Value::Live(_), DType::F32) = (x, x.dtype())
        && let (Some(least), Some(most)) = (bound(1, f32::NEG_INFINITY), bound(2, f32::INFINITY))
        && least <= most
    {
        return to.clip(x, least, most);
    }
    [(1, Binary::Max), (2, Binary::Min)].into_iter().try_fold(x.clone(), |x, (index, op)| {
        call.optional(index).map_or(Ok(x.clone()), |bound| to.binary(op, &x, bound))
    })
}

pub fn relu(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    if x.dtype() == DType::F32 { to.map(x, Program::relu) } else { to.with_number(Binary::Max, x, 0) }
}

pub fn leaky_relu(to: &mut Lowering, call: &Call) -> Result<Value> {
    to.map(call.input(0)?, |program, x| program.leaky_relu(x, call.float("alpha", 0.01)))
}

pub fn prelu(to: &mut Lowering, call: &Call) -> Result<Value> {
    let low = to.binary(Binary::Mul, call.input(0)?, call.input(1)?)?;
    to.keep_above(call.input(0)?, 0.0, &low)
}

pub fn gelu(to: &mut Lowering, call: &Call) -> Result<Value> {
    to.map(
        call.input(0)?,
        if call.text("approximate") == b"tanh" { Program::gelu_tanh } else { Program::gelu },
    )
}

pub fn selu(to: &mut Lowering, call: &Call) -> Result<Value> {
    let unscaled = to.elu(call.input(0)?, call.float("alpha", 1.673_263_2))?;
    to.with_number(Binary::Mul, &unscaled, call.float("gamma", 1.050_701))
}

pub fn softplus(to: &mut Lowering, call: &Call) -> Result<Value> {
    /// Above this the result rounds to `x`.
    const LINEAR: f32 = 20.0;
    let low = to.clip(call.input(0)?, f32::NEG_INFINITY, LINEAR)?;
    let low = to.map(&low, Program::exp)?;
    let low = to.with_number(Binary::Add, &low, 1)?;
    let low = to.map(&low, Program::log)?;
    to.keep_above(call.input(0)?, LINEAR, &low)
}

pub fn hard_sigmoid(to: &mut Lowering, call: &Call) -> Result<Value> {
    to.ramp(call.input(0)?, call.float("alpha", 0.2), call.float("beta", 0.5))
}

pub fn hard_swish(to: &mut Lowering, call: &Call) -> Result<Value> {
    let gate = to.ramp(call.input(0)?, 1.0 / 6.0, 0.5)?;
    to.binary(Binary::Mul, call.input(0)?, &gate)
}

pub fn swish(to: &mut Lowering, call: &Call) -> Result<Value> {
    let gate = to.with_number(Binary::Mul, call.input(0)?, call.float("alpha", 1.0))?;
    let gate = to.map(&gate, Program::sigmoid)?;
    to.binary(Binary::Mul, call.input(0)?, &gate)
}
