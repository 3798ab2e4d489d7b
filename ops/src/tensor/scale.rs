//! Multiplying each row by its own factor, in place.

use anyhow::{Result, ensure};
use oarlock_ir::{GradContext, Layout, Op, Output, Program, Property, Schemas, ShapeContext, Var};

use super::arithmetic::mul;
use super::axes::one_per_row;
use super::sums::sum_columns;
use crate::plain::plain;

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    schemas.add(
        plain("scale_rows", scale_rows_shape)
            .row_wise()
            .with_property(Property::RowBlocks)
            .gradient(scale_rows_gradient),
    )
}

pub(crate) fn scale_rows(program: &mut Program, x: Var, factors: Var) -> Result<Var> {
    program.apply(Op::new("scale_rows"), &[x, factors])
}

fn scale_rows_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [x, factors] = cx.dense_f32()?;
    let per_row = one_per_row(x)?;
    let is_column = factors.layout() != Layout::Fixed && *factors == per_row.with_dims([1]);
    ensure!(*factors == per_row || is_column, "{x} needs factors of type {per_row}, but they are {factors}");
    Ok(vec![Output::InPlace(0)])
}

fn scale_rows_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, x, factors) = (cx.grad()?, cx.inputs()[0], cx.inputs()[1]);
    let factor_type = cx.var_type(factors)?;
    cx.set(1, |program| {
        let product = mul(program, grad, x)?;
        let sums = sum_columns(program, product)?;
        if *program.var_type(sums)? == factor_type {
            return Ok(sums);
        }
        program.apply(Op::new("repeat_columns"), &[sums, factors])
    })?;
    cx.set(0, |program| scale_rows(program, grad, factors))
}
