//! Offsets for values that come and go, so that they share one stretch of memory.

use std::collections::{BTreeMap, BTreeSet};

use oarlock_backend::ALIGNMENT;

/// Reuse makes the new owner wait for the old one's readers, which so few bytes do not repay.
pub(crate) const MAX_UNSHARED_BYTES: usize = 2 * ALIGNMENT;

/// A best-fit allocator of offsets.
#[derive(Default)]
pub(crate) struct Arena {
    pub end: usize,
    gaps_by_start: BTreeMap<usize, usize>,
    gaps_by_size: BTreeSet<(usize, usize)>,
}

impl Arena {
    pub fn allocate(&mut self, bytes: usize) -> usize {
        if bytes > MAX_UNSHARED_BYTES {
            if let Some(&(size, start)) = self.gaps_by_size.range((bytes, 0)..).next() {
                self.remove_gap(start, size);
                self.insert_gap(start + bytes, size - bytes);
                return start;
            }
            // A gap at the very end is too small, but saves that much growth.
            if let Some((&start, &size)) =
                self.gaps_by_start.last_key_value().filter(|gap| gap.0 + gap.1 == self.end)
            {
                self.remove_gap(start, size);
                self.end = start;
            }
        }
        let start = self.end;
        self.end = start.saturating_add(bytes);
        start
    }

    pub fn free(&mut self, mut start: usize, bytes: usize) {
        let mut end = start.saturating_add(bytes);
        if let Some((&before, &size)) =
            self.gaps_by_start.range(..start).next_back().filter(|gap| gap.0 + gap.1 == start)
        {
            self.remove_gap(before, size);
            start = before;
        }
        if let Some(&size) = self.gaps_by_start.get(&end) {
            self.remove_gap(end, size);
            end += size;
        }
        self.insert_gap(start, end - start);
    }

    fn insert_gap(&mut self, start: usize, size: usize) {
        if size > 0 {
            self.gaps_by_start.insert(start, size);
            self.gaps_by_size.insert((size, start));
        }
    }

    fn remove_gap(&mut self, start: usize, size: usize) {
        self.gaps_by_start.remove(&start);
        self.gaps_by_size.remove(&(size, start));
    }
}
