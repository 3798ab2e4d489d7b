//! Dropout, whose masks are hashed as they are needed, and the count of rows that they follow.

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::nn::{Advance, Dropout, Masks, position};
use oarlock_ops::split_mix;

use crate::define::{F32, I64, define};
use crate::simd::vectorized;
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "dropout", F32, kernel)?;
    define(kernels, "count_rows", I64, |request| {
        let rows = request.rows() as i64;
        Ok(Kernel::new(move |args| {
            args.output(0)[0] = rows;
            Ok(())
        }))
    })?;
    define(kernels, "share_position", I64, position_kernel)?;
    define(kernels, "advance_position", I64, position_kernel)
}

fn position_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let places = Advance::of(request.op())?.places.filter(|_| request.inputs().len() > 1);
    Ok(Kernel::new(move |args| {
        let (field, amount) = match places {
            Some(places) => (position::ROWS, args.input::<i64>(1)[..places].iter().sum()),
            None => (position::UPDATES, 1),
        };
        let count = &mut args.output::<i64>(0)[field];
        *count = count.wrapping_add(amount);
        Ok(())
    }))
}

/// 24 random bits. The arithmetic is 32 bits wide, which vectorises well.
#[inline(always)]
pub(super) fn draw(row_key: u64, column: u32) -> u32 {
    let x = (row_key as u32).wrapping_add(column.wrapping_mul(0x9e37_79b9));
    let x = (x ^ x >> 16).wrapping_mul(0x85eb_ca6b) ^ (row_key >> 32) as u32;
    let x = (x ^ x >> 13).wrapping_mul(0xc2b2_ae35);
    (x ^ x >> 16).wrapping_mul(0x85eb_ca6b) >> 8
}

fn kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    if request.inputs().len() == 1 {
        return Ok(Kernel::from_parts([]));
    }
    let ty = &request.inputs()[0];
    let (Masks { key, threshold, scale, field }, width) = (Dropout::of(request.op())?.masks(ty), ty.width());
    Ok(Kernel::new(move |args| {
        let first = (args.input::<i64>(1)[field] as u64).wrapping_add(args.first_row() as u64);
        let values = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                for (index, row) in strided::rows_mut(values, width).enumerate() {
                    let row_key = split_mix(key, first.wrapping_add(index as u64));
                    for (column, value) in row.iter_mut().enumerate() {
                        *value *= if draw(row_key, column as u32) < threshold { 0.0 } else { scale };
                    }
                }
            },
        );
        Ok(())
    }))
}
