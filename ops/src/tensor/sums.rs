//! Sums over the leading axes or over each row, and the repetitions that are their gradients.

use anyhow::{Result, ensure};
use oarlock_ir::{
    Attributes, GradContext, Layout, Op, OpSchema, Output, Program, Property, Schemas, ShapeContext, Var,
    VarType,
};

use super::axes::{Dims, one_per_row, row_dims};
use crate::plain::plain;

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let sum_to = OpSchema::typed("sum_to", sum_to_shape)
        .sums_rows()
        .with_property(Property::RowBlocks)
        .gradient(|cx| repeat(cx, "repeat_to"));
    schemas.add(sum_to)?;

    let repeat_to = plain("repeat_to", |cx| {
        let [x, like] = cx.dense_f32()?;
        ensure!(repeats_in(x, like), "{x} does not repeat to {like}");
        Ok(vec![Output::New(like.clone())])
    });
    schemas.add(repeat_to.row_wise().with_property(Property::RowBlocks))?;

    let sum_columns =
        plain("sum_columns", |cx| Ok(vec![Output::New(one_per_row(&cx.dense_f32::<1>()?[0])?)]));
    schemas.add(
        sum_columns.row_wise().with_property(Property::RowBlocks).gradient(|cx| repeat(cx, "repeat_columns")),
    )?;

    let repeat_columns = plain("repeat_columns", |cx| {
        let [x, like] = cx.dense_f32()?;
        ensure!(*x == one_per_row(like)?, "{x} is not one value for each row of {like}");
        Ok(vec![Output::New(like.clone())])
    });
    schemas.add(repeat_columns.row_wise().with_property(Property::RowBlocks))
}

/// Sums over leading axes until `dims` are left.
pub(crate) fn sum_to(program: &mut Program, x: Var, dims: &[usize]) -> Result<Var> {
    program.apply(Dims { dims: dims.into() }.op("sum_to"), &[x])
}

pub(crate) fn sum_rows(program: &mut Program, x: Var) -> Result<Var> {
    let dims = row_dims(program.var_type(x)?).to_vec();
    sum_to(program, x, &dims)
}

pub(crate) fn sum_columns(program: &mut Program, x: Var) -> Result<Var> {
    program.apply(Op::new("sum_columns"), &[x])
}

/// Whether `small` is the same as `large`, or repeats along its leading axes.
fn repeats_in(small: &VarType, large: &VarType) -> bool {
    small == large || (small.layout() == Layout::Fixed && large.dims().ends_with(small.dims()))
}

fn sum_to_shape(cx: &ShapeContext<'_>, Dims { dims }: Dims) -> Result<Vec<Output>> {
    let [x] = cx.dense_f32()?;
    ensure!(x.dims().ends_with(&dims), "{dims:?} are not the trailing dimensions of {x}");
    Ok(vec![Output::New(VarType::fixed(x.dtype(), dims))])
}

fn repeat(cx: &mut GradContext<'_>, kind: &str) -> Result<()> {
    let operands = [cx.grad()?, cx.inputs()[0]];
    cx.set(0, |program| program.apply(Op::new(kind), &operands))
}
