//! The order of an axis's entries.

use anyhow::Result;
use oarlock_backend::{Element, Kernel, Kernels};
use oarlock_ir::{Attributes, DType};
use oarlock_ops::tensor::{Argsort, around};

use crate::define::define;
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, Argsort::KIND, Argsort::DTYPES, |request| {
        let sort = Argsort::of(request.op())?;
        let sizes = around(&request.inputs()[0], sort.dimension);
        Ok(match request.dtype() {
            DType::F32 => kernel(sort, sizes, float_key),
            DType::I32 => kernel(sort, sizes, |value: i32| value.into()),
            DType::I64 => kernel(sort, sizes, |value: i64| value),
            _ => kernel(sort, sizes, |flag: u8| (flag != 0).into()),
        })
    })
}

/// A whole number that sorts as the float is to. Both zeros have the same one.
#[inline(always)]
fn float_key(value: f32) -> i64 {
    let magnitude = i64::from(value.abs().to_bits());
    match value {
        _ if value.is_nan() => i64::MAX,
        ..0.0 => -magnitude,
        _ => magnitude,
    }
}

fn kernel<T: Element>(
    sort: Argsort,
    [len, inner]: [usize; 2],
    key: impl Fn(T) -> i64 + Send + 'static,
) -> Kernel {
    // Flipping every bit turns the order round, and cannot overflow.
    let (count, flip) = (sort.count, -i64::from(sort.descending));
    let mut line: Vec<(i64, usize)> = Vec::new();
    Kernel::new(move |args| {
        let blocks = strided::rows(args.input::<T>(0), len * inner);
        for (positions, block) in strided::rows_mut(args.output::<i64>(0), count * inner).zip(blocks) {
            for column in 0..inner {
                let entries = (0..len).map(|at| (key(block[at * inner + column]) ^ flip, at));
                line.clear();
                if count == 1 {
                    line.extend(entries.min());
                } else {
                    line.extend(entries);
                    if count < len {
                        line.select_nth_unstable(count);
                    }
                    line[..count].sort_unstable();
                }
                for (rank, &(_, at)) in line[..count].iter().enumerate() {
                    positions[rank * inner + column] = at as i64;
                }
            }
        }
        Ok(())
    })
}
