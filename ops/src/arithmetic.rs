//! Element-wise arithmetic, in place on the first input. The second is broadcast to it.

use anyhow::{Context, Result, bail, ensure};
use oarlock_backend::walk::Walk;
use oarlock_backend::{Args, Element, Kernel, KernelRequest, Tensor};
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, GradContext, Op, OpSchema, Output, Program, Var};

use crate::broadcast::{stretch, stretches_to, sum_like};
use crate::registry::F32;
use crate::{Ops, Registry, strided};

const NUMBERS: &[DType] = &[DType::F32, DType::I32, DType::I64];
const ORDERED: &[DType] = &[DType::F32, DType::I32, DType::I64, DType::Bool];

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    registry.define(schema("add", NUMBERS).gradient(add_gradient), NUMBERS, |request| {
        Ok(numeric_kernel(request, |a, b| a + b, i64::wrapping_add))
    })?;
    registry.define(schema("sub", NUMBERS).gradient(sub_gradient), NUMBERS, |request| {
        Ok(numeric_kernel(request, |a, b| a - b, i64::wrapping_sub))
    })?;
    registry.define(schema("mul", NUMBERS).gradient(mul_gradient), NUMBERS, |request| {
        Ok(numeric_kernel(request, |a, b| a * b, i64::wrapping_mul))
    })?;
    registry.define(schema("div", NUMBERS).gradient(div_gradient), NUMBERS, |request| {
        Ok(match request.dtype() {
            DType::F32 => float_kernel(request, |a, b| a / b),
            _ => integer_kernel(request, |a, b| (b != 0).then(|| a.wrapping_div(b))),
        })
    })?;
    // NaN wins on either side.
    registry.define(
        schema("minimum", ORDERED).gradient(|cx| extreme_gradient(cx, 1)),
        ORDERED,
        |request| Ok(numeric_kernel(request, |a, b| if a <= b || a.is_nan() { a } else { b }, i64::min)),
    )?;
    registry.define(
        schema("maximum", ORDERED).gradient(|cx| extreme_gradient(cx, 0)),
        ORDERED,
        |request| Ok(numeric_kernel(request, |a, b| if a >= b || a.is_nan() { a } else { b }, i64::max)),
    )?;
    // The derivative of the maximum in its first input. A tie is shared.
    registry.define(schema("maximum_slope", F32), F32, |request| {
        Ok(float_kernel(request, |a, b| if a == b { 0.5 } else { f32::from(a > b) }))
    })?;

    registry.define(schema("pow", F32).gradient(pow_gradient), F32, |request| {
        Ok(power_kernel(request, |a| a * a, f32::powf))
    })?;
    // The derivatives of a power in its base and its exponent, with their limits at 0.
    registry.define(schema("pow_base_slope", F32), F32, |request| {
        Ok(power_kernel(request, |a| 2.0 * a, |a, b| if b == 0.0 { 0.0 } else { b * a.powf(b - 1.0) }))
    })?;
    registry.define(schema("pow_exponent_slope", F32), F32, |request| {
        Ok(float_kernel(request, |a, b| if a == 0.0 && b >= 0.0 { 0.0 } else { a.powf(b) * a.ln() }))
    })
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
        _ => return program.scale(x, -1.0),
    };
    program.constant(&minus_one).and_then(|minus_one| program.mul(x, minus_one))
}

pub(crate) fn abs(program: &mut Program, x: Var) -> Result<Var> {
    match program.var_type(x)?.dtype() {
        DType::I32 | DType::I64 => neg(program, x).and_then(|negated| program.maximum(negated, x)),
        _ => program.apply(Op::new("abs"), &[x]),
    }
}

fn schema(kind: &str, dtypes: &'static [DType]) -> OpSchema {
    let schema = OpSchema::new(kind, |cx| {
        let [a, b] = cx.exactly()?;
        ensure!(a.dtype() == b.dtype(), "dtypes differ: {a} and {b}");
        if !dtypes.contains(&a.dtype()) {
            let names: Vec<String> = dtypes.iter().map(DType::to_string).collect();
            bail!("the inputs must be {}, but one is {a}", names.join(" or "));
        }
        ensure!(stretches_to(b, a), "shapes differ: {b} does not broadcast to {a}");
        Ok(vec![Output::InPlace(0)])
    });
    schema.row_wise()
}

fn walk(request: &KernelRequest<'_>) -> Walk {
    Walk::broadcast(&request.inputs()[0], &request.inputs()[1])
}

fn numeric_kernel(
    request: &KernelRequest<'_>,
    float: impl Fn(f32, f32) -> f32 + Copy + Send + 'static,
    integer: fn(i64, i64) -> i64,
) -> Kernel {
    match request.dtype() {
        DType::F32 => float_kernel(request, float),
        _ => integer_kernel(request, move |a, b| Some(integer(a, b))),
    }
}

fn float_kernel(
    request: &KernelRequest<'_>,
    rule: impl Fn(f32, f32) -> f32 + Copy + Send + 'static,
) -> Kernel {
    let walk = walk(request);
    Kernel::new(move |args| {
        combine_floats(&walk, args, rule);
        Ok(())
    })
}

fn combine_floats(walk: &Walk, args: &mut Args<'_>, rule: impl Fn(f32, f32) -> f32 + Copy) {
    let other = args.input(1);
    let values = args.output(0);
    vectorized(
        #[inline(always)]
        move || strided::combine(walk, values, other, rule),
    );
}

/// `squaring` is the rule for an exponent of 2, which is by far the most common.
fn power_kernel(
    request: &KernelRequest<'_>,
    squaring: impl Fn(f32) -> f32 + Copy + Send + 'static,
    rule: fn(f32, f32) -> f32,
) -> Kernel {
    let walk = walk(request);
    Kernel::new(move |args| {
        match args.input::<f32>(1) {
            [2.0] => combine_floats(&walk, args, move |a, _| squaring(a)),
            exponents => strided::combine(&walk, args.output(0), exponents, rule),
        }
        Ok(())
    })
}

/// Narrow integers are widened for the rule, which gives nothing for a division by zero.
fn integer_kernel(
    request: &KernelRequest<'_>,
    rule: impl Fn(i64, i64) -> Option<i64> + Copy + Send + 'static,
) -> Kernel {
    fn kernel<T: Element + Into<i64>>(
        walk: Walk,
        narrow: impl Fn(i64) -> T + Copy + Send + 'static,
        rule: impl Fn(i64, i64) -> Option<i64> + Copy + Send + 'static,
    ) -> Kernel {
        let stride = walk.loops[0].stride as usize;
        Kernel::new(move |args| {
            let (other, mut is_defined) = (args.input::<T>(1), true);
            let values = args.output::<T>(0);
            strided::for_each_run(&walk, values.len(), |start, at, len| {
                for (index, value) in values[start..][..len].iter_mut().enumerate() {
                    let result = rule((*value).into(), other[at + index * stride].into());
                    is_defined &= result.is_some();
                    *value = narrow(result.unwrap_or(0));
                }
            });
            ensure!(is_defined, "an integer is divided by zero");
            Ok(())
        })
    }
    match request.dtype() {
        DType::Bool => kernel(walk(request), |wide| wide as u8, rule),
        DType::I32 => kernel(walk(request), |wide| wide as i32, rule),
        _ => kernel(walk(request), |wide| wide, rule),
    }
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
    cx.set(1, |program| sum_like(program, grad, b).and_then(|sum| program.neg(sum)))
}

fn mul_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let [grad, a, b] = operands(cx)?;
    if a == b {
        return cx.set(0, |program| program.mul(grad, a).and_then(|half| program.scale(half, 2.0)));
    }
    cx.set(1, |program| program.mul(grad, a).and_then(|product| sum_like(program, product, b)))?;
    cx.set(0, |program| program.mul(grad, b))
}

fn div_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let ([grad, _, b], quotient) = (operands(cx)?, cx.outputs()[0]);
    let divided = cx.program().div(grad, b)?;
    cx.set(1, |program| {
        let product = program.mul(divided, quotient)?;
        sum_like(program, product, b).and_then(|sum| program.neg(sum))
    })?;
    cx.set(0, |_| Ok(divided))
}

/// `winner` is the input that gets the gradient where the first input is the greater.
fn extreme_gradient(cx: &mut GradContext<'_>, winner: usize) -> Result<()> {
    let [grad, a, b] = operands(cx)?;
    let slopes = cx.program().apply(Op::new("maximum_slope"), &[a, b])?;
    let won = cx.program().mul(slopes, grad)?;
    let [own, other] = [winner, 1 - winner].map(|input| cx.inputs()[input]);
    cx.set(1 - winner, |program| program.sub(grad, won).and_then(|rest| sum_like(program, rest, other)))?;
    cx.set(winner, |program| sum_like(program, won, own))
}

fn pow_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let [grad, a, b] = operands(cx)?;
    for (input, kind, operand) in [(1, "pow_exponent_slope", b), (0, "pow_base_slope", a)] {
        cx.set(input, |program| {
            let slopes = program.apply(Op::new(kind), &[a, b])?;
            program.mul(slopes, grad).and_then(|product| sum_like(program, product, operand))
        })?;
    }
    Ok(())
}
