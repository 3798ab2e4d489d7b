//! The simulated GPUs' memory: host memory, with checks on who reaches it.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use oarlock_cuda::seam::{Address, OutOfMemory, Room};

/// Follows each allocation, to show a write past its end.
const GUARD_BYTES: usize = 256;
/// Fills new memory: NaN as a float, and -1 as an id.
const POISON: u8 = 0xff;

struct Allocation {
    /// `None` for pinned memory.
    gpu: Option<usize>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Heap {
    allocations: BTreeMap<Address, Allocation>,
    pub limit: Option<usize>,
    /// How many more allocations of device memory succeed.
    pub allocations_left: Option<usize>,
}

fn layout(bytes: usize) -> Result<Layout> {
    Ok(Layout::from_size_align(bytes.saturating_add(GUARD_BYTES), 256)?)
}

impl Heap {
    pub fn allocate(&mut self, gpu: Option<usize>, bytes: usize) -> Result<Address> {
        if gpu.is_some() {
            self.find_room(gpu, bytes)?;
        }
        ensure!(bytes > 0, "an allocation of no bytes");
        // SAFETY: the layout is not empty, and is filled only if it was allocated.
        let address = unsafe {
            let address = alloc::alloc(layout(bytes)?);
            ensure!(!address.is_null(), "out of memory");
            address.write_bytes(POISON, bytes + GUARD_BYTES);
            address as Address
        };
        self.allocations.insert(address, Allocation { gpu, bytes });
        Ok(address)
    }

    /// Without a limit, a GPU claims to have 64 GiB.
    pub fn room(&self, gpu: Option<usize>) -> Room {
        let total = self.limit.unwrap_or(64 << 30);
        Room { free: total.saturating_sub(self.used(gpu)), total }
    }

    fn used(&self, gpu: Option<usize>) -> usize {
        self.allocations.values().filter(|other| other.gpu == gpu).map(|other| other.bytes).sum()
    }

    fn find_room(&mut self, gpu: Option<usize>, needed: usize) -> Result<()> {
        if self.limit.is_some() {
            let Room { free, total } = self.room(gpu);
            ensure!(needed <= free, OutOfMemory { needed, free, total });
        }
        if let Some(left) = self.allocations_left {
            let shortage = || OutOfMemory { needed, free: 0, total: self.used(gpu) };
            self.allocations_left = Some(left.checked_sub(1).ok_or_else(shortage)?);
        }
        Ok(())
    }

    pub fn free(&mut self, address: Address) -> Result<()> {
        let Allocation { bytes, .. } = self.allocations.remove(&address).context("freed twice")?;
        // SAFETY: this is the layout that was allocated, and it is read before it is freed.
        let guard = unsafe {
            let guard = (address as *const u8).add(bytes).cast::<[u8; GUARD_BYTES]>().read();
            alloc::dealloc(address as _, layout(bytes)?);
            guard
        };
        ensure!(guard == [POISON; GUARD_BYTES], "something wrote past the end of {bytes} bytes");
        Ok(())
    }

    /// Checks that a range lies in one allocation, which `gpu`, if given, can address.
    pub fn check(&self, gpu: Option<usize>, address: Address, bytes: usize) -> Result<()> {
        ensure!(self.holder(address, bytes).is_some(), "{bytes} bytes at {address:#x} are not allocated");
        gpu.map_or(Ok(()), |gpu| self.check_word(gpu, address))
    }

    /// Checks a kernel's word, which may or may not be an address.
    pub fn check_word(&self, gpu: usize, word: u64) -> Result<()> {
        let owner = self.holder(word, 1).and_then(|allocation| allocation.gpu).unwrap_or(gpu);
        ensure!(owner == gpu, "cuda:{gpu} was given memory of cuda:{owner}");
        Ok(())
    }

    pub fn is_pinned(&self, address: Address) -> bool {
        self.holder(address, 1).is_some_and(|allocation| allocation.gpu.is_none())
    }

    fn holder(&self, address: Address, bytes: usize) -> Option<&Allocation> {
        let (start, allocation) = self.allocations.range(..=address).next_back()?;
        (address - start <= allocation.bytes.checked_sub(bytes)? as u64).then_some(allocation)
    }
}
