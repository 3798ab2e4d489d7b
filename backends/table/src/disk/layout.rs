//! Where things lie in a run's file.
//!
//! The file is a sequence of *groups*, all full but the last. A group has three sections:
//!
//! 1. its records in key order, in small blocks;
//! 2. *pages*, each with the first keys of some blocks, and then a Bloom filter of all their keys;
//! 3. a *directory*, with the first key of each page.
//!
//! Memory holds only the first key of each group. Since the filters are cut by ranges of keys, the sorted
//! keys of a pass walk through them once, and many keys share each read.

use super::blocks::Section;
use crate::filter::word_and_bits;
use crate::record;

/// Copying this much costs little beside the call that reads it.
const BLOCK_BYTES: usize = 1 << 10;
/// With these, a filter lets about one absent key in a hundred through.
const FILTER_BITS_PER_KEY: usize = 12;
const FILTER_PROBES: u32 = 5;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// Of a record.
    pub words: usize,
    pub block_rows: usize,
    pub page_blocks: usize,
    pub group_pages: usize,
}

pub(super) struct Group {
    pub records: Section,
    pub pages: Section,
    pub directory: Section,
}

impl Layout {
    pub fn new(words: usize) -> Self {
        Self { words, block_rows: (BLOCK_BYTES / (4 * words)).max(1), page_blocks: 64, group_pages: 256 }
    }

    pub fn page_words(&self) -> usize {
        2 * (self.page_blocks + (self.page_blocks * self.block_rows * FILTER_BITS_PER_KEY).div_ceil(64))
    }

    /// The group with this index, in a run of `rows`.
    pub fn group(&self, index: usize, rows: u64) -> Group {
        let full = self.block_rows * self.page_blocks * self.group_pages;
        let own = (rows - (index * full) as u64).min(full as u64) as usize;
        self.group_at(index as u64 * self.group_at(0, full).directory.end(), own)
    }

    fn group_at(&self, start: u64, rows: usize) -> Group {
        let records = Section { start, words: rows * self.words, block_words: self.block_rows * self.words };
        let (count, block_words) = (records.blocks().div_ceil(self.page_blocks), self.page_words());
        let pages = Section { start: records.end(), words: count * block_words, block_words };
        let directory = Section { start: pages.end(), words: 2 * count, block_words: 2 * count };
        Group { records, pages, directory }
    }

    /// Makes `page` that of no blocks.
    pub fn clear(&self, page: &mut [u32]) {
        let (first_keys, filter) = page.split_at_mut(2 * self.page_blocks);
        first_keys.fill(u32::MAX);
        filter.fill(0);
    }

    /// Enters the block that is at `place` among the page's.
    pub fn enter(&self, page: &mut [u32], place: usize, block: &[u32]) {
        let (first_keys, filter) = page.as_chunks_mut::<2>().0.split_at_mut(self.page_blocks);
        record::set_key(&mut first_keys[place], record::key(block));
        for record in block.chunks_exact(self.words) {
            let (word, bits) = probe(record::key(record), filter.len());
            filter[word] = [filter[word][0] | bits[0], filter[word][1] | bits[1]];
        }
    }

    /// The place of the page's block that may hold `key`. For the highest key of all, that may lie past the
    /// last block.
    #[inline]
    pub fn place(&self, page: &[u32], key: u64) -> Option<usize> {
        let (first_keys, filter) = page.as_chunks::<2>().0.split_at(self.page_blocks);
        let (word, bits) = probe(key, filter.len());
        ((bits[0] & !filter[word][0]) | (bits[1] & !filter[word][1]) == 0)
            .then(|| first_keys[1..].partition_point(|first| record::key(first) <= key))
    }
}

/// The hash is neither that of the filter in memory nor that of the shards, since both have sifted the keys.
#[inline]
fn probe(key: u64, words: usize) -> (usize, [u32; 2]) {
    let (word, bits) = word_and_bits(oarlock_ops::split_mix(key, 1), words, FILTER_PROBES);
    (word, bytemuck::cast(bits))
}
