//! Element-wise arithmetic, in place on the first input.

use anyhow::{Result, ensure};
use oarlock_backend::Kernel;
use oarlock_cpu::vectorized;
use oarlock_ir::{GradContext, Layout, Op, OpSchema, Output, Program, ShapeContext, Var, VarType};

use crate::activation::map_kernel;
use crate::registry::F32;
use crate::{Ops, Registry, math, sums};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let add = OpSchema::new("add", repeating_shape).row_wise().gradient(add_gradient);
    registry.define(add, F32, |_| Ok(repeating_kernel(|a, b| a + b)))?;
    let mul = OpSchema::new("mul", repeating_shape).row_wise().gradient(mul_gradient);
    registry.define(mul, F32, |_| Ok(repeating_kernel(|a, b| a * b)))?;

    let scale = OpSchema::new("scale", |cx| {
        cx.dense_f32::<1>().and(cx.op().float("factor"))?;
        Ok(vec![Output::InPlace(0)])
    });
    let scale = scale.row_wise().gradient(|cx| {
        let (op, grad) = (cx.op(), cx.grad()?);
        cx.set(0, |program| program.apply(op.clone(), &[grad]))
    });
    registry.define(scale, F32, |request| {
        let factor = request.op().float("factor")? as f32;
        Ok(map_kernel(move |x| x * factor))
    })?;

    let scale_rows = OpSchema::new("scale_rows", scale_rows_shape).row_wise().gradient(scale_rows_gradient);
    registry.define(scale_rows, F32, |request| Ok(scale_rows_kernel(sums::row_width(&request.inputs()[0]))))
}

/// Whether `small` is the same as `large`, or repeats along its leading axes.
pub(crate) fn repeats_in(small: &VarType, large: &VarType) -> bool {
    small == large || (small.layout() == Layout::Fixed && large.dims().ends_with(small.dims()))
}

fn repeating_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [a, b] = cx.dense_f32()?;
    ensure!(repeats_in(b, a), "shapes differ: {b} is neither {a} nor its trailing dimensions");
    Ok(vec![Output::InPlace(0)])
}

fn repeating_kernel(combine: impl Fn(f32, f32) -> f32 + Copy + Send + 'static) -> Kernel {
    Kernel::new(move |args| {
        let repeated = args.input::<f32>(1);
        let values = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                if let &[scalar] = repeated {
                    for value in values {
                        *value = combine(*value, scalar);
                    }
                    return;
                }
                for row in math::rows_mut(values, repeated.len()) {
                    for (value, &other) in row.iter_mut().zip(repeated) {
                        *value = combine(*value, other);
                    }
                }
            },
        );
        Ok(())
    })
}

/// Sums a gradient over the axes along which an input of type `input` was repeated.
fn undo_repeats(program: &mut Program, grad: Var, input: &VarType) -> Result<Var> {
    if program.var_type(grad)? == input {
        Ok(grad)
    } else {
        program.apply(sums::sum_to(input.dims()), &[grad])
    }
}

fn add_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, repeated) = (cx.grad()?, cx.var_type(cx.inputs()[1])?);
    cx.set(0, |_| Ok(grad))?;
    cx.set(1, |program| undo_repeats(program, grad, &repeated))
}

fn mul_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, a, b) = (cx.grad()?, cx.inputs()[0], cx.inputs()[1]);
    let repeated = cx.var_type(b)?;
    cx.set(1, |program| program.mul(grad, a).and_then(|product| undo_repeats(program, product, &repeated)))?;
    cx.set(0, |program| program.mul(grad, b))
}

fn scale_rows_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [x, factors] = cx.dense_f32()?;
    let per_row = sums::one_per_row(x)?;
    let is_column = factors.layout() != Layout::Fixed && *factors == per_row.with_dims([1]);
    ensure!(*factors == per_row || is_column, "{x} needs factors of type {per_row}, but they are {factors}");
    Ok(vec![Output::InPlace(0)])
}

fn scale_rows_kernel(width: usize) -> Kernel {
    Kernel::new(move |args| {
        let factors = args.input::<f32>(1);
        let values = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                for (row, &factor) in math::rows_mut(values, width).zip(factors) {
                    for value in row {
                        *value *= factor;
                    }
                }
            },
        );
        Ok(())
    })
}

fn scale_rows_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, x, factors) = (cx.grad()?, cx.inputs()[0], cx.inputs()[1]);
    let factor_type = cx.var_type(factors)?;
    cx.set(1, |program| {
        let product = program.mul(grad, x)?;
        let sums = program.sum_columns(product)?;
        if *program.var_type(sums)? == factor_type {
            return Ok(sums);
        }
        program.apply(Op::new("repeat_columns"), &[sums, factors])
    })?;
    cx.set(0, |program| program.scale_rows(grad, factors))
}
