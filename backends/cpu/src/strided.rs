//! The CPU's loops over tensors whose elements lie in runs, which are often only a vector long.

use oarlock_ops::tensor::{Loop, Walk};

use crate::simd::vectorized;

/// A shorter run is at most three chunks each of 16, 4 and 1.
const LONG_RUN: usize = 64;

/// Evaluates `$body` with `$word` as the unsigned integer that is as large as a `$dtype`.
macro_rules! by_size {
    ($dtype:expr, $word:ident => $body:expr) => {
        by_size!(@each $dtype, $word, $body, 1 u8, 2 u16, 4 u32)
    };
    (@each $dtype:expr, $word:ident, $body:expr, $($size:literal $ty:ty),*) => {
        match $dtype.size() {
            $($size => {
                type $word = $ty;
                $body
            })*
            _ => {
                type $word = u64;
                $body
            }
        }
    };
}
pub(crate) use by_size;

/// The rows of a matrix that may have no columns.
#[inline(always)]
pub(crate) fn rows<T>(values: &[T], width: usize) -> std::slice::ChunksExact<'_, T> {
    values.chunks_exact(width.max(1))
}

#[inline(always)]
pub(crate) fn rows_mut<T>(values: &mut [T], width: usize) -> std::slice::ChunksExactMut<'_, T> {
    values.chunks_exact_mut(width.max(1))
}

#[inline(always)]
pub(crate) fn add_to<T: Copy + std::ops::AddAssign>(sums: &mut [T], values: &[T]) {
    for (sum, &value) in sums.iter_mut().zip(values) {
        *sum += value;
    }
}

/// Runs `work` as [`vectorized`] does. It gets `len` as a constant if that is a width that embeddings
/// often have, which unrolls the short loops over a row.
#[inline(always)]
pub(crate) fn with_short_len(len: usize, work: impl FnOnce(usize)) {
    #[inline(always)]
    fn constant<const LEN: usize>(work: impl FnOnce(usize)) {
        vectorized(
            #[inline(always)]
            || work(LEN),
        );
    }
    match len {
        1 => constant::<1>(work),
        4 => constant::<4>(work),
        8 => constant::<8>(work),
        16 => constant::<16>(work),
        _ => vectorized(
            #[inline(always)]
            || work(len),
        ),
    }
}

/// Cuts `count` dense elements into the runs of the walk's innermost loop. `visit` gets each run's
/// start, the position that goes with that, and the length.
#[inline(always)]
pub(crate) fn for_each_run(walk: &Walk, count: usize, mut visit: impl FnMut(usize, usize, usize)) {
    if count == 0 {
        return;
    }
    let len = walk.loops[0].len.min(count);
    let middle = walk.loops.get(1).copied().unwrap_or(Loop { len: 1, stride: 0 });
    let runs = middle.len.min(count / len);
    for block in 0..count / (len * runs) {
        let (mut position, mut rest) = (walk.offset, block);
        for outer in walk.loops.iter().skip(2) {
            let index;
            (index, rest) = if rest < outer.len { (rest, 0) } else { (rest % outer.len, rest / outer.len) };
            position = position.wrapping_add_signed(index as isize * outer.stride);
        }
        for run in 0..runs {
            visit((block * runs + run) * len, position, len);
            position = position.wrapping_add_signed(middle.stride);
        }
    }
}

/// Combines each of `values` with the element of `other` that the walk pairs it with.
#[inline(always)]
pub(crate) fn combine<T: Copy>(walk: &Walk, values: &mut [T], other: &[T], rule: impl Fn(T, T) -> T + Copy) {
    match walk.loops[0].stride {
        1 => for_each_run(
            walk,
            values.len(),
            #[inline(always)]
            |start, at, len| combine_run(&mut values[start..][..len], &other[at..][..len], rule),
        ),
        0 => for_each_run(
            walk,
            values.len(),
            #[inline(always)]
            |start, at, len| {
                let other = other[at];
                map_run(&mut values[start..][..len], |value| rule(value, other));
            },
        ),
        stride => for_each_run(
            walk,
            values.len(),
            #[inline(always)]
            |start, mut at, len| {
                for value in &mut values[start..][..len] {
                    *value = rule(*value, other[at]);
                    at = at.wrapping_add_signed(stride);
                }
            },
        ),
    }
}

/// The compiler's own vector loops start at several vectors, so short runs are cut by hand.
#[inline(always)]
pub(crate) fn combine_run<T: Copy>(values: &mut [T], other: &[T], rule: impl Fn(T, T) -> T + Copy) {
    #[inline(always)]
    fn whole_chunks<'a, 'b, T: Copy, const N: usize>(
        values: &'a mut [T],
        other: &'b [T],
        rule: impl Fn(T, T) -> T,
    ) -> (&'a mut [T], &'b [T]) {
        let ((chunks, rest), (other_chunks, other_rest)) =
            (values.as_chunks_mut::<N>(), other.as_chunks::<N>());
        // A fixed bound keeps the compiler from vectorising across the chunks.
        for index in 0..3 {
            let (Some(chunk), Some(&other)) = (chunks.get_mut(index), other_chunks.get(index)) else { break };
            let mut lanes = *chunk;
            for lane in 0..N {
                lanes[lane] = rule(lanes[lane], other[lane]);
            }
            *chunk = lanes;
        }
        (rest, other_rest)
    }
    if values.len() >= LONG_RUN {
        for (value, &other) in values.iter_mut().zip(other) {
            *value = rule(*value, other);
        }
        return;
    }
    let (values, other) = whole_chunks::<T, 16>(values, other, rule);
    let (values, other) = whole_chunks::<T, 4>(values, other, rule);
    whole_chunks::<T, 1>(values, other, rule);
}

/// Applies `rule` to each of a run's values.
#[inline(always)]
pub(crate) fn map_run<T: Copy>(values: &mut [T], rule: impl Fn(T) -> T + Copy) {
    #[inline(always)]
    fn whole_chunks<T: Copy, const N: usize>(values: &mut [T], rule: impl Fn(T) -> T) -> &mut [T] {
        let (chunks, rest) = values.as_chunks_mut::<N>();
        for index in 0..3 {
            let Some(chunk) = chunks.get_mut(index) else { break };
            for value in chunk {
                *value = rule(*value);
            }
        }
        rest
    }
    if values.len() >= LONG_RUN {
        for value in values {
            *value = rule(*value);
        }
        return;
    }
    whole_chunks::<T, 1>(whole_chunks::<T, 4>(whole_chunks::<T, 16>(values, rule), rule), rule);
}

#[inline(always)]
pub(crate) fn copy_run<T: Copy>(to: &mut [T], from: &[T]) {
    combine_run(to, from, |_, value| value);
}

/// Adds up `term` of each pair of elements, in lanes, so that the order is the same on any processor.
#[inline(always)]
pub(crate) fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    const LANES: usize = 8;
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..LANES {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    let mut sum =
        ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        sum += term(a, b);
    }
    sum
}

#[inline(always)]
pub(crate) fn sum(values: &[f32]) -> f32 {
    sum_pairs(values, values, |value, _| value)
}
