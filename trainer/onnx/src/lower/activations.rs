//! Activation functions. The rarer ones are made of simpler ops.

use anyhow::Result;
use oarlock_engine::{DType, Ops, Program, Var};

use super::call::Call;
use super::lowering::Lowering;
use super::number::{Binary, Number};
use super::value::{Frame, Value};
use crate::reading::Rule;

impl Lowering<'_> {
    /// Applies an op that works along one axis, by default the last, and keeps the shape.
    pub fn along(
        &mut self,
        x: &Value,
        axis: Option<i64>,
        op: impl FnOnce(&mut Program, Var, isize) -> Result<Var>,
    ) -> Result<Value> {
        let (axis, frame) = (x.axis_in_row(axis.unwrap_or(-1))?, Frame::of(&[x])?);
        let var = self.framed(x, frame)?;
        let result = op(self.program, var, frame.axis(axis))?;
        self.live(result, x.shape(), x.rows())
    }

    pub fn clip(&mut self, x: &Value, least: f32, most: f32) -> Result<Value> {
        self.map(x, |program, x| program.clip(x, least, most))
    }

    /// A `Clip` node as a maximum and a minimum. If it `is_flat`, a value on a constant bound gets no gradient.
    pub fn clip_to_inputs(&mut self, call: &Call, is_flat: bool) -> Result<Value> {
        let mut x = call.input(0)?.clone();
        for (index, op) in [(1, Binary::Max), (2, Binary::Min)] {
            x = match call.optional(index) {
                Some(bound) if is_flat && bound.known().is_ok() => self.bound(op, &x, bound)?,
                Some(bound) => self.binary(op, &x, bound)?,
                None => x,
            };
        }
        Ok(x)
    }

    pub fn elu(&mut self, x: &Value, alpha: f32) -> Result<Value> {
        // The side that is not taken must stay finite, or its gradient would be NaN.
        let low = self.clip(x, f32::NEG_INFINITY, 0.0)?;
        let low = self.exp_minus_one(&low)?;
        let low = self.with_number(Binary::Mul, &low, alpha)?;
        self.keep_above(x, 0.0, &low)
    }

    /// For `x <= 0`. Near 0 the difference would cancel, so the Taylor series takes over.
    fn exp_minus_one(&mut self, x: &Value) -> Result<Value> {
        let far = self.map(x, Program::exp)?;
        let far = self.with_number(Binary::Sub, &far, 1)?;
        self.near_zero(x, &[1.0, 1.0 / 2.0, 1.0 / 6.0], &far)
    }

    pub fn softplus(&mut self, x: &Value) -> Result<Value> {
        /// Above this the result rounds to `x`.
        const LINEAR: f32 = 20.0;
        let power = self.clip(x, f32::NEG_INFINITY, LINEAR)?;
        let power = self.map(&power, Program::exp)?;
        let far = self.with_number(Binary::Add, &power, 1)?;
        let far = self.map(&far, Program::log)?;
        // Adding 1 would round a small power away.
        let low = self.near_zero(&power, &[1.0, -1.0 / 2.0, 1.0 / 3.0], &far)?;
        self.keep_above(x, LINEAR, &low)
    }

    /// The series with these factors of `x`, `x^2` and so on where `x` is small, and `far` elsewhere.
    fn near_zero(&mut self, x: &Value, factors: &[f32], far: &Value) -> Result<Value> {
        /// Here the error of three terms meets that of rounding, at a few parts in a million.
        const SMALL: f32 = 0.02;
        if !self.reading.has_exact_tails {
            return Ok(far.clone());
        }
        let small = self.clip(x, -SMALL, SMALL)?;
        let mut series = self.with_number(Binary::Mul, &small, factors[factors.len() - 1])?;
        for &factor in factors.iter().rev().skip(1) {
            series = self.with_number(Binary::Add, &series, factor)?;
            series = self.binary(Binary::Mul, &series, &small)?;
        }
        let is_small = self.binary(Binary::Equal, &small, x)?;
        self.select(&is_small, &series, far)
    }

    /// `x` where it is above `bound`, and `low` elsewhere.
    fn keep_above(&mut self, x: &Value, bound: f32, low: &Value) -> Result<Value> {
        let is_above = self.with_number(Binary::Greater, x, bound)?;
        self.select(&is_above, x, low)
    }

    /// A line through the node's input, kept between 0 and 1.
    fn ramp(&mut self, call: &Call, slope: f32, offset: f32) -> Result<Value> {
        let line = self.with_number(Binary::Mul, call.input(0)?, slope)?;
        let line = self.with_number(Binary::Add, &line, offset)?;
        if self.rule(call) != Some(&Rule::FlatAtBounds) {
            return self.clip(&line, 0.0, 1.0);
        }
        let raised = self.bound(Binary::Max, &line, &Value::scalar(DType::F32, 0.0)?)?;
        self.bound(Binary::Min, &raised, &Value::scalar(DType::F32, 1.0)?)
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
    to.clip_to_inputs(call, false)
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

pub fn hard_sigmoid(to: &mut Lowering, call: &Call) -> Result<Value> {
    to.ramp(call, call.float("alpha", 0.2), call.float("beta", 0.5))
}

pub fn hard_swish(to: &mut Lowering, call: &Call) -> Result<Value> {
    let gate = to.ramp(call, 1.0 / 6.0, 0.5)?;
    to.binary(Binary::Mul, call.input(0)?, &gate)
}

pub fn swish(to: &mut Lowering, call: &Call) -> Result<Value> {
    let gate = to.with_number(Binary::Mul, call.input(0)?, call.float("alpha", 1.0))?;
    let gate = to.map(&gate, Program::sigmoid)?;
    to.binary(Binary::Mul, call.input(0)?, &gate)
}

pub fn celu(to: &mut Lowering, call: &Call) -> Result<Value> {
    let alpha = call.float("alpha", 1.0);
    let negative = to.clip(call.input(0)?, f32::NEG_INFINITY, 0.0)?;
    let power = to.with_number(Binary::Div, &negative, alpha).and_then(|scaled| to.exp_minus_one(&scaled))?;
    let low = to.with_number(Binary::Mul, &power, alpha)?;
    to.keep_above(call.input(0)?, 0.0, &low)
}

pub fn softsign(to: &mut Lowering, call: &Call) -> Result<Value> {
    let divisor = to.abs(call.input(0)?).and_then(|magnitude| to.with_number(Binary::Add, &magnitude, 1))?;
    to.binary(Binary::Div, call.input(0)?, &divisor)
}

pub fn thresholded_relu(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    to.keep_above(x, call.float("alpha", 1.0), &Value::scalar(x.dtype(), 0.0)?)
}

pub fn shrink(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let shift = to.sign(x).and_then(|sign| to.with_number(Binary::Mul, &sign, call.float("bias", 0.0)))?;
    let (shrunk, magnitude) = (to.binary(Binary::Sub, x, &shift)?, to.abs(x)?);
    let is_small = to.with_number(Binary::LessOrEqual, &magnitude, call.float("lambd", 0.5))?;
    to.select(&is_small, &Value::scalar(x.dtype(), 0.0)?, &shrunk)
}
