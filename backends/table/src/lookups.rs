//! Looking up many keys in a row, so that their cache misses overlap.

use crate::memory::{ABSENT, AHEAD, Memory};
use crate::record;

/// Finds the slots of distinct keys, in order, while it prefetches for those that follow: first their
/// entry of the index, then the row that it points to.
pub(crate) struct Lookups<'a> {
    keys: &'a [u64],
    next: usize,
    guesses: [u32; AHEAD],
}

impl<'a> Lookups<'a> {
    pub fn new(memory: &Memory, keys: &'a [u64]) -> Self {
        let mut lookups = Self { keys, next: 0, guesses: [ABSENT; AHEAD] };
        keys.iter().take(AHEAD).for_each(|&key| memory.prefetch_key(key));
        (0..AHEAD).for_each(|index| lookups.guess(memory, index));
        lookups
    }

    /// The slot of the next key. Between calls, only keys that were already looked up may be inserted.
    #[inline(always)]
    pub fn next(&mut self, memory: &Memory) -> Option<u32> {
        let (key, guess) = (self.keys[self.next], self.guesses[self.next % AHEAD]);
        self.guess(memory, self.next + AHEAD);
        self.next += 1;
        match guess {
            ABSENT => None,
            _ if record::key(memory.get(guess).1) == key => Some(guess),
            _ => memory.find(key),
        }
    }

    #[inline(always)]
    fn guess(&mut self, memory: &Memory, index: usize) {
        self.keys.get(index + AHEAD).inspect(|&&key| memory.prefetch_key(key));
        let slot = self.keys.get(index).and_then(|&key| memory.guess(key));
        self.guesses[index % AHEAD] = slot.inspect(|&slot| memory.prefetch_head(slot)).unwrap_or(ABSENT);
    }
}
