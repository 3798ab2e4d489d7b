//! Reading and writing along an axis at indices that differ from element to element.

use anyhow::Result;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::{Attributes, DType};
use oarlock_ops::tensor::{Along, PUT_ALONG, Picks, PutAlong, Scatter, TAKE_ALONG};

use super::take::check_ids;
use crate::define::define;
use crate::strided;
use crate::strided::by_size;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, TAKE_ALONG, DType::ALL, |request| {
        let picks =
            Picks::new(&request.inputs()[0], &request.inputs()[1], Along::of(request.op())?.dimension);
        Ok(by_size!(request.dtype(), Word => take_kernel::<Word>(picks)))
    })?;
    define(kernels, PUT_ALONG, DType::ALL, |request| {
        let PutAlong { dimension, rule } = PutAlong::of(request.op())?;
        let picks = Picks::new(&request.inputs()[0], &request.inputs()[1], dimension);
        Ok(match (rule, request.dtype()) {
            (Scatter::Replace, dtype) => by_size!(dtype, Word => put_kernel::<Word>(picks, |_, new| new)),
            (Scatter::Add, DType::F32) => put_kernel(picks, |old: f32, new| old + new),
            (_, DType::F32) => put_kernel(picks, move |old: f32, new| match rule {
                Scatter::Mul => old * new,
                // NaN wins on either side.
                Scatter::Min if old <= new || old.is_nan() => old,
                Scatter::Max if old >= new || old.is_nan() => old,
                _ => new,
            }),
            (_, DType::I32) => {
                put_kernel(picks, move |old: i32, new| combine(rule, old.into(), new.into()) as i32)
            }
            _ => put_kernel(picks, move |old, new| combine(rule, old, new)),
        })
    })
}

fn combine(rule: Scatter, old: i64, new: i64) -> i64 {
    match rule {
        Scatter::Replace => new,
        Scatter::Add => old.wrapping_add(new),
        Scatter::Mul => old.wrapping_mul(new),
        Scatter::Min => old.min(new),
        Scatter::Max => old.max(new),
    }
}

/// Calls `visit` with where each index's run starts in the whole and in the part, and with its length.
#[inline(always)]
fn for_each_pick(picks: Picks, ids: &[i64], mut visit: impl FnMut(usize, usize, usize)) {
    let Picks { len, count, columns, run } = picks;
    let mut in_part = 0;
    let mut walk = |run: usize| {
        for (block, ids) in strided::rows(ids, count * columns).enumerate() {
            for ids in strided::rows(ids, columns) {
                for (column, &id) in ids.iter().enumerate() {
                    visit(((block * len + id as usize) * columns + column) * run, in_part, run);
                    in_part += run;
                }
            }
        }
    };
    // Single elements are the usual case, and need no loop of their own.
    if run == 1 { walk(1) } else { walk(run) }
}

fn take_kernel<T: Pod>(picks: Picks) -> Kernel {
    Kernel::new(move |args| {
        let (whole, ids) = (cast_slice::<u8, T>(args.input_bytes(0)), check_ids(args.input(1), picks.len)?);
        let part = cast_slice_mut::<u8, T>(args.output_bytes(0));
        for_each_pick(picks, ids, |from, to, run| match run {
            1 => part[to] = whole[from],
            _ => part[to..][..run].copy_from_slice(&whole[from..][..run]),
        });
        Ok(())
    })
}

fn put_kernel<T: Pod>(picks: Picks, rule: impl Fn(T, T) -> T + Copy + Send + 'static) -> Kernel {
    Kernel::new(move |args| {
        let (ids, part) = (check_ids(args.input(1), picks.len)?, cast_slice::<u8, T>(args.input_bytes(2)));
        let whole = cast_slice_mut::<u8, T>(args.output_bytes(0));
        for_each_pick(picks, ids, |to, from, run| {
            for (old, &new) in whole[to..][..run].iter_mut().zip(&part[from..][..run]) {
                *old = rule(*old, new);
            }
        });
        Ok(())
    })
}
