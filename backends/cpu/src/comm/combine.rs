//! Element-wise reductions over places, always in place order.

use std::ops::Range;

use anyhow::{Result, bail};
use oarlock_backend::{Args, Element, Operand, Reduction, bf16, f16};
use oarlock_ir::DType;

use crate::prefetch;
use crate::simd::vectorized;

/// Elements combined at a time, so that the running values stay in the first-level cache.
const BLOCK: usize = 512;

/// Combines a part's operands `sources`, and writes the result to each of its outputs `targets`.
pub(crate) type Combine = fn(&mut Args<'_>, &[Operand], Range<usize>);

pub(crate) fn select(dtype: DType, reduction: Reduction) -> Result<Combine> {
    fn for_type<T: Number>(reduction: Reduction) -> Result<Combine> {
        Ok(match reduction {
            Reduction::Sum => |args, from, to| combine(args, from, to, T::add, |sum, _| T::narrow(sum)),
            Reduction::Mean => |args, from, to| combine(args, from, to, T::add, T::mean),
            Reduction::Min => |args, from, to| combine(args, from, to, least, |value, _| T::narrow(value)),
            Reduction::Max => |args, from, to| combine(args, from, to, greatest, |value, _| T::narrow(value)),
            _ => bail!("the CPU has no {} reduction", reduction.name()),
        })
    }
    match dtype {
        DType::F16 => for_type::<f16>(reduction),
        DType::BF16 => for_type::<bf16>(reduction),
        DType::F32 => for_type::<f32>(reduction),
        DType::F64 => for_type::<f64>(reduction),
        DType::I32 => for_type::<i32>(reduction),
        DType::I64 => for_type::<i64>(reduction),
        _ => bail!("{dtype} values cannot be reduced"),
    }
}

fn combine<T: Number>(
    args: &mut Args<'_>,
    sources: &[Operand],
    targets: Range<usize>,
    fold: impl Fn(T::Wide, T::Wide) -> T::Wide,
    finish: impl Fn(T::Wide, usize) -> T,
) {
    let pair = |a: T, b: T| finish(fold(a.widen(), b.widen()), 2);
    vectorized(
        #[inline(always)]
        || match *sources {
            // Two places need no running values: one pass reads and writes both.
            [Operand::Output(a), Operand::Output(b)] => {
                let [a, b] = args.outputs::<T, 2>([a, b]);
                for stretch in prefetch::strides::<T>(a.len()) {
                    prefetch::claim_ahead(a, &stretch);
                    prefetch::claim_ahead(b, &stretch);
                    for (a, b) in a[stretch.clone()].iter_mut().zip(&mut b[stretch]) {
                        *a = pair(*a, *b);
                        *b = *a;
                    }
                }
            }
            _ => combine_in_blocks(args, sources, targets, &fold, &finish),
        },
    );
}

#[inline(always)]
fn combine_in_blocks<T: Number>(
    args: &mut Args<'_>,
    sources: &[Operand],
    targets: Range<usize>,
    fold: impl Fn(T::Wide, T::Wide) -> T::Wide,
    finish: impl Fn(T::Wide, usize) -> T,
) {
    let len = args.output::<T>(targets.start).len();
    let mut running = [T::Wide::default(); BLOCK];
    for start in (0..len).step_by(BLOCK) {
        let block = start..len.min(start + BLOCK);
        for (position, &source) in sources.iter().enumerate() {
            let source = match source {
                Operand::Input(index) => args.input::<T>(index),
                Operand::Output(index) => args.output::<T>(index),
            };
            let pairs = running.iter_mut().zip(&source[block.clone()]);
            if position == 0 {
                for (running, value) in pairs {
                    *running = value.widen();
                }
            } else {
                for (running, value) in pairs {
                    *running = fold(*running, value.widen());
                }
            }
        }
        for target in targets.clone() {
            for (out, &running) in args.output::<T>(target)[block.clone()].iter_mut().zip(&running) {
                *out = finish(running, sources.len());
            }
        }
    }
}

/// Only NaN is unordered against itself; once met, it wins.
#[inline(always)]
pub(super) fn least<W: PartialOrd>(a: W, b: W) -> W {
    if a <= b || a.partial_cmp(&a).is_none() { a } else { b }
}

/// The counterpart of [`least`].
#[inline(always)]
pub(super) fn greatest<W: PartialOrd>(a: W, b: W) -> W {
    if a >= b || a.partial_cmp(&a).is_none() { a } else { b }
}

/// An element type, with the type in which it accumulates.
pub(super) trait Number: Element {
    type Wide: bytemuck::Pod + Default + PartialOrd;

    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;
    fn add(a: Self::Wide, b: Self::Wide) -> Self::Wide;
    fn mean(sum: Self::Wide, count: usize) -> Self;
}

macro_rules! numbers {
    ($($ty:ty as $wide:ty: $narrow:expr;)*) => {$(
        impl Number for $ty {
            type Wide = $wide;

            #[inline(always)]
            fn widen(self) -> $wide {
                self.into()
            }

            #[inline(always)]
            fn narrow(wide: $wide) -> Self {
                $narrow(wide)
            }

            #[inline(always)]
            fn add(a: $wide, b: $wide) -> $wide {
                a + b
            }

            #[inline(always)]
            fn mean(sum: $wide, count: usize) -> Self {
                Self::narrow(sum / count as $wide)
            }
        }
    )*};
}

numbers! {
    f16 as f32: f16::from_f32;
    bf16 as f32: bf16::from_f32;
    f32 as f32: std::convert::identity;
    f64 as f64: std::convert::identity;
    i32 as i64: |wide| wide as i32;
    i64 as i128: |wide| wide as i64;
}
