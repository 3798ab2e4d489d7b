//! A place's device memory, and the pinned blocks through which the host reaches it.

use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use oarlock_backend::Memory;

use crate::driver::{Address, Command, Handle, Resource};
use crate::gpus::{Gpus, Owned, lock};
use crate::queue::Queue;

/// Uploads take turns among this many blocks, so that the host seldom waits for one.
const BLOCKS: usize = 8;
/// The largest of those blocks.
const MAX_BLOCK_BYTES: usize = 16 << 20;
/// One larger block is kept, for a sparse table's passes, if it is not larger than this.
const MAX_KEPT_BYTES: usize = 256 << 20;

/// Pinned memory, with an event that follows the GPU's last use of it.
pub(crate) struct Pinned {
    memory: Owned,
    last_use: Owned,
    bytes: usize,
}

impl Pinned {
    pub fn new(queue: &Queue, bytes: usize) -> Result<Self> {
        let gpus = &queue.gpus;
        let memory = gpus.own(Resource::Pinned, gpus.allocate_pinned(queue.gpu(), bytes)?);
        // SAFETY: the allocation is new, of this size, and the host's to write.
        unsafe { (memory.handle.raw as *mut u8).write_bytes(0, bytes) };
        Ok(Self {
            memory,
            last_use: gpus.own(Resource::Event, gpus.driver.create_event(queue.gpu())?),
            bytes,
        })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn address(&self) -> Address {
        self.memory.handle.raw
    }

    /// Has `fill` write `bytes` bytes, and enqueues their copy. Returns the event that follows it.
    pub fn upload(
        &mut self,
        queue: &Queue,
        to: Address,
        bytes: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Handle> {
        fill(&mut self.when_free()?[..bytes]);
        queue.copy(self.address(), to, bytes)?;
        self.mark(queue)
    }

    pub fn download(&mut self, queue: &Queue, from: Address, to: &mut [u8]) -> Result<()> {
        queue.copy(from, self.address(), to.len())?;
        self.mark(queue)?;
        to.copy_from_slice(&self.when_free()?[..to.len()]);
        Ok(())
    }

    /// # Safety
    ///
    /// No enqueued work writes the block.
    pub unsafe fn contents(&self) -> &[u8] {
        // SAFETY: the block is initialised, and the host writes it only through `&mut self`.
        unsafe { slice::from_raw_parts(self.address() as *const u8, self.bytes) }
    }

    /// The block as words that the host and a GPU may use at the same time.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the block is initialised and aligned, and any bits that a GPU leaves there are a valid word.
        unsafe { slice::from_raw_parts(self.address() as *const AtomicU64, self.bytes / size_of::<u64>()) }
    }

    /// Notes that the queue's work so far uses the block, and returns the event that follows that work.
    pub fn mark(&self, queue: &Queue) -> Result<Handle> {
        queue.gpus.record(queue.lane.stream, self.last_use.handle).map(|()| self.last_use.handle)
    }

    pub fn when_free(&mut self) -> Result<&mut [u8]> {
        self.memory.gpus.wait_for(self.last_use.handle)?;
        // SAFETY: the block is initialised, the GPU is done with it, and `self` stays borrowed.
        Ok(unsafe { slice::from_raw_parts_mut(self.address() as *mut u8, self.bytes) })
    }
}

pub(crate) struct CudaMemory {
    compute: Queue,
    transfer: Queue,
    /// The one that was used longest ago comes first.
    blocks: Mutex<[Option<Pinned>; BLOCKS]>,
    large_block: Mutex<Option<Pinned>>,
}

impl CudaMemory {
    pub fn new(gpus: &Arc<Gpus>, place: usize) -> Self {
        Self {
            compute: Queue::compute(gpus, place),
            transfer: Queue::transfer(gpus, place),
            blocks: Mutex::default(),
            large_block: Mutex::default(),
        }
    }

    fn with_block(&self, bytes: usize, work: impl FnOnce(&mut Pinned) -> Result<()>) -> Result<()> {
        let in_slot = |slot: &mut Option<Pinned>| match slot {
            Some(block) if block.bytes >= bytes => work(block),
            slot if bytes <= MAX_KEPT_BYTES => {
                work(slot.insert(Pinned::new(&self.compute, bytes.next_power_of_two().max(4096))?))
            }
            _ => work(&mut Pinned::new(&self.compute, bytes)?),
        };
        // A graph could not repeat the host's part of the copy.
        self.compute.gpus.rehearsals.spoil();
        self.compute.gpus.unless_recording(|| {
            if bytes > MAX_BLOCK_BYTES {
                return in_slot(&mut lock(&self.large_block));
            }
            let mut blocks = lock(&self.blocks);
            blocks.rotate_left(1);
            in_slot(&mut blocks[BLOCKS - 1])
        })
    }
}

// SAFETY: the driver's allocations are distinct and aligned, and `allocate` waits for their zeroing.
unsafe impl Memory for CudaMemory {
    fn is_host(&self) -> bool {
        false
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        let Queue { gpus, lane, .. } = &self.transfer;
        let memory = gpus.allocate(self.transfer.gpu(), bytes)?;
        // Any stream may be the first to use the memory, so the zeroing cannot be left in one.
        let zeroed = self.transfer.zero(memory.raw, bytes).and_then(|()| gpus.drain(*lane));
        zeroed.inspect_err(|_| gpus.retire(Resource::Memory, memory))?;
        NonNull::new(memory.raw as *mut u8).context("the driver allocated at address 0")
    }

    unsafe fn free(&self, address: NonNull<u8>, _bytes: usize) {
        self.compute
            .gpus
            .retire(Resource::Memory, Handle { gpu: self.compute.gpu(), raw: address.as_ptr() as Address });
    }

    unsafe fn upload(&self, to: *mut u8, bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        self.compute.gpus.large_uploads.fetch_add(u64::from(bytes > size_of::<u64>()), Ordering::Relaxed);
        self.with_block(bytes, |block| block.upload(&self.compute, to as Address, bytes, fill).map(drop))
    }

    unsafe fn download(&self, from: *const u8, to: &mut [u8]) -> Result<()> {
        to.chunks_mut(MAX_BLOCK_BYTES).zip((from as Address..).step_by(MAX_BLOCK_BYTES)).try_for_each(
            |(to, from)| self.with_block(to.len(), |block| block.download(&self.compute, from, to)),
        )
    }

    unsafe fn copy(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        self.compute.gpus.unless_recording(|| self.compute.copy_nearby(from as Address, to as Address, bytes))
    }

    unsafe fn carry_over(&self, from: *const u8, to: *mut u8, bytes: Range<usize>) -> Result<()> {
        let Queue { gpus, lane, .. } = &self.compute;
        if !gpus.rehearsals.is_on() || bytes.end == 0 {
            // SAFETY: the caller's promise.
            return unsafe { self.copy(from, to, bytes.start) };
        }
        // The move is real. The value may have shrunk only in the rehearsal, so all that it ever held goes along.
        let copy = Command::Copy { from: from as Address, to: to as Address, bytes: bytes.end };
        // SAFETY: the caller's promise; the old memory is released only once the stream has been idle.
        unsafe { gpus.driver.enqueue(lane.stream, copy) }
    }
}
