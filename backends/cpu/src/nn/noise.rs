//! Random numbers, which are hashed as dropout's masks are.

use std::f32::consts::TAU;

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::nn::{Distribution, Masks, Noise};
use oarlock_ops::split_mix;

use super::dropout::draw;
use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::strided;

/// The distance between neighbouring draws, as numbers from 0 to 1.
const STEP: f32 = 1.0 / (1 << 24) as f32;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, Noise::KIND, F32, |request| {
        let [ty, _] = request.inputs() else { return Ok(Kernel::from_parts([])) };
        let noise = Noise::of(request.op())?;
        let (masks, width) = (noise.masks(ty), ty.width());
        Ok(match noise.distribution {
            Distribution::Uniform => kernel(masks, width, |x, key, column| x + (uniform(key, column) - 0.5)),
            Distribution::Bernoulli => {
                kernel(masks, width, |x, key, column| f32::from(uniform(key, column) < x))
            }
            // Box and Muller's transform, of two draws.
            Distribution::Normal => kernel(masks, width, |x, key, column| {
                let radius = (-2.0 * (1.0 - uniform(key, column)).ln()).sqrt();
                x + radius * (TAU * uniform(split_mix(key, 0), column)).cos()
            }),
        })
    })
}

#[inline(always)]
fn uniform(row_key: u64, column: u32) -> f32 {
    draw(row_key, column) as f32 * STEP
}

/// `change` gets an element, its row's key and its column.
fn kernel(
    masks: Masks,
    width: usize,
    change: impl Fn(f32, u64, u32) -> f32 + Copy + Send + 'static,
) -> Kernel {
    Kernel::new(move |args| {
        let first = (args.input::<i64>(1)[masks.field] as u64).wrapping_add(args.first_row() as u64);
        let values = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                for (index, row) in strided::rows_mut(values, width).enumerate() {
                    let row_key = split_mix(masks.key, first.wrapping_add(index as u64));
                    for (column, value) in row.iter_mut().enumerate() {
                        *value = change(*value, row_key, column as u32);
                    }
                }
            },
        );
        Ok(())
    })
}
