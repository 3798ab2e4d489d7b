//! The rows that are in memory. Each keeps its slot until it is removed.

use anyhow::{Result, ensure};
use oarlock_backend::SparseRule;
use oarlock_backend::host::{prefetch, zeros};

use crate::index::Index;
use crate::record;

/// The row is part of the table. Without this it is a fresh row, that a pass may yet push to.
pub(crate) const STORED: u32 = 1;
/// The disk has no copy of the row, or an older one.
pub(crate) const DIRTY: u32 = 2;
/// A pass holds the row in memory. One may be open and one fed.
pub(crate) const PINS: [u32; 2] = [4, 8];
pub(crate) const PINNED: u32 = PINS[0] | PINS[1];
/// A count of up to three recent uses, each of which spares the row from one sweep to disk.
const HEAT: u32 = 16;
const HOTTEST: u32 = 3 * HEAT;
/// A sweep has chosen the row to move to disk.
pub(crate) const LEAVING: u32 = 64;

/// In place of the slot of a key that is not in memory.
pub(crate) const ABSENT: u32 = u32::MAX;
/// The most slots there can be.
pub(crate) const MOST_ROWS: usize = ABSENT as usize - 1;
/// How many rows ahead a loop prefetches.
pub(crate) const AHEAD: usize = 16;
/// Large enough that the allocator maps a chunk anew, so that it takes memory only as it fills.
const CHUNK_BYTES: usize = 32 << 20;

pub(crate) struct Memory {
    rule: SparseRule,
    index: Index,
    /// A slot is a word of flags, 0 if it is free, and then a record.
    chunks: Vec<Vec<u32>>,
    stride: usize,
    chunk_shift: u32,
    slots: u32,
    free: Vec<u32>,
    /// Where the next sweep for cold rows starts.
    hand: u32,
}

impl Memory {
    /// What a row takes of the budget: its slot, its part of the index and of the free list, and its
    /// entry in the sorted list that a save or a move to disk makes.
    pub fn bytes_per_row(rule: &SparseRule) -> usize {
        4 * (1 + record::words(rule)) + Index::BYTES_PER_KEY + size_of::<u32>() + size_of::<Located>()
    }

    pub fn new(rule: SparseRule, budgeted_rows: usize) -> Self {
        let stride = 1 + record::words(&rule);
        Self {
            rule,
            index: Index::new(budgeted_rows),
            chunks: Vec::new(),
            stride,
            chunk_shift: CHUNK_BYTES.div_ceil(4 * stride).next_power_of_two().ilog2(),
            slots: 0,
            free: Vec::new(),
            hand: 0,
        }
    }

    pub fn rows(&self) -> usize {
        self.slots as usize - self.free.len()
    }

    /// One past the highest slot ever used.
    pub fn slots(&self) -> u32 {
        self.slots
    }

    pub fn bytes(&self) -> usize {
        4 * (self.slots as usize * self.stride + self.free.capacity()) + self.index.bytes()
    }

    #[inline]
    fn locate(&self, slot: u32) -> (usize, usize) {
        ((slot >> self.chunk_shift) as usize, (slot & ((1 << self.chunk_shift) - 1)) as usize * self.stride)
    }

    /// A slot's flags and record.
    #[inline]
    pub fn get(&self, slot: u32) -> (u32, &[u32]) {
        let (chunk, start) = self.locate(slot);
        let words = &self.chunks[chunk][start..start + self.stride];
        (words[0], &words[1..])
    }

    #[inline]
    pub fn get_mut(&mut self, slot: u32) -> (&mut u32, &mut [u32]) {
        let (chunk, start) = self.locate(slot);
        let (flags, record) = self.chunks[chunk][start..start + self.stride].split_at_mut(1);
        (&mut flags[0], record)
    }

    /// Prefetches the row of `slots[index]`, if there is one.
    #[inline]
    pub fn prefetch(&self, slots: &[u32], index: usize) {
        let Some(&slot) = slots.get(index) else { return };
        let (chunk, start) = self.locate(slot);
        let Some(chunk) = self.chunks.get(chunk) else { return };
        // The hardware follows on through a wider row.
        for word in [0, 16.min(self.stride - 1), 32.min(self.stride - 1)] {
            prefetch(chunk, start + word);
        }
    }

    /// Prefetches a slot's flags and key.
    #[inline]
    pub fn prefetch_head(&self, slot: u32) {
        let (chunk, start) = self.locate(slot);
        prefetch(&self.chunks[chunk], start);
        prefetch(&self.chunks[chunk], start + 2);
    }

    #[inline]
    pub fn prefetch_key(&self, key: u64) {
        self.index.prefetch(key);
    }

    /// The first slot whose key has the hash of this one.
    #[inline]
    pub fn guess(&self, key: u64) -> Option<u32> {
        self.index.find(key, |_| true)
    }

    #[inline]
    pub fn find(&self, key: u64) -> Option<u32> {
        self.index.find(key, |slot| record::key(self.get(slot).1) == key)
    }

    /// Makes room for `more` calls of [`insert`](Self::insert).
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        let rows = self.rows() + more;
        ensure!(rows <= MOST_ROWS, "memory holds at most {MOST_ROWS} rows: set a memory budget");
        self.index.reserve(rows);
        while self.chunks.len() << self.chunk_shift < rows {
            self.chunks.push(zeros(self.stride << self.chunk_shift));
        }
        Ok(())
    }

    /// Gives a key that is not in memory a fresh row, held by `pin`.
    #[inline]
    pub fn insert(&mut self, key: u64, pin: u32) -> u32 {
        self.prefetch(&self.free, self.free.len().wrapping_sub(AHEAD));
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots += 1;
            self.slots - 1
        });
        self.index.insert(key, slot);
        self.refresh(slot, key, pin);
        slot
    }

    #[inline]
    fn refresh(&mut self, slot: u32, key: u64, pins: u32) {
        let (chunk, start) = self.locate(slot);
        let words = &mut self.chunks[chunk][start..start + self.stride];
        words[0] = pins;
        record::set_fresh(&mut words[1..], key, &self.rule);
    }

    #[inline]
    pub fn pin(&mut self, slot: u32, pin: u32) -> u32 {
        let flags = self.get_mut(slot).0;
        *flags = (*flags | pin) + HEAT * u32::from(*flags & HOTTEST != HOTTEST);
        slot
    }

    /// Lets go of a row, and removes it if it is neither stored nor held by the other pass.
    #[inline]
    pub fn unpin(&mut self, slot: u32, pin: u32) {
        let flags = self.get_mut(slot).0;
        *flags &= !pin;
        if *flags & (STORED | PINNED) == 0 {
            self.remove(slot);
        }
    }

    /// Removes a row. A pass that holds it keeps the slot, with a fresh row.
    pub fn remove(&mut self, slot: u32) {
        let (flags, record) = self.get(slot);
        let key = record::key(record);
        if flags & PINNED != 0 {
            return self.refresh(slot, key, flags & PINNED);
        }
        self.index.remove(key, slot);
        *self.get_mut(slot).0 = 0;
        self.free.push(slot);
    }

    /// Removes rows that no pass holds.
    pub fn remove_all(&mut self, rows: &[Located]) {
        for (index, row) in rows.iter().enumerate() {
            if let Some(ahead) = rows.get(index + AHEAD) {
                self.index.prefetch(ahead.key);
                self.prefetch(&[ahead.slot], 0);
            }
            self.remove(row.slot);
        }
    }

    /// Looks at the next slot in turn. A row that no pass holds cools down, or if it is cold, is chosen.
    pub fn sweep(&mut self) -> Option<Located> {
        let slot = self.hand;
        self.hand = if slot + 1 == self.slots { 0 } else { slot + 1 };
        let (flags, record) = self.get_mut(slot);
        if *flags & (STORED | PINNED | LEAVING) != STORED {
            return None;
        }
        if *flags & HOTTEST == 0 {
            *flags |= LEAVING;
            return Some(Located { key: record::key(record), slot });
        }
        *flags -= HEAT;
        None
    }
}

/// A row in memory, to be sorted by key.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(crate) struct Located {
    pub key: u64,
    pub slot: u32,
}
