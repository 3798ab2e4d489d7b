//! Joining values along an axis.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{Attributes, GradContext, OpSchema, Output, Program, Property, Schemas, ShapeContext, Var};

use super::axes;
use super::axes::{Along, varying};
use super::view::slice;

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    schemas.add(
        OpSchema::typed("concat", shape).row_wise().with_property(Property::RowBlocks).gradient(gradient),
    )
}

pub(crate) fn concat(program: &mut Program, parts: &[Var], axis: isize) -> Result<Var> {
    let first = *parts.first().context("concat needs at least one value")?;
    let dimension = axes::dimension("concat", program.var_type(first)?, axis)?;
    program.apply(Along { dimension }.op("concat"), parts)
}

fn shape(cx: &ShapeContext<'_>, Along { dimension }: Along) -> Result<Vec<Output>> {
    let first = cx.inputs().first().context("expected at least one input")?;
    axes::check_dimension(first, dimension)?;
    let mut total = 0usize;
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
    let (grad, dimension, mut start) = (cx.grad()?, Along::of(cx.op())?.dimension, 0);
    for (index, &part) in cx.inputs().iter().enumerate() {
        let ty = cx.var_type(part)?;
        let (axis, end) = (dimension + varying(&ty), start + ty.dims()[dimension] as i64);
        cx.set(index, |program| slice(program, grad, axis as isize, start, end, 1))?;
        start = end;
    }
    Ok(())
}
