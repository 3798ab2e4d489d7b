//! One stream of one place, as kernels and collectives use it.
//!
//! Callers pass the addresses of their call's operands and of their own scratch, with those sizes.

use std::sync::Arc;

use anyhow::{Context, Result};
use smallvec::SmallVec;

use crate::driver::{Address, Command, Function, Launch, MAX_WORDS, Resource, THREADS};
use crate::gpus::{Gpus, Lane, Owned};

/// Enough to fill any GPU; each thread then takes several elements.
pub(crate) const MAX_BLOCKS: usize = 4096;
/// Up to this size a kernel copies, since in a graph it follows other kernels without a change of
/// engine.
const MAX_KERNEL_COPY_BYTES: usize = 1 << 20;
/// The entries of a kernel's `Table`, which keep its parameters within CUDA's 4 KiB.
pub(crate) const TABLE_ENTRIES: usize = 48;
/// The elements of an entry that one block takes.
pub(crate) const CHUNK: usize = 1024;
/// The most nested loops of a kernel's `Walk`.
pub(crate) const MAX_LOOPS: usize = 16;
/// The columns that one block of `sum_rows` takes.
pub(crate) const STRIP: usize = 32;
/// The blocks of a generated kernel whose sums over rows are added up at a time.
pub(crate) const FAN: usize = 16;

/// An operand on a GPU.
#[derive(Clone, Copy, Default)]
pub(crate) struct Slice {
    pub address: Address,
    pub count: usize,
}

impl Slice {
    pub fn words(self) -> [u64; 2] {
        [self.address, self.count as u64]
    }
}

/// Tensors of one size, for a kernel that takes a `Table`.
pub(crate) struct Entry {
    pub tensors: [u64; 4],
    pub count: usize,
}

impl Entry {
    pub fn blocks(&self) -> usize {
        self.count.div_ceil(CHUNK)
    }
}

#[derive(Clone)]
pub(crate) struct Queue {
    pub gpus: Arc<Gpus>,
    pub place: usize,
    pub lane: Lane,
}

impl Queue {
    pub fn compute(gpus: &Arc<Gpus>, place: usize) -> Self {
        Self { gpus: Arc::clone(gpus), place, lane: gpus.places[place].compute }
    }

    pub fn communication(gpus: &Arc<Gpus>, place: usize) -> Self {
        Self { gpus: Arc::clone(gpus), place, lane: gpus.places[place].communication }
    }

    pub fn transfer(gpus: &Arc<Gpus>, place: usize) -> Self {
        Self { gpus: Arc::clone(gpus), place, lane: gpus.places[place].transfer }
    }

    pub fn gpu(&self) -> usize {
        self.lane.stream.gpu
    }

    /// A kernel's `Fault`.
    pub fn fault(&self) -> [u64; 4] {
        self.gpus.faults.words(self.place)
    }

    pub fn push(&self, command: Command<'_>) -> Result<()> {
        // SAFETY: the plan orders conflicting calls, and memory is released only on idle streams.
        unsafe { self.gpus.enqueue(self.place, self.lane.stream, command) }
    }

    /// Copies between any two memories.
    pub fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        if bytes == 0 || from == to { Ok(()) } else { self.push(Command::Copy { from, to, bytes }) }
    }

    /// Copies between memories that this GPU can address: its own, and pinned memory.
    pub fn copy_nearby(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        if bytes > MAX_KERNEL_COPY_BYTES || from == to {
            return self.copy(from, to, bytes);
        }
        self.for_each("copy_bytes", bytes.div_ceil(16), &[&[from, to, bytes as u64]])
    }

    pub fn zero(&self, to: Address, bytes: usize) -> Result<()> {
        if bytes == 0 { Ok(()) } else { self.push(Command::Zero { to, bytes }) }
    }

    /// `fields`, end to end, are the kernel's parameters.
    pub fn launch(&self, name: &'static str, blocks: usize, fields: &[&[u64]]) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        let blocks = i32::try_from(blocks)
            .ok()
            .with_context(|| format!("`{name}` needs too many blocks: {blocks}"))?;
        let mut words = SmallVec::<[u64; MAX_WORDS]>::new();
        fields.iter().for_each(|field| words.extend_from_slice(field));
        let (function, blocks, threads) = (Function::Standard(name), blocks as u32, THREADS as u32);
        self.push(Command::Kernel(Launch { function, blocks, threads, shared_bytes: 0, words: &words }))
    }

    /// Launches a kernel that loops with `FOR_EACH` over at most `count` elements.
    pub fn for_each(&self, name: &'static str, count: usize, fields: &[&[u64]]) -> Result<()> {
        self.launch(name, count.div_ceil(THREADS).min(MAX_BLOCKS), fields)
    }

    /// Launches a kernel whose parameters begin with `Rows`.
    pub fn for_rows(&self, name: &'static str, rows: usize, width: usize, rest: &[u64]) -> Result<()> {
        let lanes = width.div_ceil(2).min(THREADS).next_power_of_two();
        let shape = [rows, width, lanes].map(|size| size as u64);
        self.launch(name, rows.div_ceil(THREADS / lanes), &[&shape, rest])
    }

    /// Launches a kernel whose parameters begin with a `Table`, as often as the entries need.
    /// `rest` makes the other parameters from the number of blocks of the earlier launches.
    pub fn for_table<const N: usize>(
        &self,
        name: &'static str,
        entries: impl Iterator<Item = Entry>,
        rest: impl Fn(usize) -> [u64; N],
    ) -> Result<()> {
        let (mut entries, mut earlier_blocks) = (entries.filter(|entry| entry.count > 0).peekable(), 0);
        while entries.peek().is_some() {
            let (mut table, mut blocks) = ([[0; 6]; TABLE_ENTRIES], 0);
            for (words, entry) in table.iter_mut().zip(&mut entries) {
                blocks += entry.blocks();
                let [a, b, c, d] = entry.tensors;
                *words = [a, b, c, d, entry.count as u64, blocks as u64];
            }
            self.launch(name, blocks, &[table.as_flattened(), &rest(earlier_blocks)])?;
            earlier_blocks += blocks;
        }
        Ok(())
    }
}

/// A kernel's own device memory. It grows when needed, and then loses its contents.
#[derive(Default)]
pub(crate) struct Scratch {
    memory: Option<Owned>,
    bytes: usize,
}

impl Scratch {
    pub fn reserve(&mut self, queue: &Queue, bytes: usize) -> Result<Address> {
        if let Some(memory) = self.memory.as_ref().filter(|_| self.bytes >= bytes) {
            return Ok(memory.handle.raw);
        }
        // A size that has changed once will change again, but a nearly full GPU may have no room to spare.
        let allocate = |bytes| queue.gpus.allocate(queue.gpu(), bytes).map(|handle| (handle, bytes));
        let has_grown = self.memory.take().is_some();
        let roomy = has_grown.then(|| allocate(bytes.saturating_add(bytes / 2)).ok()).flatten();
        let (handle, bytes) = roomy.map_or_else(|| allocate(bytes.max(1)), Ok)?;
        let memory = queue.gpus.own(Resource::Memory, handle);
        self.bytes = bytes;
        Ok(self.memory.insert(memory).handle.raw)
    }
}
