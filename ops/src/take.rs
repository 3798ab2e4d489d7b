//! Picking entries along any axis by index. The name `gather` belongs to the collective.

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oarlock_backend::walk::around;
use oarlock_backend::{Element, Kernel};
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, GradContext, Layout, Op, OpSchema, Output, Program, ShapeContext, Var, VarType};

use crate::embedding::check_ids;
use crate::registry::{F32, INTEGERS};
use crate::strided::{self, by_size};
use crate::{Ops, Registry, axes, math};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let wrap = OpSchema::new("wrap_ids", |cx| {
        let [ids] = cx.op().count("height").and(cx.exactly())?;
        ensure!(
            INTEGERS.contains(&ids.dtype()) && !ids.is_sparse(),
            "the indices must be i32 or i64, but are {ids}"
        );
        Ok(vec![Output::New(ids.with_dtype(DType::I64))])
    });
    registry.define(wrap.row_wise(), INTEGERS, |request| {
        let height = request.op().count("height")?;
        Ok(if request.dtype() == DType::I32 {
            wrap_kernel::<i32>(height)
        } else {
            wrap_kernel::<i64>(height)
        })
    })?;

    registry.define(OpSchema::new("take", shape).row_wise().gradient(gradient), DType::ALL, |request| {
        let [len, inner] = around(&request.inputs()[0], request.op().count("dimension")?);
        Ok(by_size!(request.dtype(), Word => take_kernel::<Word>(len, inner)))
    })?;

    let take_grad = OpSchema::new("take_grad", |cx| {
        let [grad, ids] = cx.exactly()?;
        let x = grad.with_dims(axes::sizes(cx.op(), "dims")?);
        let matches = ids.layout() == Layout::Fixed && taken(cx.op(), &x, ids)? == *grad;
        ensure!(matches, "{grad} is not what {ids} takes from {x}");
        Ok(vec![Output::New(x)])
    });
    registry.define(take_grad.row_wise(), F32, |request| {
        let [len, inner] = around(&request.outputs()[0], request.op().count("dimension")?);
        Ok(Kernel::new(move |args| {
            let (grads, ids) = (args.input::<f32>(0), check_ids(args.input(1), len)?);
            let sums = args.output::<f32>(0);
            sums.fill(0.0);
            for (sums, grads) in math::rows_mut(sums, len * inner).zip(math::rows(grads, ids.len() * inner)) {
                for (grads, &id) in math::rows(grads, inner).zip(ids) {
                    strided::combine_run(&mut sums[id as usize * inner..][..inner], grads, |sum, grad| {
                        sum + grad
                    });
                }
            }
            Ok(())
        }))
    })
}

pub(crate) fn gather(program: &mut Program, x: Var, indices: Var, axis: isize) -> Result<Var> {
    let ty = program.var_type(x)?.clone();
    let dimension = axes::dimension("gather", &ty, axis)?;
    let ids = program.apply(Op::new("wrap_ids").with("height", ty.dims()[dimension] as i64), &[indices]);
    let ids = ids.context("gather")?;
    if ty.dtype() == DType::F32 && ty.layout() == Layout::Fixed && dimension == 0 {
        return program.embedding(x, ids);
    }
    program.apply(Op::new("take").with("dimension", dimension as i64), &[x, ids]).context("gather")
}

fn taken(op: &Op, x: &VarType, ids: &VarType) -> Result<VarType> {
    let dimension = axes::chosen_dimension(op, x)?;
    ensure!(ids.dtype() == DType::I64 && !ids.is_sparse(), "the indices must be dense i64, but are {ids}");
    let result = axes::splice(x, dimension, ids.dims());
    if ids.layout() == Layout::Fixed {
        return Ok(result);
    }
    ensure!(
        x.layout() == Layout::Fixed && dimension == 0,
        "the op mixes rows of the batch: indices with rows, {ids}, can only pick along axis 0 of a fixed value"
    );
    Ok(VarType::new(x.dtype(), ids.layout(), result.dims()))
}

fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [x, ids] = cx.exactly()?;
    Ok(vec![Output::New(taken(cx.op(), x, ids)?)])
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (operands, x) = ([cx.grad()?, cx.inputs()[1]], cx.var_type(cx.inputs()[0])?);
    let op =
        Op::new("take_grad").with("dimension", cx.op().int("dimension")?).with("dims", axes::attr(x.dims()));
    cx.set(0, |program| program.apply(op, &operands))
}

/// Widens the indices, and counts negative ones from the end.
fn wrap_kernel<T: Element + Into<i64>>(height: usize) -> Kernel {
    Kernel::new(move |args| {
        let given = args.input::<T>(0);
        let ids = args.output::<i64>(0);
        vectorized(
            #[inline(always)]
            || {
                for (id, &given) in ids.iter_mut().zip(given) {
                    // One that is too far back stays as it is, for the error to name.
                    let (given, wrapped) = (given.into(), given.into().wrapping_add(height as i64));
                    *id = if given < 0 && wrapped >= 0 { wrapped } else { given };
                }
            },
        );
        check_ids(ids, height).map(drop)
    })
}

/// Picks among `len` runs of `inner` elements, in each block of the first input.
pub(crate) fn take_kernel<T: Pod>(len: usize, inner: usize) -> Kernel {
    Kernel::new(move |args| {
        let (from, ids) = (cast_slice::<u8, T>(args.input_bytes(0)), check_ids(args.input(1), len)?);
        let to = cast_slice_mut::<u8, T>(args.output_bytes(0));
        vectorized(
            #[inline(always)]
            || {
                for (to, from) in math::rows_mut(to, ids.len() * inner).zip(math::rows(from, len * inner)) {
                    strided::with_short_len(
                        inner,
                        #[inline(always)]
                        |inner| {
                            for (to, &id) in math::rows_mut(to, inner).zip(ids) {
                                strided::copy_run(to, &from[id as usize * inner..][..inner]);
                            }
                        },
                    );
                }
            },
        );
        Ok(())
    })
}
