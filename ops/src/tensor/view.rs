//! Ops that rearrange or select elements: reshape, transpose and slice.
//!
//! The last two read each entry through `strides` from an `offset`, and `unview` writes it back.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{
    Attributes, GradContext, OpSchema, Output, Program, Property, Role, Schemas, Var, VarType, attributes,
};

use super::axes;
use super::axes::{Dims, dense_strides, rank, varying};

attributes! {
    /// The attributes of `slice`, `transpose` and `unview`.
    pub struct View {
        /// The dimensions of the result.
        pub dims: Vec<usize>,
        /// For each dimension of the part, the distance between neighbours in the whole.
        pub strides: Vec<i64>,
        /// Where the part's first element lies in the whole.
        pub offset: usize,
    }
}

impl View {
    /// All of a dense entry with these dimensions.
    pub fn whole(dims: &[usize]) -> Self {
        Self { dims: dims.into(), strides: dense_strides(dims), offset: 0 }
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let schema = OpSchema::typed("reshape", |cx, Dims { dims }| {
        cx.exactly::<1>()?;
        Ok(vec![Output::Reshaped(0, dims)])
    });
    schemas.add(schema.with_role(Role::Copy).with_property(Property::RowBlocks).gradient(|cx| {
        let (grad, ty) = (cx.grad()?, cx.var_type(cx.inputs()[0])?);
        cx.set(0, |program| reshape(program, grad, ty.dims()))
    }))?;

    for kind in ["slice", "transpose"] {
        let schema = OpSchema::typed(kind, |cx, view: View| {
            let [whole] = cx.exactly()?;
            let part = whole.with_dims(&view.dims);
            check_view(&view, &part, whole).map(|()| vec![Output::New(part)])
        });
        schemas.add(
            schema
                .row_wise()
                .with_property(Property::RowBlocks)
                .with_property(Property::View)
                .gradient(gradient),
        )?;
    }

    let unview = OpSchema::typed("unview", |cx, view: View| {
        let [part] = cx.dense_f32()?;
        let whole = part.with_dims(&view.dims);
        check_view(&view, part, &whole).map(|()| vec![Output::New(whole)])
    });
    schemas.add(unview.row_wise().with_property(Property::RowBlocks).with_property(Property::Unview))
}

/// Every element of the view must lie within its own entry.
pub(super) fn check_view(view: &View, part: &VarType, whole: &VarType) -> Result<()> {
    part.validate().and(whole.validate())?;
    let (strides, offset) = (&view.strides, view.offset as i128);
    ensure!(strides.len() == part.dims().len() && !whole.is_sparse(), "{part} is no view of {whole}");
    let spans = part.dims().iter().zip(strides).map(|(&dim, &stride)| (dim as i128 - 1) * i128::from(stride));
    let (first, last) =
        spans.fold((offset, offset), |(first, last), span| (first + span.min(0), last + span.max(0)));
    let is_inside = part.width() == 0 || (first >= 0 && last < whole.width() as i128);
    ensure!(is_inside, "the view {part} reaches outside {whole}");
    Ok(())
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (op, grad, whole) = (cx.op(), cx.grad()?, cx.var_type(cx.inputs()[0])?);
    let unview = View { dims: whole.dims().into(), ..View::of(op)? }.op("unview");
    cx.set(0, |program| program.apply(unview, &[grad]))
}

pub(crate) fn reshape(program: &mut Program, x: Var, dims: &[usize]) -> Result<Var> {
    let ty = program.var_type(x)?;
    if ty.dims() == dims {
        return Ok(x);
    }
    let new = ty.with_dims(dims);
    new.validate().context("reshape")?;
    ensure!(new.width() == ty.width(), "reshape: {ty} cannot become {new}");
    // Sequences keep their type with their storage, so they are copied.
    let op = match ty.is_growable() {
        true => View::whole(dims).op("slice"),
        false => Dims { dims: dims.into() }.op("reshape"),
    };
    program.apply(op, &[x])
}

pub(crate) fn transpose(program: &mut Program, x: Var, permutation: &[usize]) -> Result<Var> {
    let ty = program.var_type(x)?;
    let is_permutation =
        permutation.len() == rank(ty) && (0..rank(ty)).all(|axis| permutation.contains(&axis));
    ensure!(is_permutation, "transpose: {permutation:?} is no order of the axes of {ty}");
    let (leading, fixed) = permutation.split_at(varying(ty));
    ensure!(
        leading.iter().all(|&axis| axis == 0),
        "transpose: {permutation:?} mixes rows of the batch, which must stay axis 0 of {ty}"
    );
    let (sources, old_strides) = (fixed.iter().map(|axis| axis - leading.len()), dense_strides(ty.dims()));
    let (dims, strides): (Vec<_>, Vec<_>) = sources.map(|old| (ty.dims()[old], old_strides[old])).unzip();
    if fixed.iter().zip(&dims).filter(|axis| *axis.1 != 1).is_sorted_by_key(|axis| axis.0) {
        return reshape(program, x, &dims);
    }
    program.apply(View { dims, strides, offset: 0 }.op("transpose"), &[x])
}

/// Exchanges two axes.
pub(crate) fn swap(program: &mut Program, x: Var, a: isize, b: isize) -> Result<Var> {
    let ty = program.var_type(x)?;
    let mut permutation: Vec<usize> = (0..rank(ty)).collect();
    permutation.swap(axes::resolve(ty, a)?, axes::resolve(ty, b)?);
    transpose(program, x, &permutation)
}

pub(crate) fn slice(
    program: &mut Program,
    x: Var,
    axis: isize,
    start: i64,
    end: i64,
    step: i64,
) -> Result<Var> {
    let ty = program.var_type(x)?;
    let dimension = axes::dimension("slice", ty, axis)?;
    ensure!(step != 0, "slice: the step must not be 0");
    let len = ty.dims()[dimension] as i64;
    let bound =
        |index: i64, low: i64, high: i64| (if index < 0 { index + len } else { index }).max(low).min(high);
    let (start, span) = match step > 0 {
        true => (bound(start, 0, len), bound(end, 0, len) - bound(start, 0, len)),
        false => (bound(start, 0, len - 1), bound(start, 0, len - 1) - bound(end, -1, len - 1)),
    };
    let count = (span.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
    let part = axes::splice(ty, dimension, &[count]);
    if part == *ty && (step == 1 || count <= 1) {
        return Ok(x);
    }
    let mut strides = dense_strides(ty.dims());
    let offset = (start.max(0) * strides[dimension]) as usize;
    strides[dimension] *= if count > 1 { step } else { 1 };
    program.apply(View { dims: part.dims().into(), strides, offset }.op("slice"), &[x])
}

pub(crate) fn split(program: &mut Program, x: Var, axis: isize, sizes: &[usize]) -> Result<Vec<Var>> {
    let ty = program.var_type(x)?;
    let len = ty.dims()[axes::dimension("split", ty, axis)?];
    let total = sizes.iter().try_fold(0, |total: usize, &size| total.checked_add(size));
    ensure!(total == Some(len), "split: {sizes:?} do not add up to axis {axis} of {ty}");
    let mut end = 0;
    let part = |&size: &usize| {
        end += size as i64;
        slice(program, x, axis, end - size as i64, end, 1)
    };
    sizes.iter().map(part).collect()
}
