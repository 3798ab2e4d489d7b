//! Multiplying in place by a constant, or by a factor for each row.

use anyhow::{Result, ensure};
use oarlock_backend::Kernel;
use oarlock_cpu::vectorized;
use oarlock_ir::{GradContext, Layout, Op, OpSchema, Output, ShapeContext};

use crate::activation::map_kernel;
use crate::registry::F32;
use crate::{Ops, Registry, math, sums};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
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
