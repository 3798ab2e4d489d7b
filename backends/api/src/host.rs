//! Large tables in host memory. Access to them is scattered, so its cost is in cache and TLB misses,
//! which prefetching and huge pages reduce.

#![allow(unsafe_code)]

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};
use std::ptr::NonNull;

use bytemuck::Zeroable;

/// The size of a huge page, in bytes.
pub const HUGE_PAGE: usize = 2 << 20;

/// Spreads any pattern of keys evenly over the high bits.
#[inline(always)]
pub fn hash(key: u64) -> u64 {
    let mixed = (key ^ (key >> 33)).wrapping_mul(0xff51_afd7_ed55_8ccd);
    (mixed ^ (mixed >> 33)).wrapping_mul(0xc4ce_b9fe_1a85_ec53)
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
    advise_huge_pages(address, layout.size());
    values
}

/// Asks for huge pages behind each whole [`HUGE_PAGE`] within `bytes` bytes from `start`. The system
/// may well refuse.
pub fn advise_huge_pages(start: NonNull<u8>, bytes: usize) {
    let skipped = start.addr().get().wrapping_neg() % HUGE_PAGE;
    let whole = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes no contents and no mapping, whatever the range.
        unsafe {
            libc::madvise(start.as_ptr().wrapping_add(skipped).cast(), whole, libc::MADV_HUGEPAGE)
        };
    }
}
