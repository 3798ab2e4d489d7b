//! Layer normalisation over the last dimensions, in place. A second output holds one over each
//! group's standard deviation, for the backward pass.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::nn::{LayerNorm, LayerNormGrad};
use oarlock_ops::tensor::trailing;

use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::strided;

const ROWS_IN_PASS: usize = 16;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "layer_norm", F32, |request| {
        let LayerNorm { dimensions, epsilon } = LayerNorm::of(request.op())?;
        let (width, epsilon) = (trailing(&request.inputs()[0], dimensions), epsilon as f32);
        Ok(Kernel::new(move |args| {
            let [values, factors] = args.outputs([0, 1]);
            normalise(values, factors, width, epsilon);
            Ok(())
        }))
    })?;
    define(kernels, "layer_norm_grad", F32, |request| {
        let width = trailing(&request.inputs()[0], LayerNormGrad::of(request.op())?.dimensions);
        Ok(Kernel::new(move |args| {
            let (outputs, factors) = (args.input(1), args.input(2));
            backward(args.output(0), outputs, factors, width);
            Ok(())
        }))
    })
}

fn normalise(values: &mut [f32], factors: &mut [f32], width: usize, epsilon: f32) {
    let share = (width as f32).recip();
    factors.fill(0.0);
    vectorized(
        #[inline(always)]
        || {
            // Each pass waits on a long chain of sums for a row, but the next row's can start meanwhile.
            for (values, factors) in
                values.chunks_mut(ROWS_IN_PASS * width.max(1)).zip(factors.chunks_mut(ROWS_IN_PASS))
            {
                for row in strided::rows_mut(values, width) {
                    // Measured from the first element, a large mean costs no precision.
                    let first = row[0];
                    let mean = strided::sum_pairs(row, row, |x, _| x - first) * share;
                    strided::map_run(row, |x| x - first - mean);
                }
                for (row, factor) in strided::rows(values, width).zip(&mut *factors) {
                    *factor = strided::sum_pairs(row, row, |x, _| x * x);
                }
                for factor in &mut *factors {
                    *factor = (*factor * share + epsilon).sqrt().recip();
                }
                for (row, &factor) in strided::rows_mut(values, width).zip(&*factors) {
                    strided::map_run(row, |x| x * factor);
                }
            }
        },
    );
}

fn backward(grads: &mut [f32], outputs: &[f32], factors: &[f32], width: usize) {
    let share = (width as f32).recip();
    vectorized(
        #[inline(always)]
        || {
            let rows = strided::rows_mut(grads, width).zip(strided::rows(outputs, width));
            for ((grads, outputs), &factor) in rows.zip(factors) {
                let mean = strided::sum(grads) * share;
                let slope = strided::sum_pairs(grads, outputs, |grad, y| grad * y) * share;
                strided::combine_run(grads, outputs, |grad, y| (grad - mean - y * slope) * factor);
            }
        },
    );
}
