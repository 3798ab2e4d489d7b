//! NumPy's broadcasting: the common shape, the op that repeats a value to it, and the sum that undoes that.

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oarlock_backend::Kernel;
use oarlock_backend::walk::Walk;
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, Layout, Op, OpSchema, Output, Program, ShapeContext, Var, VarType};

use crate::axes::{self, rank};
use crate::strided::{self, by_size};
use crate::{Ops, Registry, reduce, sums};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let expand = OpSchema::new("expand", expand_shape).row_wise().gradient(|cx| {
        let (grad, x) = (cx.grad()?, cx.inputs()[0]);
        cx.set(0, |program| sum_like(program, grad, x))
    });
    registry.define(expand, DType::ALL, |request| {
        let walk = Walk::broadcast(&request.outputs()[0], &request.inputs()[0]);
        Ok(by_size!(request.dtype(), Word => read_kernel::<Word>(walk)))
    })
}

/// Fills the output with the elements of the first input that the walk visits.
pub(crate) fn read_kernel<T: Pod>(walk: Walk) -> Kernel {
    Kernel::new(move |args| {
        let from = cast_slice::<u8, T>(args.input_bytes(0));
        let to = cast_slice_mut(args.output_bytes(0));
        vectorized(
            #[inline(always)]
            || strided::combine(&walk, to, from, |_, value| value),
        );
        Ok(())
    })
}

/// A second input lends its varying axis.
fn expand_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let ([x @ like] | [x, like]) = cx.inputs() else { bail!("expected a value and perhaps its rows") };
    let large = VarType::new(x.dtype(), like.layout(), axes::sizes(cx.op(), "dims")?);
    ensure!(stretches_to(x, &large), "{x} does not broadcast to {large}");
    Ok(vec![Output::New(large)])
}

pub(crate) fn stretches_to(small: &VarType, large: &VarType) -> bool {
    common(large, small).is_ok_and(|common| common == *large)
}

/// The type that both broadcast to, with the dtype of `a`.
pub(crate) fn common(a: &VarType, b: &VarType) -> Result<VarType> {
    ensure!(!a.is_sparse() && !b.is_sparse(), "expected dense values, found {a} and {b}");
    let layout = if a.layout() == Layout::Fixed { b.layout() } else { a.layout() };
    let differ = || format!("shapes differ: {a} and {b} do not broadcast");
    ensure!([layout, Layout::Fixed].contains(&b.layout()), differ());
    let full_rank = rank(a).max(rank(b));
    for ty in [a, b] {
        let lines_up = match ty.layout() {
            Layout::Fixed => layout == Layout::Fixed || rank(ty) < full_rank || ty.dims()[0] == 1,
            _ => rank(ty) == full_rank,
        };
        ensure!(lines_up, "{}, since the rows of the batch must stay alone on axis 0", differ());
    }
    let from_end = |ty: &VarType, index| ty.dims().iter().rev().nth(index).copied().unwrap_or(1);
    let dims = (0..full_rank - usize::from(layout != Layout::Fixed)).rev().map(|index| {
        match (from_end(a, index), from_end(b, index)) {
            (1, dim) | (dim, 1) => Some(dim),
            (dim, other) => (dim == other).then_some(dim),
        }
    });
    Ok(VarType::new(a.dtype(), layout, dims.collect::<Option<Vec<_>>>().with_context(differ)?))
}

/// Repeats `x` to `dims`, behind the varying axis of `like` if that has one.
pub(crate) fn expand(program: &mut Program, x: Var, like: Var, dims: &[usize]) -> Result<Var> {
    let (ty, layout) = (program.var_type(x)?, program.var_type(like)?.layout());
    let op = Op::new("expand").with("dims", axes::attr(dims));
    match ty.layout() == layout {
        true if ty.dims() == dims => Ok(x),
        true => program.apply(op, &[x]),
        false => program.apply(op, &[x, like]),
    }
}

pub(crate) fn expand_rows(program: &mut Program, x: Var, like: Var) -> Result<Var> {
    let (ty, rows) = (program.var_type(x)?.clone(), program.var_type(like)?);
    let is_valid = ty.layout() == Layout::Fixed && rows.has_rows();
    ensure!(is_valid, "expand_rows takes a fixed value and one with rows, but found {ty} and {rows}");
    expand(program, x, like, ty.dims())
}

/// Repeats `x` to the shape that it has in common with `others`.
pub(crate) fn stretch(program: &mut Program, x: Var, others: &[Var]) -> Result<Var> {
    let (mut large, mut like) = (program.var_type(x)?.clone(), x);
    for &other in others {
        let ty = program.var_type(other)?;
        like = if large.layout() == Layout::Fixed { other } else { like };
        large = common(&large, ty)?;
    }
    expand(program, x, like, large.dims())
}

/// Sums a gradient over the axes along which `input` was repeated.
pub(crate) fn sum_like(program: &mut Program, mut grad: Var, input: Var) -> Result<Var> {
    let (small, large) = (program.var_type(input)?.clone(), program.var_type(grad)?.clone());
    let mut wanted = small.dims();
    if small.layout() == Layout::Fixed {
        wanted = &wanted[wanted.iter().take_while(|&&dim| dim == 1).count()..];
        let (leading, kept) = large.dims().split_at(large.dims().len() - wanted.len());
        grad = match large.layout() == Layout::Fixed && leading.iter().all(|&dim| dim == 1) {
            true => program.reshape(grad, kept)?,
            false => program.apply(sums::sum_to(kept), &[grad])?,
        };
    }
    let summed: Vec<bool> = wanted.iter().map(|&dim| dim == 1).collect();
    reduce::sum_dimensions(program, grad, &summed).and_then(|sums| program.reshape(sums, small.dims()))
}
