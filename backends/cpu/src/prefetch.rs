//! Asking for cache lines before a loop needs them.

#![allow(unsafe_code)]

use std::ops::Range;

use oarlock_backend::ALIGNMENT;
use oarlock_backend::host::prefetch;

/// Bytes that a loop works through between two rounds of prefetching.
const STRIDE_BYTES: usize = 512;
/// How far ahead to ask: enough lines under way to cover the trip from a distant core.
const LEAD_BYTES: usize = 4096;

/// Cuts `0..len` into the stretches of a loop over `T`s that calls [`claim_ahead`] on each.
#[inline(always)]
pub fn strides<T>(len: usize) -> impl Iterator<Item = Range<usize>> {
    let stride = STRIDE_BYTES / size_of::<T>();
    (0..len).step_by(stride).map(move |start| start..len.min(start + stride))
}

/// Asks for a later stretch of `values` to be moved to this core's cache, and out of any other's.
///
/// A plain read only shares a line, and the write that follows pays a second trip. Between cores
/// with no cache in common, those trips can take longer than a step's arithmetic.
#[inline(always)]
pub fn claim_ahead<T>(values: &[T], stretch: &Range<usize>) {
    let start = stretch.start * size_of::<T>() + LEAD_BYTES;
    if start + STRIDE_BYTES <= size_of_val(values) {
        for line in 0..STRIDE_BYTES / ALIGNMENT {
            claim(values.as_ptr().cast::<u8>().wrapping_add(start + line * ALIGNMENT));
        }
    }
}

/// The same for the line of one value that will soon be written.
#[inline(always)]
pub fn claim_one<T>(value: &T) {
    claim(std::ptr::from_ref(value).cast());
}

/// Asks for a short row that will soon be read, which may straddle two lines.
#[inline(always)]
pub fn fetch_lines<T>(values: &[T]) {
    prefetch(values, 0);
    prefetch(values, values.len().saturating_sub(1));
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn claim(line: *const u8) {
    // SAFETY: a prefetch changes no memory and cannot fault; processors without it skip it.
    unsafe { std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly)) }
}

#[cfg(not(target_arch = "x86_64"))]
fn claim(_: *const u8) {}
