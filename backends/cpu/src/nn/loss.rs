//! Losses. Each gives a value per row and, as a second output, that value's derivative with respect
//! to the predictions, so that the backward pass only has to scale rows.

use anyhow::{Result, bail};
use oarlock_backend::{Args, Kernel, Kernels};
use oarlock_ops::math;
use oarlock_ops::scalar::{Real, logistic};
use oarlock_ops::tensor::{row_width, trailing};

use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "cross_entropy", F32, |request| {
        let classes = trailing(&request.inputs()[0], 1);
        Ok(Kernel::new(move |args| cross_entropy(args, classes)))
    })?;
    define(kernels, "binary_cross_entropy", F32, |request| {
        let width = row_width(&request.inputs()[0]);
        Ok(Kernel::new(move |args| {
            if let Some(label) = args.input::<f32>(1).iter().find(|label| !(0.0..=1.0).contains(*label)) {
                bail!("label {label} is out of range: binary labels lie between 0 and 1");
            }
            elementwise(args, width, |x, label| {
                let softplus = x.max(0.0) + math::exp_of_negative(-x.abs()).ln_1p();
                (softplus - x * label, logistic(Real(x)).0 - label)
            });
            Ok(())
        }))
    })?;
    define(kernels, "squared_error", F32, |request| {
        let width = row_width(&request.inputs()[0]);
        Ok(Kernel::new(move |args| {
            elementwise(args, width, |x, target| ((x - target) * (x - target), 2.0 * (x - target)));
            Ok(())
        }))
    })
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
            for (row, shifted) in strided::rows(logits, classes).zip(strided::rows_mut(slopes, classes)) {
                let largest = row.iter().fold(f32::NEG_INFINITY, |most, &x| if x > most { x } else { most });
                for (shifted, logit) in shifted.iter_mut().zip(row) {
                    *shifted = logit - largest;
                }
            }
            for ((loss, shifted), &label) in losses.iter_mut().zip(strided::rows(slopes, classes)).zip(labels)
            {
                *loss = -shifted[label as usize];
            }
            // One long loop, since a row is often shorter than a vector.
            for value in slopes.iter_mut() {
                *value = math::exp_of_negative(*value);
            }
            for ((loss, row), &label) in losses.iter_mut().zip(strided::rows_mut(slopes, classes)).zip(labels)
            {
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
