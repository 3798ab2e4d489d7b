//! Sums and means over any axes, built from the sums along one dimension and over the rows.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{DType, Program, Tensor, Var};

use super::arithmetic::div;
use super::axes;
use super::axes::{rank, varying};
use super::broadcast::{expand, sum_dimensions};
use super::constant::constant;
use super::sums::sum_rows;
use super::view::reshape;

/// For each axis of `x`, whether it is among `chosen`.
fn mark(program: &Program, x: Var, chosen: &[isize]) -> Result<Vec<bool>> {
    let ty = program.var_type(x)?;
    ensure!(ty.dtype() == DType::F32 && !ty.is_sparse(), "expected dense f32, found {ty}");
    let mut marks = vec![false; rank(ty)];
    for &axis in chosen {
        ensure!(!std::mem::replace(&mut marks[axes::resolve(ty, axis)?], true), "axis {axis} is given twice");
    }
    Ok(marks)
}

pub(crate) fn sum(program: &mut Program, x: Var, chosen: &[isize], keep_dims: bool) -> Result<Var> {
    let marks = mark(program, x, chosen).context("reduce_sum")?;
    let ty = program.var_type(x)?.clone();
    let (over_rows, summed) = marks.split_at(varying(&ty));
    let (mut sums, mut dims) = (sum_dimensions(program, x, summed)?, Vec::new());
    if over_rows == [true] {
        sums = sum_rows(program, sums)?;
        dims.extend(keep_dims.then_some(1));
    }
    let kept = |(&dim, &summed): (&usize, &bool)| if summed { keep_dims.then_some(1) } else { Some(dim) };
    dims.extend(ty.dims().iter().zip(summed).filter_map(kept));
    reshape(program, sums, &dims)
}

pub(crate) fn mean(program: &mut Program, x: Var, chosen: &[isize], keep_dims: bool) -> Result<Var> {
    let marks = mark(program, x, chosen).context("reduce_mean")?;
    let ty = program.var_type(x)?;
    let (over_rows, summed) = marks.split_at(varying(ty));
    let count: usize = ty.dims().iter().zip(summed).filter(|axis| *axis.1).map(|axis| axis.0).product();
    let mut count = constant(program, &Tensor::scalar(count as f32))?;
    if over_rows == [true] {
        count = expand(program, count, x, &[]).and_then(|each| sum_rows(program, each))?;
    }
    sum(program, x, chosen, keep_dims).and_then(|sums| div(program, sums, count))
}
