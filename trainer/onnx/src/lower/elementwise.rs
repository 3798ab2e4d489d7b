//! Ops on single elements, with broadcasting.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::{Activation, DType, IndexOps, Ops, Program, Var};

use super::call::Call;
use super::known::Known;
use super::lowering::{Batch, Lowering};
use super::number::{Binary, Number};
use super::value::{Frame, Value};
use crate::tensor::dtype_of;

/// The shape to which these broadcast.
pub fn broadcast(shapes: &[&[usize]]) -> Option<Vec<usize>> {
    let mut result = vec![1; shapes.iter().map(|shape| shape.len()).max()?];
    for shape in shapes {
        for (total, &size) in result.iter_mut().rev().zip(shape.iter().rev()) {
            match (*total, size) {
                (1, _) => *total = size,
                (total, size) if total == size || size == 1 => {}
                _ => return None,
            }
        }
    }
    Some(result)
}

fn joint_shape(values: &[&Value]) -> Result<Vec<usize>> {
    broadcast(&values.iter().map(|value| value.shape()).collect::<Vec<_>>()).with_context(|| {
        format!(
            "the shapes {:?} do not broadcast",
            values.iter().map(|value| value.dims()).collect::<Vec<_>>()
        )
    })
}

pub fn check_same_dtype(a: &Value, b: &Value) -> Result<()> {
    ensure!(a.dtype() == b.dtype(), "its operands have different dtypes, {} and {}", a.dtype(), b.dtype());
    Ok(())
}

impl Lowering<'_> {
    /// Applies one of the engine's ops to each element.
    pub fn map(&mut self, x: &Value, op: impl FnOnce(&mut Program, Var) -> Result<Var>) -> Result<Value> {
        let var = self.any_var(x)?;
        let result = op(self.program, var)?;
        self.live(result, x.shape(), x.rows())
    }

    /// As [`map`](Self::map), but a constant is folded.
    pub fn unary(
        &mut self,
        x: &Value,
        fold: impl Fn(Number) -> Result<Number>,
        op: impl FnOnce(&mut Program, Var) -> Result<Var>,
    ) -> Result<Value> {
        match x {
            Value::Known(known) if self.folds(&known.shape)? => {
                known.map(known.dtype, fold).map(Value::Known)
            }
            _ => self.map(x, op),
        }
    }

    pub fn function(
        &mut self,
        x: &Value,
        fold: fn(f64) -> f64,
        op: fn(&mut Program, Var) -> Result<Var>,
    ) -> Result<Value> {
        self.unary(x, |number| Ok(Number::Float(fold(number.float()?))), op)
    }

    pub fn sqrt(&mut self, x: &Value) -> Result<Value> {
        self.function(x, f64::sqrt, Program::sqrt)
    }

    pub fn abs(&mut self, x: &Value) -> Result<Value> {
        let fold = |number| match number {
            Number::Int(value) => Ok(Number::Int(value.wrapping_abs())),
            Number::Float(value) => Ok(Number::Float(value.abs())),
            Number::Rows(_) => Ok(number),
        };
        self.unary(x, fold, Program::abs)
    }

    pub fn not(&mut self, x: &Value) -> Result<Value> {
        self.unary(x, |flag| Ok(Number::Int((flag.int()? == 0).into())), Program::not)
    }

    pub fn cast(&mut self, x: &Value, dtype: DType) -> Result<Value> {
        match x {
            _ if x.dtype() == dtype => Ok(x.clone()),
            Value::Known(known) if self.folds(&known.shape)? => known.map(dtype, Ok).map(Value::Known),
            _ if dtype == DType::F64 => bail!("the dtype float64 is supported only between constants"),
            _ => self.map(x, |program, var| program.cast(var, dtype)),
        }
    }

    /// Lines operands up. A constant such as `zeros_like` gives for a fixed batch is cut to one row.
    fn align<const N: usize>(&mut self, values: [&Value; N]) -> Result<(Frame, [Value; N])> {
        let (frame, mut values) = (Frame::of(&values)?, values.map(Value::clone));
        for value in values.iter_mut().filter(|_| matches!(self.batch, Batch::Spelled(_))) {
            if let (Value::Known(known), Some(axis)) = (&*value, frame.rows.axis())
                && let Some(axis) = (axis + known.shape.len()).checked_sub(frame.rank)
                && known.shape[axis] > 1
                && known.values.is_sorted_by(|a, b| a == b)
            {
                *value = Value::Known(known.narrowed(axis));
            }
        }
        Ok((frame.check_repeats(&values.each_ref())?, values))
    }

    /// Combines all the inputs of a node.
    pub fn combine(&mut self, op: Binary, call: &Call) -> Result<Value> {
        let inputs = call.all_inputs()?;
        if !matches!(call.node.op_type.as_str(), "Sum" | "Mean" | "Min" | "Max") {
            call.input(1)?;
        }
        inputs[1..].iter().try_fold(inputs[0].clone(), |total, next| self.binary(op, &total, next))
    }

    /// With a number as the second operand.
    pub fn with_number(&mut self, op: Binary, x: &Value, number: impl Into<f64>) -> Result<Value> {
        self.binary(op, x, &Value::scalar(x.dtype(), number.into())?)
    }

    pub fn binary(&mut self, op: Binary, a: &Value, b: &Value) -> Result<Value> {
        if op != Binary::Pow {
            check_same_dtype(a, b)?;
        }
        ensure!(op != Binary::BitAnd || !a.dtype().is_float(), "expected whole numbers, found {}", a.dtype());
        let (frame, [a, b]) = &self.align([a, b])?;
        let frame = *frame;
        let shape = joint_shape(&[a, b])?;
        if let (Value::Known(a), Value::Known(b)) = (a, b)
            && self.folds(&shape)?
        {
            let dtype = if op.compares() { DType::Bool } else { a.dtype };
            let (a, b) = (a.broadcast(&shape), b.broadcast(&shape));
            let values = a.values.iter().zip(&*b.values).map(|(&a, &b)| op.apply(a, b)?.cast(dtype));
            return Ok(Value::Known(Known { dtype, shape, values: values.collect::<Result<_>>()? }));
        }
        let factor = [(a, b), (b, a)].into_iter().find_map(|(x, factor)| match factor.single()? {
            Number::Float(factor) if op == Binary::Mul && x.shape() == shape => Some((x, factor as f32)),
            _ => None,
        });
        match factor {
            Some((x, 1.0)) => return Ok(x.clone()),
            Some((x, factor)) if factor.is_finite() => {
                return self.map(x, |program, x| program.scale(x, factor));
            }
            _ => {}
        }
        let apply = match op {
            Binary::Add => Program::add,
            Binary::Sub => Program::sub,
            Binary::Mul => Program::mul,
            Binary::Div => Program::div,
            Binary::Pow => Program::pow,
            Binary::Min => Program::minimum,
            Binary::Max => Program::maximum,
            Binary::Equal => Program::equal,
            Binary::Less => Program::less,
            Binary::LessOrEqual => Program::less_or_equal,
            Binary::Greater => Program::greater,
            Binary::GreaterOrEqual => Program::greater_or_equal,
            Binary::BitAnd => Program::bitwise_and,
            Binary::And => Program::and,
            Binary::Or => Program::or,
            Binary::Remainder | Binary::Modulo => return self.remainder(op, a, b),
        };
        let (a, b) = (self.operand(a, frame)?, self.operand(b, frame)?);
        let result = apply(self.program, a, b)?;
        self.live(result, &shape, frame.rows)
    }

    /// The same value, as a constant to the backward pass.
    pub fn stop_gradient(&mut self, x: &Value) -> Result<Value> {
        if x.dtype() != DType::F32 || x.known().is_ok() {
            return Ok(x.clone());
        }
        // No gradient passes through another dtype, and this one holds every value exactly.
        self.map(x, |program, x| program.cast(x, DType::F64).and_then(|wide| program.cast(wide, DType::F32)))
    }

    /// The maximum or minimum of `x` and a bound, which wins a tie. NaN passes through.
    pub(super) fn bound(&mut self, op: Binary, x: &Value, bound: &Value) -> Result<Value> {
        let beyond = if op == Binary::Max { Binary::LessOrEqual } else { Binary::GreaterOrEqual };
        let is_beyond = self.binary(beyond, x, bound)?;
        self.select(&is_beyond, bound, x)
    }

    fn remainder(&mut self, op: Binary, a: &Value, b: &Value) -> Result<Value> {
        let mut quotient = self.binary(Binary::Div, a, b)?;
        let mut divisor = b.clone();
        if a.dtype().is_float() {
            quotient = self.truncate(&quotient)?;
            // Nothing is taken from `a` for an infinite divisor, which times 0 would be NaN.
            divisor = self.clip(b, f32::MIN, f32::MAX)?;
        }
        let whole = self.binary(Binary::Mul, &quotient, &divisor)?;
        let rest = self.binary(Binary::Sub, a, &whole)?;
        if op == Binary::Remainder {
            return Ok(rest);
        }
        let signs = [self.sign(&rest)?, self.sign(b)?];
        let agreement = self.binary(Binary::Mul, &signs[0], &signs[1])?;
        let differ = self.with_number(Binary::Less, &agreement, 0)?;
        let shifted = self.binary(Binary::Add, &rest, b)?;
        self.select(&differ, &shifted, &rest)
    }

    /// Rounds toward 0.
    fn truncate(&mut self, x: &Value) -> Result<Value> {
        let (magnitude, sign) = (self.abs(x)?, self.sign(x)?);
        let whole = self.floor(&magnitude)?;
        self.binary(Binary::Mul, &whole, &sign)
    }

    pub fn floor(&mut self, x: &Value) -> Result<Value> {
        /// From here on every `f64`, and so every `f32`, is whole.
        const WHOLE: f64 = (1u64 << 52) as f64;
        let truncated = self.cast(x, DType::I64)?;
        let truncated = self.cast(&truncated, x.dtype())?;
        let overshoots = self.binary(Binary::Greater, &truncated, x)?;
        let correction = self.cast(&overshoots, x.dtype())?;
        let floor = self.binary(Binary::Sub, &truncated, &correction)?;
        let magnitude = self.abs(x)?;
        let is_small = self.with_number(Binary::Less, &magnitude, WHOLE)?;
        self.select(&is_small, &floor, x)
    }

    pub fn sign(&mut self, x: &Value) -> Result<Value> {
        let [above, below] = [Binary::Greater, Binary::Less].map(|op| {
            let holds = self.with_number(op, x, 0)?;
            self.cast(&holds, x.dtype())
        });
        self.binary(Binary::Sub, &above?, &below?)
    }

    pub fn select(&mut self, condition: &Value, a: &Value, b: &Value) -> Result<Value> {
        check_same_dtype(a, b)?;
        let (frame, values) = self.align([condition, a, b])?;
        let values = values.each_ref();
        let shape = joint_shape(&values)?;
        if let [Value::Known(condition), Value::Known(a), Value::Known(b)] = values
            && self.folds(&shape)?
        {
            let [condition, a, b] = [condition, a, b].map(|known| known.broadcast(&shape));
            let pick = |(at, &flag)| if flag == Number::Int(0) { b.values[at] } else { a.values[at] };
            let values = condition.values.iter().enumerate().map(pick).collect();
            return Ok(Value::Known(Known { dtype: a.dtype, shape, values }));
        }
        let [condition, a, b] = values.map(|value| self.operand(value, frame));
        let result = self.program.select(condition?, a?, b?)?;
        self.live(result, &shape, frame.rows)
    }
}

pub fn cast(to: &mut Lowering, call: &Call) -> Result<Value> {
    if let Some(range) = call.int("to").and_then(crate::tensor::narrow_range) {
        let wide = to.cast(call.input(0)?, DType::I32)?;
        let fits = wide.known()?.read(Number::int)?.iter().all(|number| range.contains(number));
        ensure!(fits, "it casts to a narrow dtype a number that does not fit");
        return Ok(wide);
    }
    to.cast(call.input(0)?, dtype_of(call.int("to").unwrap_or(0))?)
}

pub fn pow(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (base, exponent) = (call.input(0)?, call.input(1)?);
    if let (Value::Known(_), Value::Known(_)) = (base, exponent) {
        return to.binary(Binary::Pow, base, exponent);
    }
    if exponent.rank() <= base.rank() && exponent.single().map(Number::float).transpose()? == Some(2.0) {
        return to.binary(Binary::Mul, base, base);
    }
    if !base.dtype().is_float() && !exponent.dtype().is_float() {
        return to.whole_power(base, exponent);
    }
    let (float_base, exponent) = (to.cast(base, DType::F32)?, to.cast(exponent, DType::F32)?);
    let power = to.binary(Binary::Pow, &float_base, &exponent)?;
    to.cast(&power, base.dtype())
}

pub fn modulo(to: &mut Lowering, call: &Call) -> Result<Value> {
    to.combine(if call.flag("fmod", false) { Binary::Remainder } else { Binary::Modulo }, call)
}

pub fn is_nan(to: &mut Lowering, call: &Call) -> Result<Value> {
    let is_number = to.binary(Binary::Equal, call.input(0)?, call.input(0)?)?;
    to.not(&is_number)
}

pub fn is_infinite(to: &mut Lowering, call: &Call) -> Result<Value> {
    // No number equals NaN.
    let [low, high] =
        [("detect_negative", f64::NEG_INFINITY), ("detect_positive", f64::INFINITY)].map(|(flag, end)| {
            to.with_number(Binary::Equal, call.input(0)?, if call.flag(flag, true) { end } else { f64::NAN })
        });
    to.binary(Binary::Or, &low?, &high?)
}

pub fn either(to: &mut Lowering, call: &Call) -> Result<Value> {
    to.combine(Binary::Equal, call).and_then(|agree| to.not(&agree))
}

pub fn mean(to: &mut Lowering, call: &Call) -> Result<Value> {
    to.combine(Binary::Add, call).and_then(|sum| to.with_number(Binary::Div, &sum, call.inputs.len() as f64))
}

pub fn tangent(to: &mut Lowering, call: &Call) -> Result<Value> {
    let sine = to.function(call.input(0)?, f64::sin, |program, x| Activation::Sin.apply(program, x))?;
    let cosine = to.function(call.input(0)?, f64::cos, |program, x| Activation::Cos.apply(program, x))?;
    to.binary(Binary::Div, &sine, &cosine)
}

pub fn ceil(to: &mut Lowering, call: &Call) -> Result<Value> {
    let negated = to.with_number(Binary::Mul, call.input(0)?, -1)?;
    to.floor(&negated).and_then(|floor| to.with_number(Binary::Mul, &floor, -1))
}

pub fn round(to: &mut Lowering, call: &Call) -> Result<Value> {
    /// From here on every `f32` is whole, so adding this rounds, with ties to even.
    const WHOLE: f32 = (1 << 23) as f32;
    let x = to.stop_gradient(call.input(0)?)?;
    ensure!(x.dtype() == DType::F32, "expected float32, found {}", x.dtype());
    let (magnitude, sign) = (to.abs(&x)?, to.sign(&x)?);
    let rounded = to.with_number(Binary::Add, &magnitude, WHOLE)?;
    let rounded = to.with_number(Binary::Sub, &rounded, WHOLE)?;
    let rounded = to.binary(Binary::Mul, &rounded, &sign)?;
    let is_small = to.with_number(Binary::Less, &magnitude, WHOLE)?;
    to.select(&is_small, &rounded, &x)
}
