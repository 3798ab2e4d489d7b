//! Sums and means over any axes.

use anyhow::{Context, Result, ensure};
use oarlock_backend::walk::around;
use oarlock_backend::{Kernel, Tensor};
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, Op, OpSchema, Output, Program, Var};

use crate::axes::{self, varying};
use crate::registry::F32;
use crate::{Ops, Registry, broadcast, math, strided};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let schema = OpSchema::new("sum_along", |cx| {
        let [x] = cx.dense_f32()?;
        Ok(vec![Output::New(axes::splice(x, axes::chosen_dimension(cx.op(), x)?, &[1]))])
    });
    let schema = schema.row_wise().gradient(|cx| {
        let (grad, ty) = (cx.grad()?, cx.var_type(cx.inputs()[0])?);
        cx.set(0, |program| program.expand(grad, ty.dims()))
    });
    registry.define(schema, F32, |request| {
        let [len, inner] = around(&request.inputs()[0], request.op().count("dimension")?);
        Ok(Kernel::new(move |args| {
            let values = args.input::<f32>(0);
            let sums = args.output::<f32>(0);
            sums.fill(0.0);
            vectorized(
                #[inline(always)]
                || {
                    for (sums, block) in math::rows_mut(sums, inner).zip(math::rows(values, len * inner)) {
                        sum_block(block, sums);
                    }
                },
            );
            Ok(())
        }))
    })
}

/// Adds up the rows of `block`.
#[inline(always)]
fn sum_block(block: &[f32], sums: &mut [f32]) {
    if let [sum] = sums {
        *sum = strided::sum(block);
        return;
    }
    let done = sum_strips::<16>(block, sums, 0);
    let done = sum_strips::<4>(block, sums, done);
    sum_strips::<1>(block, sums, done);
}

/// Sums as many strips of `N` columns as fit after `start`, in registers, and returns their end.
#[inline(always)]
fn sum_strips<const N: usize>(block: &[f32], sums: &mut [f32], mut start: usize) -> usize {
    while start + N <= sums.len() {
        let (mut running, mut at) = ([0.0; N], start);
        while let Some(strip) = block.get(at..at + N) {
            math::add_to(&mut running, strip);
            at += sums.len();
        }
        sums[start..][..N].copy_from_slice(&running);
        start += N;
    }
    start
}

/// Sums over each fixed dimension that is marked, and leaves a 1 there.
pub(crate) fn sum_dimensions(program: &mut Program, mut x: Var, summed: &[bool]) -> Result<Var> {
    let dims = program.var_type(x)?.dims().to_vec();
    let marked: Vec<(usize, bool)> = dims.into_iter().zip(summed.iter().copied()).collect();
    // Neighbours are joined, so that one op sums them all.
    let groups = || marked.chunk_by(|a, b| a.1 == b.1);
    let joined: Vec<usize> = groups().map(|group| group.iter().map(|axis| axis.0).product()).collect();
    for (dimension, group) in groups().enumerate().filter(|(dimension, _)| joined[*dimension] != 1) {
        if group[0].1 {
            if program.var_type(x)?.dims().len() != joined.len() {
                x = program.reshape(x, &joined)?;
            }
            x = program.apply(Op::new("sum_along").with("dimension", dimension as i64), &[x])?;
        }
    }
    let kept: Vec<usize> = marked.iter().map(|&(dim, summed)| if summed { 1 } else { dim }).collect();
    program.reshape(x, &kept)
}

/// For each axis of `x`, whether it is among `chosen`.
fn mark(program: &Program, x: Var, chosen: &[isize]) -> Result<Vec<bool>> {
    let ty = program.var_type(x)?;
    ensure!(ty.dtype() == DType::F32 && !ty.is_sparse(), "expected dense f32, found {ty}");
    let mut marks = vec![false; axes::rank(ty)];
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
        sums = program.sum_rows(sums)?;
        dims.extend(keep_dims.then_some(1));
    }
    let kept = |(&dim, &summed): (&usize, &bool)| if summed { keep_dims.then_some(1) } else { Some(dim) };
    dims.extend(ty.dims().iter().zip(summed).filter_map(kept));
    program.reshape(sums, &dims)
}

pub(crate) fn mean(program: &mut Program, x: Var, chosen: &[isize], keep_dims: bool) -> Result<Var> {
    let marks = mark(program, x, chosen).context("reduce_mean")?;
    let ty = program.var_type(x)?;
    let (over_rows, summed) = marks.split_at(varying(ty));
    let count: usize = ty.dims().iter().zip(summed).filter(|axis| *axis.1).map(|axis| axis.0).product();
    let mut count = program.constant(&Tensor::scalar(count as f32))?;
    if over_rows == [true] {
        count = broadcast::expand(program, count, x, &[]).and_then(|each| program.sum_rows(each))?;
    }
    sum(program, x, chosen, keep_dims).and_then(|sums| program.div(sums, count))
}
