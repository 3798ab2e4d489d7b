//! Multiplying in place by a factor for each row.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ops::tensor::row_width;

use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "scale_rows", F32, |request| Ok(scale_rows_kernel(row_width(&request.inputs()[0]))))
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
