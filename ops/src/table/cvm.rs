//! The continuous-value model: show and click become features, or are dropped.
//!
//! The backward pass is no true gradient. It puts each row's show and click in those two columns,
//! which is how they reach the table.

use anyhow::{Context, Result, bail, ensure};
use oarlock_backend::Kernel;
use oarlock_ir::{GradContext, Layout, Op, OpSchema, Output, ShapeContext, VarType};

use super::{COUNTS, check_counts_type};
use crate::registry::F32;
use crate::{Registry, math};

/// The logarithms of the shows and of the click rate, each count raised by one.
#[inline(always)]
pub(super) fn count_features(show: f32, click: f32) -> [f32; COUNTS] {
    [show.ln_1p(), click.ln_1p() - show.ln_1p()]
}

/// How many leading columns the op drops.
fn dropped(op: &Op) -> Result<usize> {
    Ok(if op.flag("use_counts")? { 0 } else { COUNTS })
}

pub(super) fn register(registry: &mut Registry) -> Result<()> {
    registry.define(OpSchema::new("cvm", shape).row_wise().gradient(gradient), F32, |request| {
        let (width, dropped) = (request.inputs()[0].width(), dropped(request.op())?);
        Ok(Kernel::new(move |args| {
            let entries = math::rows(args.input::<f32>(0), width);
            for (out, entry) in math::rows_mut(args.output(0), width - dropped).zip(entries) {
                out.copy_from_slice(&entry[dropped..]);
                if dropped == 0 {
                    out[..COUNTS].copy_from_slice(&count_features(entry[0], entry[1]));
                }
            }
            Ok(())
        }))
    })?;

    registry.define(OpSchema::new("cvm_grad", gradient_shape).row_wise(), F32, |request| {
        let (width, dropped) = (request.outputs()[0].width(), dropped(request.op())?);
        let has_sequences = request.inputs()[0].is_growable();
        Ok(Kernel::new(move |args| {
            let lod = has_sequences.then(|| args.growable_input(0).lod());
            let (grads, counts) = (args.input::<f32>(0), args.input::<f32>(1));
            let output = args.output::<f32>(0);
            for (row, counts) in math::rows(counts, COUNTS).enumerate() {
                for entry in lod.map_or(row..row + 1, |lod| lod.rows_of(row..row + 1)) {
                    let out = &mut output[entry * width..][..width];
                    out[dropped..].copy_from_slice(&grads[entry * (width - dropped)..][..width - dropped]);
                    out[..COUNTS].copy_from_slice(counts);
                }
            }
            Ok(())
        }))
    })
}

fn entry_width(ty: &VarType) -> Result<usize> {
    let has_rows = matches!(ty.layout(), Layout::Rows | Layout::Sequences { count: None, .. });
    match ty.dims() {
        &[width] if has_rows && ty.dtype() == F32[0] => Ok(width),
        _ => bail!("expected f32 rows or sequences with one dimension, found {ty}"),
    }
}

/// The inputs are pulled rows and, for training, each row's show and click.
fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let ([pulled] | [pulled, _]) = cx.inputs() else { bail!("expected 1 or 2 inputs") };
    cx.inputs()[1..].iter().try_for_each(check_counts_type)?;
    let width = entry_width(pulled)?;
    ensure!(width > COUNTS, "expected show, click and embeddings, found {pulled}");
    Ok(vec![Output::New(pulled.with_dims([width - dropped(cx.op())?]))])
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let counts = *cx.inputs().get(1).context("training needs each row's show and click")?;
    let (op, grad) = (Op::new("cvm_grad").with("use_counts", cx.op().flag("use_counts")?), cx.grad()?);
    cx.set(0, |program| program.apply(op, &[grad, counts]))
}

fn gradient_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [grads, counts] = cx.exactly()?;
    check_counts_type(counts)?;
    let width = entry_width(grads)? + dropped(cx.op())?;
    ensure!(width > COUNTS, "{grads} is no gradient of `cvm`");
    Ok(vec![Output::New(grads.with_dims([width]))])
}
