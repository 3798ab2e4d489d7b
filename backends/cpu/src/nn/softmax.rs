//! Softmax and its logarithm, in place along the last axis.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ops::math;
use oarlock_ops::tensor::trailing;

use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define_pair(kernels, "softmax", softmax, softmax_grad)?;
    define_pair(kernels, "log_softmax", log_softmax, log_softmax_grad)
}

fn define_pair(
    kernels: &mut Kernels,
    kind: &str,
    forward: fn(&mut [f32], usize),
    backward: fn(&mut [f32], &[f32], usize),
) -> Result<()> {
    define(kernels, kind, F32, move |request| {
        let width = trailing(&request.inputs()[0], 1);
        Ok(Kernel::new(move |args| {
            forward(args.output(0), width);
            Ok(())
        }))
    })?;
    define(kernels, &format!("{kind}_grad"), F32, move |request| {
        let width = trailing(&request.inputs()[0], 1);
        Ok(Kernel::new(move |args| {
            let outputs = args.input(1);
            backward(args.output(0), outputs, width);
            Ok(())
        }))
    })
}

#[inline(always)]
fn subtract_largest(row: &mut [f32]) {
    let greater = |most: f32, x: f32| if x > most { x } else { most };
    let ((chunks, rest), mut lanes) = (row.as_chunks::<8>(), [f32::NEG_INFINITY; 8]);
    for chunk in chunks {
        for lane in 0..8 {
            lanes[lane] = greater(lanes[lane], chunk[lane]);
        }
    }
    let largest = rest.iter().copied().fold(lanes.into_iter().fold(f32::NEG_INFINITY, greater), greater);
    strided::map_run(row, |value| value - largest);
}

fn softmax(values: &mut [f32], width: usize) {
    vectorized(
        #[inline(always)]
        || {
            for row in strided::rows_mut(values, width) {
                subtract_largest(row);
            }
            // One long loop, since a row is often shorter than a vector.
            for value in values.iter_mut() {
                *value = math::exp_of_negative(*value);
            }
            for row in strided::rows_mut(values, width) {
                let share = strided::sum(row).recip();
                strided::map_run(row, |value| value * share);
            }
        },
    );
}

fn log_softmax(values: &mut [f32], width: usize) {
    vectorized(
        #[inline(always)]
        || {
            for row in strided::rows_mut(values, width) {
                subtract_largest(row);
                // The largest's own 1 is left out of the sum, where it would swallow tiny terms.
                let ties = strided::sum_pairs(row, row, |x, _| f32::from(x == 0.0)) - 1.0;
                let rest =
                    strided::sum_pairs(
                        row,
                        row,
                        |x, _| if x == 0.0 { 0.0 } else { math::exp_of_negative(x) },
                    );
                let shift = (ties + rest).ln_1p();
                strided::map_run(row, |value| value - shift);
            }
        },
    );
}

fn softmax_grad(grads: &mut [f32], outputs: &[f32], width: usize) {
    vectorized(
        #[inline(always)]
        || {
            for (grads, outputs) in strided::rows_mut(grads, width).zip(strided::rows(outputs, width)) {
                let mean = strided::sum_pairs(grads, outputs, |grad, y| grad * y);
                strided::combine_run(grads, outputs, |grad, y| (grad - mean) * y);
            }
        },
    );
}

fn log_softmax_grad(grads: &mut [f32], outputs: &[f32], width: usize) {
    vectorized(
        #[inline(always)]
        || {
            for (grads, outputs) in strided::rows_mut(grads, width).zip(strided::rows(outputs, width)) {
                let total = strided::sum(grads);
                for (grad, &y) in grads.iter_mut().zip(outputs) {
                    *grad -= total * math::exp_of_negative(y);
                }
            }
        },
    );
}
