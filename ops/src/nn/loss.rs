//! Losses. Each gives a value per row and, as a second output, that value's derivative with respect
//! to the predictions, so that the backward pass only has to scale rows.

use anyhow::{Result, ensure};
use oarlock_ir::{DType, GradContext, Output, Property, Schemas, ShapeContext, Var};

use crate::plain::plain;
use crate::tensor::arithmetic::{mul, scale};
use crate::tensor::axes::{one_per_row, rank, row_dims, row_width};
use crate::tensor::scale::scale_rows;
use crate::tensor::view::reshape;

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let schema = plain("cross_entropy", cross_entropy_shape)
        .row_wise()
        .with_property(Property::RowBlocks)
        .gradient(|cx| {
            let (grad, slopes, labels) = (cx.grad()?, cx.outputs()[1], cx.var_type(cx.inputs()[1])?);
            if rank(&labels) == 1 {
                return scale_slopes(cx);
            }
            cx.set(0, |program| {
                let factors = reshape(program, grad, &[labels.dims(), &[1]].concat())?;
                mul(program, slopes, factors)
            })
        });
    schemas.add(schema)?;

    let schema = plain("binary_cross_entropy", elementwise_shape)
        .row_wise()
        .with_property(Property::RowBlocks)
        .gradient(|cx| {
            let logits = cx.inputs()[0];
            set_target_gradient(cx, logits, -1.0 / row_width(&cx.var_type(logits)?) as f32)?;
            scale_slopes(cx)
        });
    schemas.add(schema)?;

    let schema = plain("squared_error", elementwise_shape)
        .row_wise()
        .with_property(Property::RowBlocks)
        .gradient(|cx| {
            set_target_gradient(cx, cx.outputs()[1], -1.0)?;
            scale_slopes(cx)
        });
    schemas.add(schema)
}

fn scale_slopes(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, slopes) = (cx.grad()?, cx.outputs()[1]);
    cx.set(0, |program| scale_rows(program, slopes, grad))
}

/// The loss's derivative in the targets is `factor` times `values`, which are shaped as the predictions.
fn set_target_gradient(cx: &mut GradContext<'_>, values: Var, factor: f32) -> Result<()> {
    let (grad, target) = (cx.grad()?, cx.var_type(cx.inputs()[1])?);
    cx.set(1, |program| {
        let slopes = scale(program, values, factor)?;
        scale_rows(program, slopes, grad).and_then(|grad| reshape(program, grad, target.dims()))
    })
}

fn cross_entropy_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [logits, labels] = cx.exactly()?;
    let is_matrix = logits.dtype() == DType::F32
        && !logits.is_sparse()
        && matches!(row_dims(logits), &[.., classes] if classes > 0);
    ensure!(is_matrix, "the logits must be f32 with a column for each class, but are {logits}");
    let per_label = logits.with_dims(&logits.dims()[..logits.dims().len() - 1]);
    let expected = per_label.with_dtype(DType::I64);
    ensure!(*labels == expected, "the labels must be {expected}, but are {labels}");
    Ok(vec![Output::New(per_label), Output::New(logits.clone())])
}

fn elementwise_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [predictions, targets] = cx.dense_f32()?;
    let per_row = one_per_row(predictions)?;
    ensure!(row_width(predictions) > 0, "the predictions, {predictions}, have no columns");
    let matches = predictions == targets || (row_width(predictions) == 1 && *targets == per_row);
    ensure!(matches, "the predictions are {predictions}, but the targets are {targets}");
    Ok(vec![Output::New(per_row), Output::New(predictions.clone())])
}
