//! Sums along axes, and the repetitions that are their gradients.

use anyhow::{Context, Result, ensure};
use oarlock_backend::Kernel;
use oarlock_cpu::vectorized;
use oarlock_ir::{GradContext, Layout, Op, OpSchema, Output, ShapeContext, VarType};

use crate::registry::F32;
use crate::{Registry, math};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let sum_to = OpSchema::new("sum_to", sum_to_shape).sums_rows().gradient(|cx| repeat(cx, "repeat_to"));
    registry.define(sum_to, F32, |_| {
        Ok(Kernel::new(|args| {
            let values = args.input::<f32>(0);
            sum_rows(values, args.output(0));
            Ok(())
        }))
    })?;

    let repeat_to = OpSchema::new("repeat_to", |cx| {
        let [x, like] = cx.dense_f32()?;
        ensure!(repeats_in(x, like), "{x} does not repeat to {like}");
        Ok(vec![Output::New(like.clone())])
    });
    registry.define(repeat_to.row_wise(), F32, |_| {
        Ok(Kernel::new(|args| {
            let values = args.input::<f32>(0);
            math::rows_mut(args.output(0), values.len()).for_each(|row| row.copy_from_slice(values));
            Ok(())
        }))
    })?;

    let sum_columns =
        OpSchema::new("sum_columns", |cx| Ok(vec![Output::New(one_per_row(&cx.dense_f32::<1>()?[0])?)]));
    registry.define(sum_columns.row_wise().gradient(|cx| repeat(cx, "repeat_columns")), F32, |request| {
        let width = row_width(&request.inputs()[0]);
        Ok(Kernel::new(move |args| {
            let values = args.input::<f32>(0);
            for (row, sum) in args.output::<f32>(0).iter_mut().enumerate() {
                *sum = values[row * width..][..width].iter().fold(0.0, |sum, value| sum + value);
            }
            Ok(())
        }))
    })?;

    let repeat_columns = OpSchema::new("repeat_columns", |cx| {
        let [x, like] = cx.dense_f32()?;
        ensure!(*x == one_per_row(like)?, "{x} is not one value for each row of {like}");
        Ok(vec![Output::New(like.clone())])
    });
    registry.define(repeat_columns.row_wise(), F32, |request| {
        let width = row_width(&request.outputs()[0]);
        Ok(Kernel::new(move |args| {
            let values = args.input::<f32>(0);
            math::rows_mut(args.output(0), width).zip(values).for_each(|(row, &value)| row.fill(value));
            Ok(())
        }))
    })
}

/// The op that sums over leading axes until `dims` are left.
pub(crate) fn sum_to(dims: &[usize]) -> Op {
    Op::new("sum_to").with("dims", dims.iter().map(|&dim| dim as i64).collect::<Vec<_>>())
}

/// The dimensions after axis 0.
pub(crate) fn row_dims(ty: &VarType) -> &[usize] {
    if ty.layout() == Layout::Fixed { ty.dims().get(1..).unwrap_or(&[]) } else { ty.dims() }
}

pub(crate) fn row_width(ty: &VarType) -> usize {
    row_dims(ty).iter().product()
}

/// The type with axis 0 of `ty` and nothing else.
pub(crate) fn one_per_row(ty: &VarType) -> Result<VarType> {
    let kept = usize::from(ty.layout() == Layout::Fixed);
    Ok(ty.with_dims(ty.dims().get(..kept).with_context(|| format!("{ty} has no rows"))?))
}

/// Whether `small` is the same as `large`, or repeats along its leading axes.
fn repeats_in(small: &VarType, large: &VarType) -> bool {
    small == large || (small.layout() == Layout::Fixed && large.dims().ends_with(small.dims()))
}

fn sum_to_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let ([x], dims) = (cx.dense_f32()?, cx.op().ints("dims")?);
    let kept = &x.dims()[x.dims().len().saturating_sub(dims.len())..];
    let matches = kept.iter().map(|&dim| dim as i64).eq(dims.iter().copied());
    ensure!(matches, "{dims:?} are not the trailing dimensions of {x}");
    Ok(vec![Output::New(VarType::fixed(x.dtype(), kept))])
}

fn repeat(cx: &mut GradContext<'_>, kind: &str) -> Result<()> {
    let operands = [cx.grad()?, cx.inputs()[0]];
    cx.set(0, |program| program.apply(Op::new(kind), &operands))
}

/// Adds up the rows of `values`, in order, into `sums`.
pub(crate) fn sum_rows(values: &[f32], sums: &mut [f32]) {
    /// Columns summed at a time, which is few enough to stay in registers.
    const STRIP: usize = 64;
    let width = sums.len();
    vectorized(
        #[inline(always)]
        move || {
            let (strips, rest) = sums.as_chunks_mut::<STRIP>();
            for (index, strip) in strips.iter_mut().enumerate() {
                let mut running = [0.0; STRIP];
                for row in math::rows(values, width) {
                    math::add_to(&mut running, &row[index * STRIP..][..STRIP]);
                }
                *strip = running;
            }
            rest.fill(0.0);
            for row in math::rows(values, width) {
                math::add_to(rest, &row[width - rest.len()..]);
            }
        },
    );
}
