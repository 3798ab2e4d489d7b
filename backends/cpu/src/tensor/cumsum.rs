//! Running sums along an axis, in place.

use anyhow::Result;
use oarlock_backend::{Element, Kernel, Kernels};
use oarlock_ir::{Attributes, DType};
use oarlock_ops::tensor::{Cumsum, around};

use crate::define::define;
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, Cumsum::KIND, Cumsum::DTYPES, |request| {
        let Cumsum { dimension, reverse } = Cumsum::of(request.op())?;
        let sizes = around(&request.inputs()[0], dimension);
        Ok(match request.dtype() {
            DType::F32 => kernel(sizes, reverse, |a: f32, b| a + b),
            DType::I32 => kernel(sizes, reverse, i32::wrapping_add),
            _ => kernel(sizes, reverse, i64::wrapping_add),
        })
    })
}

fn kernel<T: Element>(
    [len, inner]: [usize; 2],
    reverse: bool,
    add: impl Fn(T, T) -> T + Send + 'static,
) -> Kernel {
    Kernel::new(move |args| {
        for block in strided::rows_mut(args.output::<T>(0), len * inner) {
            let runs = strided::rows_mut(block, inner);
            if reverse { add_up(runs.rev(), &add) } else { add_up(runs, &add) }
        }
        Ok(())
    })
}

#[inline(always)]
fn add_up<'a, T: Copy + 'a>(mut runs: impl Iterator<Item = &'a mut [T]>, add: impl Fn(T, T) -> T) {
    let Some(mut sums) = runs.next() else { return };
    for run in runs {
        run.iter_mut().zip(&*sums).for_each(|(value, &sum)| *value = add(sum, *value));
        sums = run;
    }
}
