//! Copying elements along a walk: broadcasts, slices, transposes, and the way back from the last two.

use anyhow::Result;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::DType;
use oarlock_ops::tensor::Walk;

use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::strided;
use crate::strided::by_size;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "expand", DType::ALL, |request| {
        let walk = Walk::broadcast(&request.outputs()[0], &request.inputs()[0]);
        Ok(by_size!(request.dtype(), Word => read_kernel::<Word>(walk)))
    })?;
    for op in ["slice", "transpose"] {
        define(kernels, op, DType::ALL, |request| {
            let walk = Walk::view(request.op(), &request.outputs()[0], &request.inputs()[0])?;
            Ok(by_size!(request.dtype(), Word => read_kernel::<Word>(walk)))
        })?;
    }
    define(kernels, "unview", F32, |request| {
        Ok(write_kernel(Walk::view(request.op(), &request.inputs()[0], &request.outputs()[0])?))
    })
}

/// Fills the output with the elements of the first input that the walk visits.
fn read_kernel<T: Pod>(walk: Walk) -> Kernel {
    Kernel::new(move |args| {
        let from = cast_slice::<u8, T>(args.input_bytes(0));
        let to = cast_slice_mut(args.output_bytes(0));
        vectorized(
            #[inline(always)]
            || strided::combine(&walk, to, from, |_, value| value),
        );
        Ok(())
    })
}

/// Puts the input's elements where the walk says, with zeros between them.
fn write_kernel(walk: Walk) -> Kernel {
    Kernel::new(move |args| {
        let from = args.input::<f32>(0);
        let to = args.output::<f32>(0);
        if from.len() != to.len() {
            to.fill(0.0);
        }
        let stride = walk.loops[0].stride;
        vectorized(
            #[inline(always)]
            || {
                strided::for_each_run(
                    &walk,
                    from.len(),
                    #[inline(always)]
                    |start, mut at, len| {
                        if stride == 1 {
                            return strided::copy_run(&mut to[at..][..len], &from[start..][..len]);
                        }
                        for &value in &from[start..][..len] {
                            to[at] = value;
                            at = at.wrapping_add_signed(stride);
                        }
                    },
                );
            },
        );
        Ok(())
    })
}
