//! Nodes that the [`Reading`](crate::reading::Reading) gives another gradient than their op has.

use anyhow::{Context, Result};
use oarlock_engine::{DType, Ops, Program};

use super::call::Call;
use super::known::Known;
use super::lowering::Lowering;
use super::number::{Binary, Number};
use super::value::{Dim, Value};
use super::{elementwise, reductions};
use crate::reading::{Closing, Rule};

impl Lowering<'_> {
    /// Stops the gradients of those inputs that the reading has detached.
    pub(super) fn detached<'b>(&mut self, mut call: Call<'b>) -> Result<Call<'b>> {
        for &position in self.reading.detached.get(call.name()).into_iter().flatten() {
            if let Some(Some(input)) = call.inputs.get_mut(position) {
                *input = self.stop_gradient(input)?;
            }
        }
        Ok(call)
    }

    /// The node's value, if it is not to be lowered as its op is.
    pub(super) fn as_read(&mut self, call: &Call) -> Result<Option<Value>> {
        let Some(x) = call.optional(0) else { return Ok(None) };
        let op = call.node.op_type.as_str();
        if matches!(&self.reading.closing, Some(Closing::Undone(name)) if *name == call.name()) {
            return match op {
                "Softmax" => self.along(x, call.int("axis"), Program::log_softmax).map(Some),
                _ => Ok(Some(x.clone())),
            };
        }
        let Some(rule) = self.rule(call).filter(|_| x.dtype() == DType::F32 && x.known().is_err()) else {
            return Ok(None);
        };
        let extreme = if op.ends_with("Max") { Binary::Max } else { Binary::Min };
        let value = match (rule, op) {
            (&Rule::Embedding { padding: Some(padding) }, _) => self.padded(x, call.input(1)?, padding),
            (Rule::FlatAtBounds, "Max" | "Min") => self.bound(extreme, x, call.input(1)?),
            (_, "Clip") => self.clip_to_inputs(call, *rule == Rule::FlatAtBounds),
            (_, "ReduceMax" | "ReduceMin") => {
                reductions::with_axes(self, call, |to, x, axes| to.extreme_with_ties(extreme, x, axes, rule))
            }
            (Rule::FlatAtZero, _) => self.root(call),
            (Rule::BoundedLog, _) => {
                let is_zero = self.with_number(Binary::Equal, x, 0)?;
                self.stop_where(&is_zero, x).and_then(|x| self.map(&x, Program::log))
            }
            (Rule::LogOfComplement(name), _) => {
                let x = self.values.get(name).cloned().context("the sigmoid's input is missing")?;
                self.softplus(&x).and_then(|negated| self.map(&negated, Program::neg))
            }
            (Rule::LogSigmoid(name), _) => {
                let x = self.values.get(name).cloned().context("the sigmoid's input is missing")?;
                let negated = self.map(&x, Program::neg)?;
                let negated = self.softplus(&negated)?;
                self.map(&negated, Program::neg)
            }
            _ => return Ok(None),
        };
        value.map(Some)
    }

    /// The logits for the model's output.
    pub fn logits(&mut self, output: &Value) -> Result<Value> {
        /// Keeps a probability of 0 from giving an infinite loss, and its reciprocal finite.
        const LEAST: f32 = 1e-30;
        if self.reading.closing != Some(Closing::Inverted) {
            return Ok(output.clone());
        }
        let log = |to: &mut Self, x: &Value| to.clip(x, LEAST, 1.0).and_then(|x| to.map(&x, Program::log));
        let logarithm = log(self, output)?;
        if output.shape().iter().any(|&size| size > 1) {
            return Ok(logarithm);
        }
        let rest = self.binary(Binary::Sub, &Value::scalar(DType::F32, 1.0)?, output)?;
        let rest = log(self, &rest)?;
        self.binary(Binary::Sub, &logarithm, &rest)
    }

    /// The same value, with no gradient where `is_stopped` holds.
    fn stop_where(&mut self, is_stopped: &Value, x: &Value) -> Result<Value> {
        let stopped = self.stop_gradient(x)?;
        self.select(is_stopped, &stopped, x)
    }

    fn padded(&mut self, table: &Value, ids: &Value, padding: i64) -> Result<Value> {
        let rows = self.gather(table, ids, 0)?;
        let is_padding = self.with_number(Binary::Equal, ids, padding as f64)?;
        let is_padding =
            self.regroup(&is_padding, ids.rank()..ids.rank(), &vec![Dim::ONE; table.rank() - 1])?;
        self.stop_where(&is_padding, &rows)
    }

    fn root(&mut self, call: &Call) -> Result<Value> {
        // Only a root is infinitely steep at 0, and an exponent that trains is not known to be one.
        let exponent = call.optional(1).map(|it| it.single().and_then(|number| number.float().ok()));
        if exponent.is_some_and(|exponent| exponent.is_none_or(|exponent| exponent >= 1.0)) {
            return elementwise::pow(self, call);
        }
        let is_zero = self.with_number(Binary::Equal, call.input(0)?, 0)?;
        let x = self.stop_where(&is_zero, call.input(0)?)?;
        if call.node.op_type == "Sqrt" {
            return self.sqrt(&x);
        }
        let inputs = vec![Some(x), call.optional(1).cloned()];
        elementwise::pow(self, &Call { inputs, ..*call })
    }

    /// The extreme as a constant, plus a zero through which the gradient reaches those that have won.
    fn extreme_with_ties(&mut self, op: Binary, x: &Value, axes: &[usize], rule: &Rule) -> Result<Value> {
        if x.shape().contains(&0) {
            return self.reduce(op, x, axes);
        }
        let stopped = self.stop_gradient(x)?;
        let extreme = self.reduce(op, &stopped, axes)?;
        let mut wins = self.binary(Binary::Equal, &stopped, &extreme)?;
        if let (Rule::FirstTie, Some(&first)) = (rule, axes.iter().min()) {
            let len = |axis| if axes.contains(&axis) { x.shape()[axis] } else { 1 };
            let shape: Vec<_> = (first..x.rank()).map(len).collect();
            let size = shape.iter().product();
            self.count_folded(size)?;
            let positions = Known::vector(DType::F32, (0..size).map(|at| Number::Float(at as f64)));
            let positions = Value::Known(positions.shaped(&shape));
            let ranks = self.select(&wins, &positions, &Value::scalar(DType::F32, size as f64)?)?;
            let first = self.reduce(Binary::Min, &ranks, axes)?;
            wins = self.binary(Binary::Equal, &ranks, &first)?;
        }
        // An infinite value less itself is NaN, and must stay out of the sum.
        let zeros = self.binary(Binary::Sub, x, &stopped)?;
        let is_finite = self.with_number(Binary::Equal, &zeros, 0)?;
        let wins = self.binary(Binary::And, &wins, &is_finite)?;
        let zeros = self.select(&wins, &zeros, &Value::scalar(DType::F32, 0.0)?)?;
        let winners = self.cast(&wins, DType::F32)?;
        let winners = self.sum(&winners, axes, false)?;
        let winners = self.with_number(Binary::Max, &winners, 1)?;
        let zero = self.sum(&zeros, axes, false)?;
        let zero = self.binary(Binary::Div, &zero, &winners)?;
        self.binary(Binary::Add, &extreme, &zero)
    }
}
