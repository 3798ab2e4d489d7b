use std::fmt;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use bytemuck::Zeroable;

use super::scattered::{hash, prefetch, zeros};

/// The distinct keys of a pass, in the order of their first use. A key's position among them is its
/// row of the working set, so a step finds rows without hashing.
///
/// Clones share their memory until one of them changes.
#[derive(Clone)]
pub struct PassKeys(Arc<Positions>);

impl PassKeys {
    /// A pass with no keys.
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// A pass with no keys, and room for this many. The last pass's count is a good guess.
    pub fn with_capacity(keys: usize) -> Self {
        Self(Arc::new(Positions::with_capacity(keys.min(MOST_KEYS))))
    }

    /// Adds those of `keys` that are new, and returns the position of each.
    pub fn add(&mut self, keys: &[u64]) -> Result<Vec<i32>> {
        let table = Arc::make_mut(&mut self.0);
        let mut positions = vec![0; keys.len()];
        for (keys, positions) in keys.chunks(CHUNK).zip(positions.chunks_mut(CHUNK)) {
            table.reserve(keys.len())?;
            table.add(keys, positions);
        }
        Ok(positions)
    }

    /// The position of each of `keys`. One that was not added is an error.
    pub fn positions(&self, keys: &[u64]) -> Result<Vec<i32>> {
        let entries = &self.0.entries[..];
        let mut positions = vec![0; keys.len()];
        for (index, (&key, position)) in keys.iter().zip(&mut positions).enumerate() {
            prefetch_ahead(entries, keys, index);
            match entries[probe(entries, key)].number {
                0 => bail!("key {key} was not fed"),
                number => *position = number - 1,
            }
        }
        Ok(positions)
    }

    /// The keys, by position.
    pub fn keys(&self) -> &[u64] {
        &self.0.keys
    }

    /// Forgets the keys, and keeps room for as many.
    pub fn clear(&mut self) {
        match Arc::get_mut(&mut self.0) {
            Some(table) => {
                table.keys.clear();
                bytemuck::fill_zeroes(&mut table.entries);
            }
            None => *self = Self::with_capacity(self.keys().len()),
        }
    }
}

impl Default for PassKeys {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for PassKeys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("PassKeys").field(&self.keys()).finish()
    }
}

const MOST_KEYS: usize = i32::MAX as usize;
/// Keys between two checks for room.
const CHUNK: usize = 2048;
/// How many keys ahead an entry is prefetched.
const AHEAD: usize = 24;

#[derive(Clone, Copy, Zeroable)]
#[repr(C, packed(4))]
struct Entry {
    key: u64,
    /// The position plus one, or 0 where the entry is empty.
    number: i32,
}

/// Linear probing over a power of two of entries, at most half of them used.
#[derive(Clone)]
struct Positions {
    keys: Vec<u64>,
    entries: Vec<Entry>,
}

impl Positions {
    fn with_capacity(keys: usize) -> Self {
        Self { keys: Vec::with_capacity(keys), entries: zeros((2 * keys).next_power_of_two().max(2)) }
    }

    fn reserve(&mut self, more: usize) -> Result<()> {
        let needed = self.keys.len() + more;
        ensure!(needed <= MOST_KEYS, "a pass holds fewer than 2^31 keys");
        if 2 * needed > self.entries.len() {
            // Small tables grow faster, to be rebuilt less often.
            let spare = if needed < 1 << 17 { 2 } else { 1 };
            let mut entries = zeros((2 * spare * needed).next_power_of_two());
            for entry in self.entries.iter().filter(|entry| entry.number != 0) {
                let index = probe(&entries, entry.key);
                entries[index] = *entry;
            }
            self.entries = entries;
        }
        Ok(())
    }

    fn add(&mut self, keys: &[u64], positions: &mut [i32]) {
        let entries = &mut self.entries[..];
        let mut count = self.keys.len();
        self.keys.resize(count + keys.len(), 0);
        for (index, (&key, position)) in keys.iter().zip(positions).enumerate() {
            prefetch_ahead(entries, keys, index);
            // Whether a key is new cannot be predicted, so both kinds take the same path.
            let entry = &mut entries[probe(entries, key)];
            let is_new = entry.number == 0;
            self.keys[count] = key;
            count += usize::from(is_new);
            let number = std::hint::select_unpredictable(is_new, count as i32, entry.number);
            *entry = Entry { key, number };
            *position = number - 1;
        }
        self.keys.truncate(count);
    }
}

#[inline(always)]
fn home(entries: &[Entry], key: u64) -> usize {
    (hash(key) >> (u64::BITS - entries.len().trailing_zeros())) as usize
}

/// The entry that holds `key`, or the empty one that would.
#[inline(always)]
fn probe(entries: &[Entry], key: u64) -> usize {
    let mut index = home(entries, key);
    loop {
        let entry = entries[index];
        if std::hint::select_unpredictable(entry.number == 0, key, entry.key) == key {
            return index;
        }
        index = (index + 1) & (entries.len() - 1);
    }
}

#[inline(always)]
fn prefetch_ahead(entries: &[Entry], keys: &[u64], index: usize) {
    if let Some(&key) = keys.get(index + AHEAD) {
        prefetch(entries, home(entries, key));
    }
}
