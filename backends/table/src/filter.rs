//! Ruling out that a key is on disk, without going there.

use std::cell::Cell;

use oarlock_backend::host::{hash, prefetch, zeros};

/// A Bloom filter of fixed size, with each key's bits in one word.
///
/// Most keys that memory lacks are new. This rules them out with one memory access, where the disk
/// store would ask each of its runs. When it is overfull, it only saves less.
pub(crate) struct Filter(Vec<Cell<u64>>);

impl Filter {
    pub fn new(bytes: u64) -> Self {
        Self(zeros((bytes as usize / size_of::<u64>()).max(1)))
    }

    #[inline]
    fn word_and_bits(&self, key: u64) -> (usize, u64) {
        word_and_bits(hash(key), self.0.len(), 3)
    }

    #[inline]
    pub fn prefetch(&self, key: u64) {
        prefetch(&self.0, self.word_and_bits(key).0);
    }

    #[inline]
    pub fn add(&self, key: u64) {
        let (word, bits) = self.word_and_bits(key);
        self.0[word].update(|word| word | bits);
    }

    /// Faster than one by one, since the cache misses overlap.
    pub fn add_all(&self, keys: impl Iterator<Item = u64> + Clone) {
        keys.clone().for_each(|key| self.prefetch(key));
        keys.for_each(|key| self.add(key));
    }

    #[inline]
    pub fn may_hold(&self, key: u64) -> bool {
        let (word, bits) = self.word_and_bits(key);
        self.0[word].get() & bits == bits
    }

    /// Makes it hold every key, or none.
    pub fn fill(&self, every_key: bool) {
        self.0.iter().for_each(|word| word.set(if every_key { u64::MAX } else { 0 }));
    }
}

/// Which of a filter's `words` a hash falls in, and its bits there.
#[inline]
pub(crate) fn word_and_bits(hash: u64, words: usize, probes: u32) -> (usize, u64) {
    let bits = (0..probes).fold(0, |bits, probe| bits | 1 << (hash >> (8 + 6 * probe) & 63));
    (((u128::from(hash) * words as u128) >> 64) as usize, bits)
}
