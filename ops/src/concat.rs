//! Joining values along an axis.

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oarlock_backend::Kernel;
use oarlock_backend::walk::around;
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, GradContext, Op, OpSchema, Output, Program, ShapeContext, Var};

use crate::strided::{self, by_size};
use crate::{Ops, Registry, axes, math};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    registry.define(OpSchema::new("concat", shape).row_wise().gradient(gradient), DType::ALL, |request| {
        let dimension = request.op().count("dimension")?;
        let widths = request.inputs().iter().map(|ty| around(ty, dimension).iter().product()).collect();
        Ok(by_size!(request.dtype(), Word => kernel::<Word>(widths)))
    })
}

pub(crate) fn concat(program: &mut Program, parts: &[Var], axis: isize) -> Result<Var> {
    let first = *parts.first().context("concat needs at least one value")?;
    let dimension = axes::dimension("concat", program.var_type(first)?, axis)?;
    program.apply(Op::new("concat").with("dimension", dimension as i64), parts)
}

fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let first = cx.inputs().first().context("expected at least one input")?;
    let (dimension, mut total) = (axes::chosen_dimension(cx.op(), first)?, 0usize);
    for part in cx.inputs() {
        let len = part.dims().get(dimension).copied().unwrap_or(0);
        ensure!(
            *part == axes::splice(first, dimension, &[len]),
            "{first} and {part} differ off the joined axis"
        );
        total = total.saturating_add(len);
    }
    Ok(vec![Output::New(axes::splice(first, dimension, &[total]))])
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, dimension, mut start) = (cx.grad()?, cx.op().count("dimension")?, 0);
    for (index, &part) in cx.inputs().iter().enumerate() {
        let ty = cx.var_type(part)?;
        let (axis, end) = (dimension + axes::varying(&ty), start + ty.dims()[dimension] as i64);
        cx.set(index, |program| program.slice(grad, axis as isize, start, end, 1))?;
        start = end;
    }
    Ok(())
}

/// Each input has rows of its own width, and the output's rows hold one of each.
fn kernel<T: Pod>(widths: Vec<usize>) -> Kernel {
    let total = widths.iter().sum();
    Kernel::new(move |args| {
        let mut start = 0;
        for (index, &width) in widths.iter().enumerate() {
            let from = cast_slice::<u8, T>(args.input_bytes(index));
            let to = cast_slice_mut(args.output_bytes(0));
            vectorized(
                #[inline(always)]
                || {
                    for (to, from) in math::rows_mut(to, total).zip(math::rows(from, width)) {
                        strided::copy_run(&mut to[start..][..width], from);
                    }
                },
            );
            start += width;
        }
        Ok(())
    })
}
