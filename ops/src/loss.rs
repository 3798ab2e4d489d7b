//! Losses. Each gives a value per row and, as a second output, that value's derivative with respect
//! to the predictions, so that the backward pass only has to scale rows.

use anyhow::{Result, bail, ensure};
use oarlock_backend::{Args, Kernel};
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, GradContext, Layout, OpSchema, Output, ShapeContext, Var, VarType};

use crate::registry::F32;
use crate::sums::{one_per_row, row_dims, row_width};
use crate::{Ops, Registry, math};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let schema = OpSchema::new("cross_entropy", cross_entropy_shape).row_wise().gradient(scale_slopes);
    registry.define(schema, F32, |request| {
        let classes = row_width(&request.inputs()[0]);
        Ok(Kernel::new(move |args| cross_entropy(args, classes)))
    })?;

    let schema = OpSchema::new("binary_cross_entropy", elementwise_shape).row_wise().gradient(|cx| {
        let logits = cx.inputs()[0];
        set_target_gradient(cx, logits, -1.0 / row_width(&cx.var_type(logits)?) as f32)?;
        scale_slopes(cx)
    });
    registry.define(schema, F32, |request| {
        let width = row_width(&request.inputs()[0]);
        Ok(Kernel::new(move |args| {
            if let Some(label) = args.input::<f32>(1).iter().find(|label| !(0.0..=1.0).contains(*label)) {
                bail!("label {label} is out of range: binary labels lie between 0 and 1");
            }
            elementwise(args, width, |x, label| {
                let softplus = x.max(0.0) + math::exp_of_negative(-x.abs()).ln_1p();
                (softplus - x * label, math::sigmoid(x) - label)
            });
            Ok(())
        }))
    })?;

    let schema = OpSchema::new("squared_error", elementwise_shape).row_wise().gradient(|cx| {
        set_target_gradient(cx, cx.outputs()[1], -1.0)?;
        scale_slopes(cx)
    });
    registry.define(schema, F32, |request| {
        let width = row_width(&request.inputs()[0]);
        Ok(Kernel::new(move |args| {
            elementwise(args, width, |x, target| ((x - target) * (x - target), 2.0 * (x - target)));
            Ok(())
        }))
    })?;

    registry.define(OpSchema::new("scale_loss_grad", seed_shape), F32, |request| {
        let scale = match request.op().attr("scale") {
            Some(_) => request.op().float("scale")? as f32,
            None => 1.0 / request.total_rows() as f32,
        };
        Ok(Kernel::new(move |args| {
            let weights = (args.input_count() > 1).then(|| args.input::<f32>(1));
            for (row, seed) in args.output::<f32>(0).iter_mut().enumerate() {
                *seed = weights.map_or(scale, |weights| weights[row] * scale);
            }
            Ok(())
        }))
    })
}

/// Checks a per-row loss and its optional weights, and returns the loss's type.
pub(crate) fn weighted_loss<'a>(cx: &ShapeContext<'a>) -> Result<&'a VarType> {
    let ([loss] | [loss, _]) = cx.inputs() else { bail!("expected a loss and perhaps its weights") };
    for (role, ty) in ["the loss", "the weights"].into_iter().zip(cx.inputs()) {
        let is_per_row = ty.dtype() == DType::F32 && ty.layout() == Layout::Rows && ty.width() == 1;
        ensure!(is_per_row, "{role} must be one f32 for each row, f32[rows], but found {ty}");
    }
    Ok(loss)
}

fn seed_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    Ok(vec![Output::New(weighted_loss(cx)?.clone())])
}

fn scale_slopes(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, slopes) = (cx.grad()?, cx.outputs()[1]);
    cx.set(0, |program| program.scale_rows(slopes, grad))
}

/// The loss's derivative in the targets is `factor` times `values`, which are shaped as the predictions.
fn set_target_gradient(cx: &mut GradContext<'_>, values: Var, factor: f32) -> Result<()> {
    let (grad, target) = (cx.grad()?, cx.var_type(cx.inputs()[1])?);
    cx.set(1, |program| {
        let slopes = program.scale(values, factor)?;
        program.scale_rows(slopes, grad).and_then(|grad| program.reshape(grad, target.dims()))
    })
}

fn cross_entropy_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [logits, labels] = cx.exactly()?;
    let is_matrix = logits.dtype() == DType::F32
        && !logits.is_sparse()
        && matches!(row_dims(logits), &[classes] if classes > 0);
    ensure!(is_matrix, "the logits must be f32 with a column for each class, but are {logits}");
    let per_row = one_per_row(logits)?;
    let expected = per_row.with_dtype(DType::I64);
    ensure!(*labels == expected, "the labels must be {expected}, but are {labels}");
    Ok(vec![Output::New(per_row), Output::New(logits.clone())])
}

fn cross_entropy(args: &mut Args<'_>, classes: usize) -> Result<()> {
    let (logits, labels) = (args.input::<f32>(0), args.input::<i64>(1));
    if let Some(label) = labels.iter().find(|label| !(0..classes as i64).contains(label)) {
        bail!("label {label} is out of range: there are {classes} classes, 0 to {}", classes - 1);
    }
    let [losses, slopes] = args.outputs::<f32, 2>([0, 1]);
    vectorized(
        #[inline(always)]
        move || {
            for (row, shifted) in math::rows(logits, classes).zip(math::rows_mut(slopes, classes)) {
                let largest = row.iter().fold(f32::NEG_INFINITY, |most, &x| if x > most { x } else { most });
                for (shifted, logit) in shifted.iter_mut().zip(row) {
                    *shifted = logit - largest;
                }
            }
            for ((loss, shifted), &label) in losses.iter_mut().zip(math::rows(slopes, classes)).zip(labels) {
                *loss = -shifted[label as usize];
            }
            // One long loop, since a row is often shorter than a vector.
            for value in slopes.iter_mut() {
                *value = math::exp_of_negative(*value);
            }
            for ((loss, row), &label) in losses.iter_mut().zip(math::rows_mut(slopes, classes)).zip(labels) {
                let total: f32 = row.iter().sum();
                *loss += total.ln();
                for value in row.iter_mut() {
                    *value /= total;
                }
                row[label as usize] -= 1.0;
            }
        },
    );
    Ok(())
}

fn elementwise_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [predictions, targets] = cx.dense_f32()?;
    let per_row = one_per_row(predictions)?;
    ensure!(row_width(predictions) > 0, "the predictions, {predictions}, have no columns");
    let matches = predictions == targets || (row_width(predictions) == 1 && *targets == per_row);
    ensure!(matches, "the predictions are {predictions}, but the targets are {targets}");
    Ok(vec![Output::New(per_row), Output::New(predictions.clone())])
}

/// A row's loss is the mean over its columns of `loss_and_slope`.
fn elementwise(args: &mut Args<'_>, width: usize, loss_and_slope: impl Fn(f32, f32) -> (f32, f32)) {
    let (predictions, targets) = (args.input::<f32>(0), args.input::<f32>(1));
    let [losses, slopes] = args.outputs::<f32, 2>([0, 1]);
    for (row, loss) in losses.iter_mut().enumerate() {
        *loss = 0.0;
        for index in row * width..(row + 1) * width {
            let (value, slope) = loss_and_slope(predictions[index], targets[index]);
            *loss += value / width as f32;
            slopes[index] = slope / width as f32;
        }
    }
}
