//! A CPU place: the process's own memory, and a context that has no queue because kernels are simply called.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_backend::host::{HUGE_PAGE, advise_huge_pages};
use oarlock_backend::{ALIGNMENT, DeviceContext, Memory};
use oarlock_ir::Device;

/// From this size a block gets huge pages, which saves about a tenth of a large all-reduce. Blocks
/// that fit the caches gain nothing.
const MIN_HUGE_BYTES: usize = 2 * HUGE_PAGE;

fn layout_of(bytes: usize) -> Option<Layout> {
    let alignment = if bytes < MIN_HUGE_BYTES { ALIGNMENT } else { HUGE_PAGE };
    Some(Layout::from_size_align(bytes.max(1), alignment).ok()?.pad_to_align())
}

/// The process's own memory.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct HostMemory;

// SAFETY: the global allocator gives distinct blocks with the alignment asked for; we zero them.
unsafe impl Memory for HostMemory {
    fn is_host(&self) -> bool {
        true
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        let failure = || format!("cannot allocate {bytes} bytes of host memory");
        let layout = layout_of(bytes).with_context(failure)?;
        // SAFETY: the layout is not empty.
        let address = NonNull::new(unsafe { alloc::alloc(layout) }).with_context(failure)?;
        if layout.align() == HUGE_PAGE {
            advise_huge_pages(address, layout.size());
        }
        // SAFETY: the block has at least `bytes` bytes.
        unsafe { address.write_bytes(0, bytes) };
        Ok(address)
    }

    unsafe fn free(&self, address: NonNull<u8>, bytes: usize) {
        if let Some(layout) = layout_of(bytes) {
            // SAFETY: `allocate` returned this address for this layout.
            unsafe { alloc::dealloc(address.as_ptr(), layout) }
        }
    }

    unsafe fn upload(&self, to: *mut u8, bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        // SAFETY: the caller gives us the range alone, and allocations start initialised.
        fill(unsafe { std::slice::from_raw_parts_mut(to, bytes) });
        Ok(())
    }

    unsafe fn download(&self, from: *const u8, to: &mut [u8]) -> Result<()> {
        // SAFETY: the source is live and nothing writes it, so it cannot be `to`.
        unsafe { self.copy(from, to.as_mut_ptr(), to.len()) }
    }

    unsafe fn copy(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller promises live ranges that do not overlap.
        unsafe { std::ptr::copy_nonoverlapping(from, to, bytes) };
        Ok(())
    }
}

/// A place on the host's processors. The executor's workers call its kernels directly.
pub struct CpuContext {
    device: Device,
    memory: Arc<dyn Memory>,
}

impl Default for CpuContext {
    fn default() -> Self {
        Self { device: Device::new(Device::CPU, 0), memory: Arc::new(HostMemory) }
    }
}

impl std::fmt::Debug for CpuContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("CpuContext")
    }
}

// SAFETY: the context is synchronous: a launch has taken effect when it returns.
unsafe impl DeviceContext for CpuContext {
    fn device(&self) -> &Device {
        &self.device
    }

    fn memory(&self) -> &Arc<dyn Memory> {
        &self.memory
    }
}
