//! Reading several runs as one.

use std::io;
use std::sync::Arc;

use super::run::Run;
use crate::record;

/// Gives the newest record of each key, in key order. After an error it is of no more use.
pub(super) struct Merge {
    /// Of the runs that have records left, newest first. They are so few that a heap would not pay.
    cursors: Vec<Cursor>,
    /// The cursor whose record was given last, and its key.
    given: Option<(usize, u64)>,
}

struct Cursor {
    run: Arc<Run>,
    /// That of the record at `at`.
    key: u64,
    /// Its first `filled` words are blocks, each followed by its checksum.
    buffer: Vec<u32>,
    filled: usize,
    at: usize,
    block_end: usize,
    /// What is to be read next.
    group: usize,
    block: usize,
}

impl Merge {
    pub fn new(oldest_first: &[Arc<Run>]) -> Self {
        let start = |run| Cursor {
            run,
            key: 0,
            buffer: Vec::new(),
            filled: 0,
            at: 0,
            block_end: 0,
            group: 0,
            block: 0,
        };
        Self { cursors: oldest_first.iter().rev().cloned().map(start).collect(), given: None }
    }

    /// The caller may change the record, which changes nothing on disk.
    #[inline]
    pub fn next(&mut self) -> io::Result<Option<&mut [u32]>> {
        loop {
            match self.given {
                None => self.cursors.iter_mut().try_for_each(Cursor::advance)?,
                Some((index, _)) => {
                    self.cursors[index].advance()?;
                    if self.cursors[index].filled == 0 {
                        self.cursors.remove(index);
                    }
                }
            }
            let lowest = self.cursors.iter().map(|cursor| cursor.key).enumerate().min_by_key(|&(_, key)| key);
            let before = std::mem::replace(&mut self.given, lowest);
            let Some((index, key)) = lowest else { return Ok(None) };
            if before.is_none_or(|(_, given)| given != key) {
                let cursor = &mut self.cursors[index];
                return Ok(Some(&mut cursor.buffer[cursor.at..][..cursor.run.layout.words]));
            }
        }
    }
}

impl Cursor {
    /// Goes to the first or the next record. Past the last, nothing is `filled`.
    #[inline]
    fn advance(&mut self) -> io::Result<()> {
        let layout = &self.run.layout;
        let block_words = layout.block_rows * layout.words;
        self.at += layout.words;
        if self.at >= self.block_end {
            self.at += 1;
            if self.at >= self.filled {
                self.refill()?;
            }
            if self.filled == 0 {
                return Ok(());
            }
            self.block_end = (self.at + block_words).min(self.filled - 1);
        }
        self.key = record::key(&self.buffer[self.at..]);
        Ok(())
    }

    fn refill(&mut self) -> io::Result<()> {
        (self.at, self.filled) = (0, 0);
        let Some(section) = self.run.group(self.group).map(|group| group.records) else { return Ok(()) };
        let blocks = self.block..section.blocks().min(self.block + section.blocks_per_read());
        let block = self.run.file.read(&section, blocks.clone(), &mut self.buffer)?;
        for index in blocks.clone() {
            self.filled += block(index)?.len() + 1;
        }
        (self.group, self.block) =
            if blocks.end == section.blocks() { (self.group + 1, 0) } else { (self.group, blocks.end) };
        Ok(())
    }
}
