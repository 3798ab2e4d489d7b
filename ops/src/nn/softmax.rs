//! Softmax and its logarithm, in place along the last axis.

use anyhow::{Result, ensure};
use oarlock_ir::{Op, Output, Program, Property, Schemas, ShapeContext, Var};

use crate::plain::plain;
use crate::tensor::{axes, view};

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    for (kind, grad_kind) in [("softmax", "softmax_grad"), ("log_softmax", "log_softmax_grad")] {
        schemas.add(plain(kind, shape).row_wise().with_property(Property::RowBlocks).gradient(
            move |cx| {
                let operands = [cx.grad()?, cx.outputs()[0]];
                cx.set(0, |program| program.apply(Op::new(grad_kind), &operands))
            },
        ))?;
        schemas.add(plain(grad_kind, grad_shape).row_wise().with_property(Property::RowBlocks))?;
    }
    Ok(())
}

pub(crate) fn along(program: &mut Program, kind: &str, x: Var, axis: isize) -> Result<Var> {
    axes::dimension(kind, program.var_type(x)?, axis)?;
    let last = view::swap(program, x, axis, -1)?;
    let result = program.apply(Op::new(kind), &[last])?;
    view::swap(program, result, axis, -1)
}

fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [x] = cx.dense_f32()?;
    ensure!(!x.dims().is_empty(), "{x} has no fixed last axis");
    Ok(vec![Output::InPlace(0)])
}

/// The inputs are a gradient, which changes in place, and a value of the same type.
fn grad_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [grad, y] = cx.dense_f32()?;
    ensure!(grad == y, "the gradient is {grad}, but the output is {y}");
    Ok(vec![Output::InPlace(0)])
}
