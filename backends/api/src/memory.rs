//! A place's memory hands out raw allocations, which the host may be unable to address. A buffer owns one
//! of them, and checks every copy to or from it.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Result, ensure};

/// Every allocation, and every variable within one, starts at a multiple of this many bytes: a
/// cache line, so that tasks on different variables never share one.
pub const ALIGNMENT: usize = 64;

/// A place's memory. Copies run in order with the kernels on the place's compute stream.
///
/// # Safety
///
/// `allocate` must return zeroed memory, aligned to [`ALIGNMENT`], that overlaps no other live
/// allocation. If `is_host` is true, any thread must be able to read and write it directly.
pub unsafe trait Memory: Send + Sync + 'static {
    /// Whether the host's processors can address this memory.
    fn is_host(&self) -> bool;

    /// Allocates `bytes` zeroed bytes; `bytes` is never 0.
    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>>;

    /// Frees an allocation, once the work already enqueued on it is done.
    ///
    /// # Safety
    ///
    /// `address` and `bytes` come from one call of `allocate`, and are not used again.
    unsafe fn free(&self, address: NonNull<u8>, bytes: usize);

    /// Has `fill` write `bytes` bytes of host memory, and brings them to `to`.
    ///
    /// # Safety
    ///
    /// The range lies in a live allocation, and nothing else uses it meanwhile.
    unsafe fn upload(&self, to: *mut u8, bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<()>;

    /// Fills `to` from this memory, and waits for it.
    ///
    /// # Safety
    ///
    /// The range lies in a live allocation, and nothing writes it meanwhile.
    unsafe fn download(&self, from: *const u8, to: &mut [u8]) -> Result<()>;

    /// Copies within this memory.
    ///
    /// # Safety
    ///
    /// The ranges lie in live allocations and do not overlap. Meanwhile nothing writes the first,
    /// and nothing else uses the second.
    unsafe fn copy(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()>;

    /// Copies the contents of an allocation to the larger one that replaces it. `bytes.start` of them are in
    /// use, out of `bytes.end`.
    ///
    /// # Safety
    ///
    /// As for `copy`, for `bytes.end` bytes.
    #[doc(hidden)]
    unsafe fn carry_over(&self, from: *const u8, to: *mut u8, bytes: Range<usize>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(from, to, bytes.start) }
    }
}

/// An allocation in a [`Memory`], freed on drop.
pub struct Buffer {
    address: NonNull<u8>,
    bytes: usize,
    memory: Arc<dyn Memory>,
}

// SAFETY: a buffer owns its allocation, `Memory` may be used from any thread, and shared
// references give only reads and a raw address.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Allocates `bytes` zeroed bytes.
    pub fn zeroed(memory: &Arc<dyn Memory>, bytes: usize) -> Result<Self> {
        const DANGLING: NonNull<u8> = NonNull::new(std::ptr::without_provenance_mut(ALIGNMENT)).unwrap();
        let address = if bytes == 0 { DANGLING } else { memory.allocate(bytes)? };
        Ok(Self { address, bytes, memory: Arc::clone(memory) })
    }

    /// Where the allocation starts, in its memory's address space.
    pub fn address(&self) -> *mut u8 {
        self.address.as_ptr()
    }

    /// The allocation's size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The memory that the allocation is in.
    pub fn memory(&self) -> &Arc<dyn Memory> {
        &self.memory
    }

    /// Has `fill` write the first `bytes` bytes.
    pub fn upload(&mut self, bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        self.check(bytes)?;
        // SAFETY: the range was checked, and the buffer is borrowed exclusively.
        unsafe { self.memory.upload(self.address(), bytes, fill) }
    }

    /// Fills `to` from the buffer's start.
    pub fn download(&self, to: &mut [u8]) -> Result<()> {
        self.check(to.len())?;
        // SAFETY: the range was checked, and the shared borrow keeps writers away.
        unsafe { self.memory.download(self.address(), to) }
    }

    /// Copies the first `bytes` bytes of a buffer in the same memory.
    pub fn copy_from(&mut self, source: &Self, bytes: usize) -> Result<()> {
        self.check(bytes).and(source.check(bytes))?;
        ensure!(Arc::ptr_eq(&self.memory, &source.memory), "the buffers are in different memories");
        // SAFETY: both ranges were checked, and the borrows show that they are distinct buffers.
        unsafe { self.memory.copy(source.address(), self.address(), bytes) }
    }

    /// Moves to an allocation of at least `bytes` bytes, and keeps the first `used`. If that fails, the
    /// buffer stays as it was.
    pub(crate) fn grow(&mut self, bytes: usize, used: usize) -> Result<()> {
        // Headroom, so that sizes that vary a little soon stop causing allocations. A nearly full
        // memory may have room only for what is needed.
        let grown = Self::zeroed(&self.memory, bytes.saturating_add(bytes / 2))
            .or_else(|_| Self::zeroed(&self.memory, bytes))?;
        self.check(used).and(grown.check(self.bytes))?;
        // SAFETY: the sizes were checked, and nothing else has either buffer.
        unsafe { self.memory.carry_over(self.address(), grown.address(), used..self.bytes) }?;
        *self = grown;
        Ok(())
    }

    /// The bytes of a buffer in host memory.
    pub(crate) fn host_bytes(&self) -> &[u8] {
        assert!(self.memory.is_host(), "the value is not in host memory");
        // SAFETY: host memory is addressable and starts zeroed; the borrow keeps writers away.
        unsafe { std::slice::from_raw_parts(self.address(), self.bytes) }
    }

    pub(crate) fn host_bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.memory.is_host(), "the value is not in host memory");
        // SAFETY: host memory is addressable and starts zeroed; the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.address(), self.bytes) }
    }

    fn check(&self, bytes: usize) -> Result<()> {
        ensure!(bytes <= self.bytes, "{bytes} bytes do not fit a buffer of {}", self.bytes);
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: these came from `allocate`, and this is the buffer's last use.
            unsafe { self.memory.free(self.address, self.bytes) }
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes at {:p})", self.bytes, self.address)
    }
}
