//! Numbering the distinct keys of a pass, so that a step can name rows by position.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::host::{hash, prefetch, zeros};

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
        let Positions { keys: known, numbers } = &*self.0;
        let mut positions = vec![0; keys.len()];
        for (keys, positions) in keys.chunks(CHUNK).zip(positions.chunks_mut(CHUNK)) {
            let homes = homes(numbers, keys);
            for (index, (&key, position)) in keys.iter().zip(positions).enumerate() {
                prefetch_ahead(known, numbers, &homes, index);
                let mut at = homes[index] as usize;
                while numbers[at] != 0 && known[numbers[at] as usize] != key {
                    at = (at + 1) & (numbers.len() - 1);
                }
                ensure!(numbers[at] != 0, "key {key} was not fed");
                *position = numbers[at] as i32 - 1;
            }
        }
        Ok(positions)
    }

    /// The keys, by position.
    pub fn keys(&self) -> &[u64] {
        &self.0.keys[1..]
    }

    /// Forgets the keys, and keeps room for as many.
    pub fn clear(&mut self) {
        match Arc::get_mut(&mut self.0) {
            Some(table) => {
                table.keys.truncate(1);
                table.numbers.fill(0);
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
/// The keys that are hashed together.
const CHUNK: usize = 1024;
/// How many keys ahead a known key is prefetched. Its number is prefetched twice as far ahead.
const AHEAD: usize = 24;

/// A hash table with linear probing. It holds only numbers, so that it stays in the cache for longer.
#[derive(Clone)]
struct Positions {
    /// The keys by number, which is the position plus one. Number 0 is a spare.
    keys: Vec<u64>,
    /// A power of two of them, 0 where there is none.
    numbers: Vec<u32>,
}

impl Positions {
    fn with_capacity(capacity: usize) -> Self {
        let mut keys = zeros(1 + capacity);
        keys.truncate(1);
        Self { keys, numbers: zeros(table_len(capacity)) }
    }

    fn reserve(&mut self, more: usize) -> Result<()> {
        let needed = self.keys.len() - 1 + more;
        ensure!(needed <= MOST_KEYS, "a pass holds fewer than 2^31 keys");
        if table_len(needed) > self.numbers.len() {
            // Small tables grow faster, to be rebuilt less often.
            self.numbers = zeros(table_len(if needed < 1 << 18 { 2 * needed } else { needed }));
            for (chunk, keys) in self.keys[1..].chunks(CHUNK).enumerate() {
                let homes = homes(&self.numbers, keys);
                for index in 0..keys.len() {
                    prefetch(&self.numbers, homes[index + 2 * AHEAD] as usize);
                    let mut at = homes[index] as usize;
                    while self.numbers[at] != 0 {
                        at = (at + 1) & (self.numbers.len() - 1);
                    }
                    self.numbers[at] = (1 + chunk * CHUNK + index) as u32;
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, keys: &[u64], positions: &mut [i32]) {
        let mut next = self.keys.len();
        self.keys.resize(next + keys.len(), 0);
        let (known, numbers) = (&mut self.keys[..], &mut self.numbers[..]);
        let homes = homes(numbers, keys);
        for (index, (&key, position)) in keys.iter().zip(positions).enumerate() {
            prefetch_ahead(known, numbers, &homes, index);
            // Whether a key is new cannot be predicted, so both kinds take one path: with the key in the
            // spare, an empty entry ends the search as a match does.
            (known[0], known[next]) = (key, key);
            let mut at = homes[index] as usize;
            while known[numbers[at] as usize] != key {
                at = (at + 1) & (numbers.len() - 1);
            }
            let is_new = numbers[at] == 0;
            numbers[at] = std::hint::select_unpredictable(is_new, next as u32, numbers[at]);
            next += usize::from(is_new);
            *position = numbers[at] as i32 - 1;
        }
        self.keys.truncate(next);
    }
}

/// At most three eighths full, until 32 bits of hash run out.
fn table_len(keys: usize) -> usize {
    (keys as u64 * 8 / 3).next_power_of_two().clamp(2, 1 << 32) as usize
}

type Homes = [u32; CHUNK + 2 * AHEAD];

/// Where the search for each key starts, then zeros.
#[inline(always)]
fn homes(numbers: &[u32], keys: &[u64]) -> Homes {
    let (mut homes, shift) = ([0; _], u64::BITS - numbers.len().trailing_zeros());
    homes.iter_mut().zip(keys).for_each(|(home, &key)| *home = (hash(key) >> shift) as u32);
    homes[..2 * AHEAD].iter().for_each(|&home| prefetch(numbers, home as usize));
    homes
}

#[inline(always)]
fn prefetch_ahead(known: &[u64], numbers: &[u32], homes: &Homes, index: usize) {
    prefetch(numbers, homes[index + 2 * AHEAD] as usize);
    prefetch(known, numbers[homes[index + AHEAD] as usize] as usize);
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn keys_are_numbered_by_first_use_while_the_table_grows() -> Result<()> {
        // Key 0 is also what the spare and the unused entries hold.
        let keys: Vec<u64> = (0..5 * CHUNK as u64).map(|index| (index * index % 3001) << 40).collect();
        let mut seen = HashMap::new();
        let number = |&key: &u64| {
            let next = seen.len() as i32;
            *seen.entry(key).or_insert(next)
        };
        let (expected, mut pass) = (keys.iter().map(number).collect::<Vec<_>>(), PassKeys::new());
        assert_eq!([pass.add(&keys[..7])?, pass.add(&keys[7..])?].concat(), expected);
        assert_eq!((pass.positions(&keys)?, pass.keys().len()), (expected, seen.len()));
        assert_eq!(pass.positions(&[1]).unwrap_err().to_string(), "key 1 was not fed");
        Ok(())
    }

    #[test]
    fn a_clone_keeps_its_keys_when_the_original_changes() -> Result<()> {
        let mut pass = PassKeys::new();
        pass.add(&[9, 4])?;
        let earlier = pass.clone();
        pass.clear();
        assert_eq!((pass.add(&[4])?, earlier.positions(&[4])?), (vec![0], vec![1]));
        pass.clear();
        assert!(pass.positions(&[4]).is_err());
        Ok(())
    }
}
