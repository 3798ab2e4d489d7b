//! Joining values along an axis.

use anyhow::Result;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::{Attributes, DType};
use oarlock_ops::tensor::{Along, around};

use crate::define::define;
use crate::simd::vectorized;
use crate::strided;
use crate::strided::by_size;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "concat", DType::ALL, |request| {
        let dimension = Along::of(request.op())?.dimension;
        let widths = request.inputs().iter().map(|ty| around(ty, dimension).iter().product()).collect();
        Ok(by_size!(request.dtype(), Word => kernel::<Word>(widths)))
    })
}

/// Each input has rows of its own width, and the output's rows hold one of each.
fn kernel<T: Pod>(widths: Vec<usize>) -> Kernel {
    let total = widths.iter().sum();
    Kernel::new(move |args| {
        let mut start = 0;
        for (index, &width) in widths.iter().enumerate() {
            let from = cast_slice::<u8, T>(args.input_bytes(index));
            let to = cast_slice_mut(args.output_bytes(0));
            vectorized(
                #[inline(always)]
                || {
                    for (to, from) in strided::rows_mut(to, total).zip(strided::rows(from, width)) {
                        strided::copy_run(&mut to[start..][..width], from);
                    }
                },
            );
            start += width;
        }
        Ok(())
    })
}
