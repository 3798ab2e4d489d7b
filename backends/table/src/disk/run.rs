//! A run: a file of records in key order, which is written once and then only read.

use std::io;
use std::path::Path;

use super::blocks::{BlockFile, BlockWriter, Sought};
use super::layout::{Group, Layout};
use crate::record;

/// It has at least one record.
pub(super) struct Run {
    pub file: BlockFile,
    pub layout: Layout,
    pub rows: u64,
    /// Of each group.
    first_keys: Vec<u64>,
    last_key: u64,
}

impl Run {
    pub fn group(&self, index: usize) -> Option<Group> {
        (index < self.first_keys.len()).then(|| self.layout.group(index, self.rows))
    }

    pub fn bytes(&self) -> u64 {
        self.layout.group(self.first_keys.len() - 1, self.rows).directory.end()
    }

    /// Gives the index and the record of those of the ascending keys that are here.
    pub fn find(
        &self,
        sought: &mut [Sought],
        buffer: &mut Vec<u32>,
        mut found: impl FnMut(usize, &[u32]),
    ) -> io::Result<()> {
        let start = sought.partition_point(|one| one.key < self.first_keys[0]);
        let end = sought.partition_point(|one| one.key <= self.last_key);
        let mut rest = &mut sought[start..end];
        while let Some(first) = rest.first() {
            let next = self.first_keys.partition_point(|&key| key <= first.key);
            let count =
                rest.partition_point(|one| self.first_keys.get(next).is_none_or(|&end| one.key < end));
            let (own, later) = rest.split_at_mut(count);
            self.find_in(&self.layout.group(next - 1, self.rows), own, buffer, &mut found)?;
            rest = later;
        }
        Ok(())
    }

    fn find_in(
        &self,
        group: &Group,
        sought: &mut [Sought],
        buffer: &mut Vec<u32>,
        found: &mut impl FnMut(usize, &[u32]),
    ) -> io::Result<()> {
        let (directory, mut page) =
            (self.file.read(&group.directory, 0..1, buffer)?(0)?.as_chunks::<2>().0, 0);
        for one in &mut *sought {
            page += directory[page + 1..].iter().take_while(|first| record::key(*first) <= one.key).count();
            one.block = page;
        }
        let (layout, last_block, mut likely) = (&self.layout, group.records.blocks() - 1, Vec::new());
        self.file.gather(&group.pages, sought, buffer, |page, keys| {
            likely.extend(keys.iter().filter_map(|one| {
                let block = one.block * layout.page_blocks + layout.place(page, one.key)?;
                Some(Sought { block: block.min(last_block), ..*one })
            }));
        })?;
        self.file.gather(&group.records, &likely, buffer, |block, keys| {
            for one in keys {
                if let Some(record) = block.chunks(layout.words).find(|record| record::key(record) == one.key)
                {
                    found(one.index, record);
                }
            }
        })
    }
}

/// After an error it is of no more use.
pub(super) struct RunWriter {
    file: BlockWriter,
    layout: Layout,
    rows: u64,
    first_keys: Vec<u64>,
    last_key: u64,
    /// The open group's pages, and how many blocks they cover.
    pages: Vec<u32>,
    blocks: usize,
}

impl RunWriter {
    pub fn new(folder: &Path, layout: Layout) -> Self {
        let (file, (first_keys, pages)) = (BlockWriter::new(folder), Default::default());
        Self { file, layout, rows: 0, first_keys, last_key: 0, pages, blocks: 0 }
    }

    /// Of the records so far.
    pub fn bytes(&self) -> u64 {
        self.rows * 4 * self.layout.words as u64
    }

    /// Keys must ascend.
    #[inline]
    pub fn add(&mut self, record: &[u32]) -> io::Result<()> {
        debug_assert!(self.rows == 0 || record::key(record) > self.last_key);
        (self.rows, self.last_key) = (self.rows + 1, record::key(record));
        self.file.extend(record);
        let is_full = self.file.open_block().len() == self.layout.block_rows * self.layout.words;
        if is_full { self.end_block() } else { Ok(()) }
    }

    /// None if there was no record.
    pub fn finish(mut self) -> io::Result<Option<Run>> {
        if self.rows == 0 {
            return Ok(None);
        }
        if !self.file.open_block().is_empty() {
            self.end_block()?;
        }
        if self.blocks > 0 {
            self.end_group()?;
        }
        let Self { file, layout, rows, first_keys, last_key, .. } = self;
        Ok(Some(Run { file: file.finish()?, layout, rows, first_keys, last_key }))
    }

    fn end_block(&mut self) -> io::Result<()> {
        let layout = self.layout;
        let (page, place) = (self.blocks / layout.page_blocks, self.blocks % layout.page_blocks);
        let start = page * layout.page_words();
        if place == 0 {
            self.pages.resize(start + layout.page_words(), 0);
            layout.clear(&mut self.pages[start..]);
        }
        layout.enter(&mut self.pages[start..], place, self.file.open_block());
        self.file.end_block()?;
        self.blocks += 1;
        if self.blocks == layout.page_blocks * layout.group_pages { self.end_group() } else { Ok(()) }
    }

    fn end_group(&mut self) -> io::Result<()> {
        let pages = self.pages.chunks(self.layout.page_words());
        for page in pages.clone() {
            self.file.extend(page);
            self.file.end_block()?;
        }
        pages.for_each(|page| self.file.extend(&page[..2]));
        self.first_keys.push(record::key(&self.pages));
        self.pages.clear();
        self.blocks = 0;
        self.file.end_block()
    }
}
