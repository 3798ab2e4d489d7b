//! Element-wise arithmetic, in place on the first input. The second is broadcast to it.
//! The formulas for `f32` are in `scalar/arithmetic.rs`.

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{
    Attributes, DType, GradContext, Op, OpSchema, Output, Program, Property, Schemas, Tensor, Var, attributes,
};

use super::broadcast::{stretch, stretches_to, sum_like};
use super::constant::constant;
use crate::plain::plain;

const F32: &[DType] = &[DType::F32];
const NUMBERS: &[DType] = &[DType::F32, DType::I32, DType::I64];

/// The kind of the op that keeps the bits which two whole numbers share.
pub const BITWISE_AND: &str = "oarlock.bitwise_and";

const ORDERED: &[DType] = &[DType::F32, DType::I32, DType::I64, DType::Bool];

attributes! {
    struct Scale { factor: f32 }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let scale =
        OpSchema::typed("scale", |cx, _: Scale| cx.dense_f32::<1>().map(|_| vec![Output::InPlace(0)]));
    schemas.add(scale.row_wise().with_property(Property::RowBlocks).gradient(|cx| {
        let (op, grad) = (cx.op(), cx.grad()?);
        cx.set(0, |program| program.apply(op.clone(), &[grad]))
    }))?;

    schemas.add(schema("add", NUMBERS).with_property(Property::Addition).gradient(add_gradient))?;
    schemas.add(schema("sub", NUMBERS).gradient(sub_gradient))?;
    schemas.add(schema("mul", NUMBERS).gradient(mul_gradient))?;
    schemas.add(schema("div", NUMBERS).gradient(div_gradient))?;

    schemas.add(schema(BITWISE_AND, &[DType::I32, DType::I64]))?;

    schemas.add(schema("minimum", ORDERED).gradient(|cx| extreme_gradient(cx, 1)))?;
    schemas.add(schema("maximum", ORDERED).gradient(|cx| extreme_gradient(cx, 0)))?;
    // The derivative of the maximum in its first input. A tie is shared.
    schemas.add(schema("maximum_slope", F32))?;

    schemas.add(schema("pow", F32).gradient(pow_gradient))?;
    // The derivatives of a power in its base and its exponent, with their limits at 0.
    schemas.add(schema("pow_base_slope", F32))?;
    schemas.add(schema("pow_exponent_slope", F32))
}

pub(crate) fn add(program: &mut Program, a: Var, b: Var) -> Result<Var> {
    commutative(program, "add", a, b)
}

pub(crate) fn sub(program: &mut Program, a: Var, b: Var) -> Result<Var> {
    ordered(program, "sub", a, b)
}

pub(crate) fn mul(program: &mut Program, a: Var, b: Var) -> Result<Var> {
    commutative(program, "mul", a, b)
}

pub(crate) fn div(program: &mut Program, a: Var, b: Var) -> Result<Var> {
    ordered(program, "div", a, b)
}

pub(crate) fn scale(program: &mut Program, x: Var, factor: f32) -> Result<Var> {
    program.apply(Scale { factor }.op("scale"), &[x])
}

/// Repeats `a` first, if it is smaller than the result.
pub(crate) fn ordered(program: &mut Program, kind: &str, a: Var, b: Var) -> Result<Var> {
    let large = stretch(program, a, &[b]);
    let large = large.with_context(|| format!("{kind}({}, {})", program.describe(a), program.describe(b)))?;
    program.apply(Op::new(kind), &[large, b])
}

pub(crate) fn commutative(program: &mut Program, kind: &str, a: Var, b: Var) -> Result<Var> {
    let (a_type, b_type) = (program.var_type(a)?, program.var_type(b)?);
    let [a, b] = if a_type != b_type && stretches_to(a_type, b_type) { [b, a] } else { [a, b] };
    ordered(program, kind, a, b)
}

pub(crate) fn neg(program: &mut Program, x: Var) -> Result<Var> {
    let minus_one = match program.var_type(x)?.dtype() {
        DType::I32 => Tensor::scalar(-1i32),
        DType::I64 => Tensor::scalar(-1i64),
        _ => return scale(program, x, -1.0),
    };
    constant(program, &minus_one).and_then(|minus_one| mul(program, x, minus_one))
}

pub(crate) fn abs(program: &mut Program, x: Var) -> Result<Var> {
    match program.var_type(x)?.dtype() {
        DType::I32 | DType::I64 => {
            neg(program, x).and_then(|negated| commutative(program, "maximum", negated, x))
        }
        _ => program.apply(Op::new("abs"), &[x]),
    }
}

fn schema(kind: &str, dtypes: &'static [DType]) -> OpSchema {
    let schema = plain(kind, |cx| {
        let [a, b] = cx.exactly()?;
        ensure!(a.dtype() == b.dtype(), "dtypes differ: {a} and {b}");
        if !dtypes.contains(&a.dtype()) {
            let names: Vec<String> = dtypes.iter().map(DType::to_string).collect();
            bail!("the inputs must be {}, but one is {a}", names.join(" or "));
        }
        ensure!(stretches_to(b, a), "shapes differ: {b} does not broadcast to {a}");
        Ok(vec![Output::InPlace(0)])
    });
    schema.row_wise().with_property(Property::RowBlocks)
}

fn operands(cx: &GradContext<'_>) -> Result<[Var; 3]> {
    Ok([cx.grad()?, cx.inputs()[0], cx.inputs()[1]])
}

fn add_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let [grad, _, b] = operands(cx)?;
    cx.set(0, |_| Ok(grad))?;
    cx.set(1, |program| sum_like(program, grad, b))
}

fn sub_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let [grad, _, b] = operands(cx)?;
    cx.set(0, |_| Ok(grad))?;
    cx.set(1, |program| sum_like(program, grad, b).and_then(|sum| neg(program, sum)))
}

fn mul_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let [grad, a, b] = operands(cx)?;
    if a == b {
        return cx.set(0, |program| mul(program, grad, a).and_then(|half| scale(program, half, 2.0)));
    }
    cx.set(1, |program| mul(program, grad, a).and_then(|product| sum_like(program, product, b)))?;
    cx.set(0, |program| mul(program, grad, b))
}

fn div_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let ([grad, _, b], quotient) = (operands(cx)?, cx.outputs()[0]);
    let divided = div(cx.program(), grad, b)?;
    cx.set(1, |program| {
        let product = mul(program, divided, quotient)?;
        sum_like(program, product, b).and_then(|sum| neg(program, sum))
    })?;
    cx.set(0, |_| Ok(divided))
}

/// `winner` is the input that gets the gradient where the first input is the greater.
fn extreme_gradient(cx: &mut GradContext<'_>, winner: usize) -> Result<()> {
    let [grad, a, b] = operands(cx)?;
    let slopes = cx.program().apply(Op::new("maximum_slope"), &[a, b])?;
    let won = mul(cx.program(), slopes, grad)?;
    let [own, other] = [winner, 1 - winner].map(|input| cx.inputs()[input]);
    cx.set(1 - winner, |program| sub(program, grad, won).and_then(|rest| sum_like(program, rest, other)))?;
    cx.set(winner, |program| sum_like(program, won, own))
}

fn pow_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let [grad, a, b] = operands(cx)?;
    for (input, kind, operand) in [(1, "pow_exponent_slope", b), (0, "pow_base_slope", a)] {
        cx.set(input, |program| {
            let slopes = program.apply(Op::new(kind), &[a, b])?;
            mul(program, slopes, grad).and_then(|product| sum_like(program, product, operand))
        })?;
    }
    Ok(())
}
