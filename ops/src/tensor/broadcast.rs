//! NumPy's broadcasting: the common shape, the op that repeats a value to it, and the sum that undoes that.

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{
    Attributes, Layout, OpSchema, Output, Program, Property, Schemas, ShapeContext, Var, VarType,
};

use super::axes::{Along, Dims, rank};
use super::view::reshape;
use super::{axes, sums};

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let repeat = OpSchema::typed("expand", expand_shape)
        .row_wise()
        .with_property(Property::RowBlocks)
        .gradient(|cx| {
            let (grad, x) = (cx.grad()?, cx.inputs()[0]);
            cx.set(0, |program| sum_like(program, grad, x))
        });
    schemas.add(repeat)?;

    let sum_along = OpSchema::typed("sum_along", |cx, Along { dimension }| {
        let [x] = cx.dense_f32()?;
        axes::check_dimension(x, dimension)?;
        Ok(vec![Output::New(axes::splice(x, dimension, &[1]))])
    });
    schemas.add(sum_along.row_wise().with_property(Property::RowBlocks).gradient(|cx| {
        let (grad, ty) = (cx.grad()?, cx.var_type(cx.inputs()[0])?);
        cx.set(0, |program| expand(program, grad, grad, ty.dims()))
    }))
}

/// A second input lends its varying axis.
fn expand_shape(cx: &ShapeContext<'_>, Dims { dims }: Dims) -> Result<Vec<Output>> {
    let ([x @ like] | [x, like]) = cx.inputs() else { bail!("expected a value and perhaps its rows") };
    let large = VarType::new(x.dtype(), like.layout(), dims);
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
    let op = Dims { dims: dims.into() }.op("expand");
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
            true => reshape(program, grad, kept)?,
            false => sums::sum_to(program, grad, kept)?,
        };
    }
    let summed: Vec<bool> = wanted.iter().map(|&dim| dim == 1).collect();
    sum_dimensions(program, grad, &summed).and_then(|sums| reshape(program, sums, small.dims()))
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
                x = reshape(program, x, &joined)?;
            }
            x = program.apply(Along { dimension }.op("sum_along"), &[x])?;
        }
    }
    let kept: Vec<usize> = marked.iter().map(|&(dim, summed)| if summed { 1 } else { dim }).collect();
    reshape(program, x, &kept)
}
