//! Multiplying in place by a constant, or by a factor for each row.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::tensor::{Scale, row_width};

use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "scale", F32, |request| {
        let Scale { factor } = Scale::of(request.op())?;
        Ok(map_kernel(move |x| x * factor))
    })?;
    define(kernels, "scale_rows", F32, |request| Ok(scale_rows_kernel(row_width(&request.inputs()[0]))))
}

/// A kernel that applies `function` to each element of its output.
pub(crate) fn map_kernel(function: impl Fn(f32) -> f32 + Copy + Send + 'static) -> Kernel {
    Kernel::new(move |args| {
        let values = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                for value in values {
                    *value = function(*value);
                }
            },
        );
        Ok(())
    })
}

fn scale_rows_kernel(width: usize) -> Kernel {
    Kernel::new(move |args| {
        let factors = args.input::<f32>(1);
        let values = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                for (row, &factor) in strided::rows_mut(values, width).zip(factors) {
                    for value in row {
                        *value *= factor;
                    }
                }
            },
        );
        Ok(())
    })
}
