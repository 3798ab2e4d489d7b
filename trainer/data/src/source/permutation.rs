//! A random order of the numbers below a count, which takes no memory.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// With fewer rounds, neighbours stay related.
const ROUNDS: u64 = 6;

/// A Feistel network: it splits a number's bits in two, and each round adds a hash of one half to the
/// other, which can be undone and so sends no two numbers to one.
pub struct Permutation {
    count: u64,
    half_bits: u32,
    seed: u64,
}

impl Permutation {
    pub fn new(count: usize, seed: u64) -> Self {
        Self { count: count as u64, half_bits: count.max(2).next_power_of_two().ilog2().div_ceil(2), seed }
    }

    /// Where `index`, which is below the count, goes.
    pub fn at(&self, index: usize) -> usize {
        // The network orders up to four times as many numbers. Following it on leads back below the count.
        let mut value = self.scramble(index as u64);
        while value >= self.count {
            value = self.scramble(value);
        }
        value as usize
    }

    fn scramble(&self, value: u64) -> u64 {
        let mask = (1 << self.half_bits) - 1;
        let (mut high, mut low) = (value >> self.half_bits, value & mask);
        for round in 0..ROUNDS {
            let hash = xxh3_64_with_seed(&(low << 8 | round).to_le_bytes(), self.seed);
            (high, low) = (low, (high ^ hash) & mask);
        }
        high << self.half_bits | low
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(count: usize, seed: u64) -> Vec<usize> {
        (0..count).map(|index| Permutation::new(count, seed).at(index)).collect()
    }

    #[test]
    fn every_number_comes_once() {
        for count in (0..70).chain([1000, 1025]) {
            let mut found = order(count, count as u64);
            found.sort_unstable();
            assert!(found.into_iter().eq(0..count), "{count}");
        }
    }

    #[test]
    fn each_tenth_of_the_order_draws_on_every_tenth_of_the_numbers() {
        let mut counts = [[0; 10]; 10];
        order(20_000, 3).iter().enumerate().for_each(|(from, to)| counts[from / 2000][to / 2000] += 1);
        assert!(counts.as_flattened().iter().all(|count| (140..260).contains(count)), "{counts:?}");
        assert_ne!(order(100, 0), order(100, 1));
    }
}
