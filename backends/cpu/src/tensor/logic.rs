//! Comparisons, and choosing by their results.

use anyhow::{Result, bail};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oarlock_backend::{Kernel, Kernels, bf16, f16};
use oarlock_ir::DType;

use super::cast::{Number, Wide, by_dtype};
use crate::define::define;
use crate::strided::by_size;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    compare(kernels, "equal", |a, b| a == b)?;
    compare(kernels, "less", |a, b| a < b)?;
    compare(kernels, "less_or_equal", |a, b| a <= b)?;
    define(kernels, "select", DType::ALL, |request| {
        Ok(by_size!(request.dtype(), Word => select_kernel::<Word>()))
    })
}

fn compare(
    kernels: &mut Kernels,
    kind: &str,
    holds: impl Fn(Wide, Wide) -> bool + Copy + Send + Sync + 'static,
) -> Result<()> {
    define(kernels, kind, DType::ALL, move |request| {
        Ok(by_dtype!(request.dtype(), T => Kernel::new(move |args| {
            let pairs = args.input::<T>(0).iter().zip(args.input::<T>(1));
            for (result, (a, b)) in args.output::<u8>(0).iter_mut().zip(pairs) {
                *result = holds(a.widen(), b.widen()).into();
            }
            Ok(())
        })))
    })
}

fn select_kernel<T: Pod>() -> Kernel {
    Kernel::new(|args| {
        let others = cast_slice::<u8, T>(args.input_bytes(1)).iter().zip(args.input::<u8>(2));
        for (value, (&other, &holds)) in cast_slice_mut(args.output_bytes(0)).iter_mut().zip(others) {
            *value = if holds != 0 { *value } else { other };
        }
        Ok(())
    })
}
