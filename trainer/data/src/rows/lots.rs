//! Drawing rows for a sample or a fold.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// 2^64 over the golden ratio. Its multiples fill a circle more evenly than random numbers do, and fall in step with
/// no period that sorted data could have.
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

/// Gives each row in turn a number from 0 to 1. Any interval gets close to its share of each class.
pub struct Lots {
    seed: u64,
    /// Each class's latest lot.
    latest: Vec<u64>,
}

impl Lots {
    pub fn new(seed: u64) -> Self {
        Self { seed, latest: Vec::new() }
    }

    pub fn draw(&mut self, class: usize) -> f64 {
        while self.latest.len() <= class {
            self.latest.push(xxh3_64_with_seed(&(self.latest.len() as u64).to_le_bytes(), self.seed));
        }
        let lot = &mut self.latest[class];
        *lot = lot.wrapping_add(GOLDEN);
        (*lot >> 11) as f64 / (1u64 << 53) as f64
    }
}
