//! Random numbers. The engine draws them while training, and takes their mean otherwise.

use anyhow::{Context, Result, ensure};
use oarlock_engine::{DType, NoiseOps, Program};

use super::call::Call;
use super::lowering::{Batch, Lowering};
use super::number::{Binary, Number};
use super::value::{Dim, Rows, Value};
use crate::tensor::dtype_of;

impl Lowering<'_> {
    /// `x` as a value that has numbers of its own in each row, if the graph is run on each row in turn.
    fn in_each_row(&mut self, x: &Value) -> Result<Value> {
        if self.batch != Batch::OneRow || x.has_rows() || x.shape().first() != Some(&1) {
            return Ok(x.clone());
        }
        let var = self.any_var(x).and_then(|var| self.for_each_row(var))?;
        self.live(var, x.shape(), Rows::Implied)
    }

    /// A value of the shape that the node is to fill, with `mean` everywhere.
    fn filled_like(&mut self, call: &Call, mean: f64) -> Result<Value> {
        let dtype = call.int("dtype").map(dtype_of).transpose()?.or(call.optional(0).map(Value::dtype));
        ensure!(dtype.is_none_or(|dtype| dtype == DType::F32), "random numbers must be float32");
        let dims = match call.optional(0) {
            Some(like) => like.dims(),
            None => {
                let shape = call.node.attribute("shape").context("it has no shape")?;
                shape.ints.iter().map(|&size| Dim::of(Number::Int(size))).collect::<Result<_>>()?
            }
        };
        let filled = self.expand(&Value::scalar(DType::F32, mean)?, &dims)?;
        match call.optional(0).map(Value::rows) {
            Some(rows) if rows != Rows::None && rows != filled.rows() => {
                let var = self.any_var(&filled)?;
                let var = if filled.has_rows() { var } else { self.for_each_row(var)? };
                self.live(var, filled.shape(), rows)
            }
            _ => self.in_each_row(&filled),
        }
    }

    fn spread(&mut self, x: &Value, factor: f32, offset: f32) -> Result<Value> {
        let scaled = self.with_number(Binary::Mul, x, factor)?;
        if offset == 0.0 { Ok(scaled) } else { self.with_number(Binary::Add, &scaled, offset) }
    }
}

pub fn uniform(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (low, high) = (call.float("low", 0.0), call.float("high", 1.0));
    let numbers = to.filled_like(call, 0.5).and_then(|halves| to.map(&halves, Program::add_uniform_noise))?;
    to.spread(&numbers, high - low, low)
}

pub fn normal(to: &mut Lowering, call: &Call) -> Result<Value> {
    let numbers = to.filled_like(call, 0.0).and_then(|zeros| to.map(&zeros, Program::add_normal_noise))?;
    to.spread(&numbers, call.float("scale", 1.0), call.float("mean", 0.0))
}

pub fn bernoulli(to: &mut Lowering, call: &Call) -> Result<Value> {
    ensure!(
        call.int("dtype").map_or(Ok(DType::F32), dtype_of)? == DType::F32,
        "random numbers must be float32"
    );
    let chances = to.in_each_row(call.input(0)?)?;
    to.map(&chances, Program::bernoulli)
}
