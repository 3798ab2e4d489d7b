//! Ops that rearrange or select elements: reshape, transpose and slice.
//!
//! The last two read each entry through `strides` from an `offset`, and `unview` writes it back.

use anyhow::{Context, Result, ensure};
use oarlock_backend::Kernel;
use oarlock_backend::walk::{Walk, dense_strides};
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, GradContext, Op, OpSchema, Output, Program, Role, Var, VarType};

use crate::axes::{self, varying};
use crate::broadcast::read_kernel;
use crate::registry::F32;
use crate::strided::{self, by_size};
use crate::{Ops, Registry};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let reshape = OpSchema::new("reshape", |cx| {
        cx.exactly::<1>()?;
        Ok(vec![Output::Reshaped(0, axes::sizes(cx.op(), "dims")?)])
    });
    registry.add_op(reshape.with_role(Role::Copy).gradient(|cx| {
        let (grad, ty) = (cx.grad()?, cx.var_type(cx.inputs()[0])?);
        cx.set(0, |program| program.reshape(grad, ty.dims()))
    }))?;

    for kind in ["slice", "transpose"] {
        let schema = OpSchema::new(kind, |cx| {
            let [whole] = cx.exactly()?;
            let part = whole.with_dims(axes::sizes(cx.op(), "dims")?);
            check_view(cx.op(), &part, whole).map(|()| vec![Output::New(part)])
        });
        registry.define(schema.row_wise().gradient(gradient), DType::ALL, |request| {
            let walk = Walk::view(request.op(), &request.outputs()[0], &request.inputs()[0])?;
            Ok(by_size!(request.dtype(), Word => read_kernel::<Word>(walk)))
        })?;
    }

    let unview = OpSchema::new("unview", |cx| {
        let [part] = cx.dense_f32()?;
        let whole = part.with_dims(axes::sizes(cx.op(), "dims")?);
        check_view(cx.op(), part, &whole).map(|()| vec![Output::New(whole)])
    });
    registry.define(unview.row_wise(), F32, |request| {
        Ok(write_kernel(Walk::view(request.op(), &request.inputs()[0], &request.outputs()[0])?))
    })
}

/// Every element of the view must lie within its own entry.
fn check_view(op: &Op, part: &VarType, whole: &VarType) -> Result<()> {
    part.validate().and(whole.validate())?;
    let (strides, offset) = (op.ints("strides")?, op.count("offset")? as i128);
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
    let unview = view_op("unview", whole.dims(), op.ints("strides")?.to_vec(), op.int("offset")?);
    cx.set(0, |program| program.apply(unview, &[grad]))
}

/// Puts the input's elements where the walk says, with zeros between them.
fn write_kernel(walk: Walk) -> Kernel {
    Kernel::new(move |args| {
        let from = args.input::<f32>(0);
        let to = args.output::<f32>(0);
        if from.len() != to.len() {
            to.fill(0.0);
        }
        let stride = walk.loops[0].stride;
        vectorized(
            #[inline(always)]
            || {
                strided::for_each_run(
                    &walk,
                    from.len(),
                    #[inline(always)]
                    |start, mut at, len| {
                        if stride == 1 {
                            return strided::copy_run(&mut to[at..][..len], &from[start..][..len]);
                        }
                        for &value in &from[start..][..len] {
                            to[at] = value;
                            at = at.wrapping_add_signed(stride);
                        }
                    },
                );
            },
        );
        Ok(())
    })
}

fn view_op(kind: &str, dims: &[usize], strides: Vec<i64>, offset: i64) -> Op {
    Op::new(kind).with("dims", axes::attr(dims)).with("strides", strides).with("offset", offset)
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
        true => view_op("slice", dims, axes::attr(&dense_strides(dims)), 0),
        false => Op::new("reshape").with("dims", axes::attr(dims)),
    };
    program.apply(op, &[x])
}

pub(crate) fn transpose(program: &mut Program, x: Var, permutation: &[usize]) -> Result<Var> {
    let ty = program.var_type(x)?;
    let is_permutation =
        permutation.len() == axes::rank(ty) && (0..axes::rank(ty)).all(|axis| permutation.contains(&axis));
    ensure!(is_permutation, "transpose: {permutation:?} is no order of the axes of {ty}");
    let (leading, fixed) = permutation.split_at(varying(ty));
    ensure!(
        leading.iter().all(|&axis| axis == 0),
        "transpose: {permutation:?} mixes rows of the batch, which must stay axis 0 of {ty}"
    );
    let reorder = |sizes: &[usize]| fixed.iter().map(|axis| sizes[axis - leading.len()]).collect::<Vec<_>>();
    let (dims, strides) = (reorder(ty.dims()), reorder(&dense_strides(ty.dims())));
    if fixed.iter().zip(&dims).filter(|axis| *axis.1 != 1).is_sorted_by_key(|axis| axis.0) {
        return reshape(program, x, &dims);
    }
    program.apply(view_op("transpose", &dims, axes::attr(&strides), 0), &[x])
}

/// Exchanges two axes.
pub(crate) fn swap(program: &mut Program, x: Var, [a, b]: [isize; 2]) -> Result<Var> {
    let ty = program.var_type(x)?;
    let mut permutation: Vec<usize> = (0..axes::rank(ty)).collect();
    permutation.swap(axes::resolve(ty, a)?, axes::resolve(ty, b)?);
    transpose(program, x, &permutation)
}

pub(crate) fn slice(program: &mut Program, x: Var, axis: isize, [start, end, step]: [i64; 3]) -> Result<Var> {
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
    let mut strides = axes::attr(&dense_strides(ty.dims()));
    let offset = start.max(0) * strides[dimension];
    strides[dimension] *= if count > 1 { step } else { 1 };
    program.apply(view_op("slice", part.dims(), strides, offset), &[x])
}

pub(crate) fn split(program: &mut Program, x: Var, axis: isize, sizes: &[usize]) -> Result<Vec<Var>> {
    let ty = program.var_type(x)?;
    let len = ty.dims()[axes::dimension("split", ty, axis)?];
    let total = sizes.iter().try_fold(0, |total: usize, &size| total.checked_add(size));
    ensure!(total == Some(len), "split: {sizes:?} do not add up to axis {axis} of {ty}");
    let mut end = 0;
    let part = |&size: &usize| {
        end += size as i64;
        slice(program, x, axis, [end - size as i64, end, 1])
    };
    sizes.iter().map(part).collect()
}
