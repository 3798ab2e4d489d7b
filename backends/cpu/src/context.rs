#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_backend::{ALIGNMENT, DeviceContext, Memory};
use oarlock_ir::Device;

/// The process's own memory.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct HostMemory;

// SAFETY: the global allocator gives distinct, zeroed blocks with the alignment asked for.
unsafe impl Memory for HostMemory {
    fn is_host(&self) -> bool {
        true
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        let layout = Layout::from_size_align(bytes, ALIGNMENT).ok().filter(|layout| layout.size() > 0);
        // SAFETY: the layout is not empty.
        let address = layout.and_then(|layout| NonNull::new(unsafe { alloc::alloc_zeroed(layout) }));
        address.with_context(|| format!("cannot allocate {bytes} bytes of host memory"))
    }

    unsafe fn free(&self, address: NonNull<u8>, bytes: usize) {
        // SAFETY: `allocate` accepted this layout and returned this address.
        unsafe { alloc::dealloc(address.as_ptr(), Layout::from_size_align_unchecked(bytes, ALIGNMENT)) }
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
