//! Ruling out that a key is on disk, without going there.

use std::cell::Cell;

use oarlock_backend::host::{hash, prefetch, zeros};

/// A Bloom filter of fixed size, with each key's bits in one word.
///
/// Most keys that memory lacks are new. This rules them out with one memory access, where the disk
/// store would ask each of its files. When it is overfull, it only saves less.
pub(crate) struct Filter(Vec<Cell<u64>>);

impl Filter {
    pub fn new(bytes: u64) -> Self {
        Self(zeros((bytes as usize / size_of::<u64>()).max(1)))
    }

    #[inline]
    fn word_and_bits(&self, key: u64) -> (usize, u64) {
        let hash = hash(key);
        let bits = [8, 14, 20].map(|shift| 1 << (hash >> shift & 63));
        (((u128::from(hash) * self.0.len() as u128) >> 64) as usize, bits[0] | bits[1] | bits[2])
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
