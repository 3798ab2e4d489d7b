//! Picking entries along any axis by index, and adding their gradients back.

use anyhow::{Result, bail};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oarlock_backend::{Element, Kernel, Kernels};
use oarlock_ir::{Attributes, DType};
use oarlock_ops::tensor::{Along, Height, TakeGrad, around};

use crate::define::{F32, INTEGERS, define};
use crate::simd::vectorized;
use crate::strided;
use crate::strided::by_size;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "wrap_ids", INTEGERS, |request| {
        let height = Height::of(request.op())?.height;
        Ok(if request.dtype() == DType::I32 {
            wrap_kernel::<i32>(height)
        } else {
            wrap_kernel::<i64>(height)
        })
    })?;
    define(kernels, "take", DType::ALL, |request| {
        let [len, inner] = around(&request.inputs()[0], Along::of(request.op())?.dimension);
        Ok(by_size!(request.dtype(), Word => take_kernel::<Word>(len, inner)))
    })?;
    define(kernels, "take_grad", F32, |request| {
        let [len, inner] = around(&request.outputs()[0], TakeGrad::of(request.op())?.dimension);
        Ok(Kernel::new(move |args| {
            let (grads, ids) = (args.input::<f32>(0), check_ids(args.input(1), len)?);
            let sums = args.output::<f32>(0);
            sums.fill(0.0);
            for (sums, grads) in
                strided::rows_mut(sums, len * inner).zip(strided::rows(grads, ids.len() * inner))
            {
                for (grads, &id) in strided::rows(grads, inner).zip(ids) {
                    strided::combine_run(&mut sums[id as usize * inner..][..inner], grads, |sum, grad| {
                        sum + grad
                    });
                }
            }
            Ok(())
        }))
    })
}

pub(crate) fn check_ids(ids: &[i64], height: usize) -> Result<&[i64]> {
    // A loop that never stops early is vectorised.
    let largest = vectorized(
        #[inline(always)]
        || ids.iter().fold(0, |most, &id| most.max(id as u64)),
    );
    let suspects = if largest < height as u64 { &[] } else { ids };
    match suspects.iter().find(|&&id| id as u64 >= height as u64) {
        Some(id) => bail!("id {id} is out of range: the table has {height} rows"),
        None => Ok(ids),
    }
}

/// Widens the indices, and counts negative ones from the end.
fn wrap_kernel<T: Element + Into<i64>>(height: usize) -> Kernel {
    Kernel::new(move |args| {
        let given = args.input::<T>(0);
        let ids = args.output::<i64>(0);
        vectorized(
            #[inline(always)]
            || {
                for (id, &given) in ids.iter_mut().zip(given) {
                    // One that is too far back stays as it is, for the error to name.
                    let (given, wrapped) = (given.into(), given.into().wrapping_add(height as i64));
                    *id = if given < 0 && wrapped >= 0 { wrapped } else { given };
                }
            },
        );
        check_ids(ids, height).map(drop)
    })
}

/// Picks among `len` runs of `inner` elements, in each block of the first input.
pub(crate) fn take_kernel<T: Pod>(len: usize, inner: usize) -> Kernel {
    Kernel::new(move |args| {
        let (from, ids) = (cast_slice::<u8, T>(args.input_bytes(0)), check_ids(args.input(1), len)?);
        let to = cast_slice_mut::<u8, T>(args.output_bytes(0));
        strided::with_short_len(
            inner,
            #[inline(always)]
            |inner| {
                for (to, from) in
                    strided::rows_mut(to, ids.len() * inner).zip(strided::rows(from, len * inner))
                {
                    for (to, &id) in strided::rows_mut(to, inner).zip(ids) {
                        strided::copy_run(to, &from[id as usize * inner..][..inner]);
                    }
                }
            },
        );
        Ok(())
    })
}
