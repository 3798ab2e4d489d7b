//! Sums along axes, and the repetitions that are their gradients.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::tensor::{Along, around, row_width};

use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "sum_to", F32, |_| {
        Ok(Kernel::new(|args| {
            if args.first_row() == 0 {
                args.output::<f32>(0).fill(0.0);
            }
            add_rows(args.input(0), args.output(0));
            Ok(())
        }))
    })?;
    define(kernels, "repeat_to", F32, |_| {
        Ok(Kernel::new(|args| {
            let values = args.input::<f32>(0);
            strided::rows_mut(args.output(0), values.len()).for_each(|row| row.copy_from_slice(values));
            Ok(())
        }))
    })?;
    define(kernels, "sum_columns", F32, |request| {
        let width = row_width(&request.inputs()[0]);
        Ok(Kernel::new(move |args| {
            let values = args.input::<f32>(0);
            for (row, sum) in args.output::<f32>(0).iter_mut().enumerate() {
                *sum = values[row * width..][..width].iter().fold(0.0, |sum, value| sum + value);
            }
            Ok(())
        }))
    })?;
    define(kernels, "repeat_columns", F32, |request| {
        let width = row_width(&request.outputs()[0]);
        Ok(Kernel::new(move |args| {
            let values = args.input::<f32>(0);
            strided::rows_mut(args.output(0), width).zip(values).for_each(|(row, &value)| row.fill(value));
            Ok(())
        }))
    })?;
    define(kernels, "sum_along", F32, |request| {
        let [len, inner] = around(&request.inputs()[0], Along::of(request.op())?.dimension);
        Ok(Kernel::new(move |args| {
            let values = args.input::<f32>(0);
            let sums = args.output::<f32>(0);
            sums.fill(0.0);
            vectorized(
                #[inline(always)]
                || {
                    for (sums, block) in
                        strided::rows_mut(sums, inner).zip(strided::rows(values, len * inner))
                    {
                        sum_block(block, sums);
                    }
                },
            );
            Ok(())
        }))
    })
}

/// Adds the rows of `values`, in order, to `sums`.
pub(crate) fn add_rows(values: &[f32], sums: &mut [f32]) {
    /// Columns summed at a time, which is few enough to stay in registers.
    const STRIP: usize = 64;
    let width = sums.len();
    vectorized(
        #[inline(always)]
        move || {
            let (strips, rest) = sums.as_chunks_mut::<STRIP>();
            for (index, strip) in strips.iter_mut().enumerate() {
                let mut running = *strip;
                for row in strided::rows(values, width) {
                    strided::add_to(&mut running, &row[index * STRIP..][..STRIP]);
                }
                *strip = running;
            }
            let done = width - rest.len();
            let done = sum_strips::<16>(values, sums, done);
            let done = sum_strips::<4>(values, sums, done);
            sum_strips::<1>(values, sums, done);
        },
    );
}

/// Adds up the rows of `block`.
#[inline(always)]
fn sum_block(block: &[f32], sums: &mut [f32]) {
    if let [sum] = sums {
        *sum = strided::sum(block);
        return;
    }
    let done = sum_strips::<16>(block, sums, 0);
    let done = sum_strips::<4>(block, sums, done);
    sum_strips::<1>(block, sums, done);
}

/// Adds as many strips of `N` columns as fit after `start`, in registers, and returns their end.
#[inline(always)]
fn sum_strips<const N: usize>(block: &[f32], sums: &mut [f32], mut start: usize) -> usize {
    while start + N <= sums.len() {
        let (mut running, mut at) = ([0.0; N], start);
        running.copy_from_slice(&sums[start..][..N]);
        while let Some(strip) = block.get(at..at + N) {
            strided::add_to(&mut running, strip);
            at += sums.len();
        }
        sums[start..][..N].copy_from_slice(&running);
        start += N;
    }
    start
}
