//! The hash index from a key to the slot of its row in memory.

use oarlock_backend::host::{hash, prefetch, zeros};

/// Finds the slots of keys, by linear probing.
///
/// An entry is 32 bits of the key's hash above the slot plus one. The keys themselves lie with the
/// rows, so the caller confirms a match; growing and removing need no row.
pub(crate) struct Index {
    entries: Vec<u64>,
    /// The length at the memory budget, which growth is to meet exactly.
    budgeted: usize,
}

/// At most this share of the entries is used.
const LOAD: (usize, usize) = (5, 8);

impl Index {
    /// What a key takes when the index is fullest, rounded up.
    pub const BYTES_PER_KEY: usize = (size_of::<u64>() * LOAD.1).div_ceil(LOAD.0);

    pub fn new(budgeted_keys: usize) -> Self {
        Self { entries: vec![0], budgeted: entries_for(budgeted_keys) }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.entries[..])
    }

    /// Makes room for `keys` in all.
    pub fn reserve(&mut self, keys: usize) {
        let needed = entries_for(keys);
        if needed <= self.entries.len() {
            return;
        }
        let mut len = self.budgeted;
        while len / 2 >= needed {
            len /= 2;
        }
        while len < needed {
            len *= 2;
        }
        for entry in std::mem::replace(&mut self.entries, zeros(len)) {
            if entry != 0 {
                self.place(entry);
            }
        }
    }

    #[inline]
    pub fn prefetch(&self, key: u64) {
        // A search often runs on into the next cache line.
        let home = self.home(tag(key));
        prefetch(&self.entries, home);
        prefetch(&self.entries, home + 3);
    }

    /// The first slot that may hold `key` and that `confirm` accepts.
    #[inline]
    pub fn find(&self, key: u64, confirm: impl Fn(u32) -> bool) -> Option<u32> {
        let tag = tag(key);
        let mut at = self.home(tag);
        loop {
            let entry = self.entries[at];
            let slot = (entry as u32).checked_sub(1)?;
            if entry >> 32 == tag >> 32 && confirm(slot) {
                return Some(slot);
            }
            at = self.next(at);
        }
    }

    /// Adds a key that is not there, into reserved room.
    #[inline]
    pub fn insert(&mut self, key: u64, slot: u32) {
        self.place(tag(key) | u64::from(slot + 1));
    }

    /// Removes a key that is there, and closes the gap.
    pub fn remove(&mut self, key: u64, slot: u32) {
        let mut gap = self.home(tag(key));
        while self.entries[gap] as u32 != slot + 1 {
            gap = self.next(gap);
        }
        let mut at = self.next(gap);
        while self.entries[at] != 0 {
            let home = self.home(self.entries[at]);
            // Wrapping differences keep the order of distances around the ring.
            if at.wrapping_sub(home) >= at.wrapping_sub(gap) {
                self.entries[gap] = self.entries[at];
                gap = at;
            }
            at = self.next(at);
        }
        self.entries[gap] = 0;
    }

    #[inline]
    fn place(&mut self, entry: u64) {
        let mut at = self.home(entry);
        while self.entries[at] != 0 {
            at = self.next(at);
        }
        self.entries[at] = entry;
    }

    #[inline]
    fn home(&self, entry: u64) -> usize {
        ((u128::from(entry >> 32) * self.entries.len() as u128) >> 32) as usize
    }

    #[inline]
    fn next(&self, at: usize) -> usize {
        if at + 1 == self.entries.len() { 0 } else { at + 1 }
    }
}

#[inline]
fn tag(key: u64) -> u64 {
    hash(key) & !u64::from(u32::MAX)
}

fn entries_for(keys: usize) -> usize {
    keys * LOAD.1 / LOAD.0 + 1
}
