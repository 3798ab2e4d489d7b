//! Hashing, and what scattered access to large tables needs. Not a stable interface.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};
use std::ptr::NonNull;

use bytemuck::Zeroable;

/// Spreads any pattern of keys evenly over the high bits.
#[inline(always)]
pub fn hash(key: u64) -> u64 {
    let mixed = (key ^ (key >> 33)).wrapping_mul(0xff51_afd7_ed55_8ccd);
    (mixed ^ (mixed >> 33)).wrapping_mul(0xc4ce_b9fe_1a85_ec53)
}

/// Output number `index`, from 0, of SplitMix64 with this seed. Stored data depends on its bits.
#[inline(always)]
pub fn split_mix(seed: u64, index: u64) -> u64 {
    finalise(seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

/// The last stage of [`split_mix`].
#[inline(always)]
pub(super) fn finalise(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Starts loading `values[index]`, which need not exist, into the cache.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    let _address = values.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint that never faults, whatever the address.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}

/// Zeros, on huge pages where the system has them: scattered access then misses the TLB far less.
pub fn zeros<T: Zeroable>(len: usize) -> Vec<T> {
    let layout = match Layout::array::<T>(len) {
        Ok(layout) if layout.size() > 0 => layout,
        _ => return (0..len).map(|_| T::zeroed()).collect(),
    };
    // SAFETY: the layout is not empty.
    let address = NonNull::new(unsafe { alloc_zeroed(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
    // SAFETY: the global allocator gave this block for `len` values, and zeros are a valid `T`.
    let values = unsafe { Vec::from_raw_parts(address.cast::<T>().as_ptr(), len, len) };
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let (start, bytes) = (values.as_ptr().cast::<u8>(), size_of_val::<[T]>(&values));
        let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
        let whole = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if whole > 0 {
            // SAFETY: the range lies within `values`, and the advice changes no contents.
            unsafe { libc::madvise(start.add(skipped).cast_mut().cast(), whole, libc::MADV_HUGEPAGE) };
        }
    }
    values
}
