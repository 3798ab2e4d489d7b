//! A scratch file of blocks, each followed by its checksum.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

/// Writes are aligned to this, so that the system can cache a file in large pieces, which it finds faster.
const WRITE_WORDS: usize = 64 << 10;
/// One read takes this much at most, unless a single block is larger.
const READ_BYTES: usize = 128 << 10;
/// Reading through a gap of this size costs about as much as a call of the system.
const GAP_BYTES: usize = 4 << 10;

/// Blocks that follow each other. They have one size, but the last may be shorter.
#[derive(Clone, Copy)]
pub(super) struct Section {
    /// In bytes from the start of the file.
    pub start: u64,
    /// Of all blocks together and of one, without checksums.
    pub words: usize,
    pub block_words: usize,
}

impl Section {
    pub fn blocks(&self) -> usize {
        self.words.div_ceil(self.block_words)
    }

    pub fn end(&self) -> u64 {
        self.start + 4 * (self.words + self.blocks()) as u64
    }

    pub fn blocks_per_read(&self) -> usize {
        (READ_BYTES / self.stride()).max(1)
    }

    fn stride(&self) -> usize {
        4 * (self.block_words + 1)
    }
}

/// A key that is looked for.
#[derive(Clone, Copy)]
pub(super) struct Sought {
    pub key: u64,
    /// Its place among the caller's keys.
    pub index: usize,
    /// The only block of a section that may know of it.
    pub block: usize,
}

pub(super) struct BlockWriter {
    folder: PathBuf,
    /// Made by the first write. It has no name, so the system frees its space however the process ends.
    file: Option<File>,
    unwritten: Vec<u32>,
    /// Where in that the open block starts.
    start: usize,
}

impl BlockWriter {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), file: None, unwritten: Vec::new(), start: 0 }
    }

    #[inline]
    pub fn open_block(&self) -> &[u32] {
        &self.unwritten[self.start..]
    }

    #[inline]
    pub fn extend(&mut self, words: &[u32]) {
        self.unwritten.extend_from_slice(words);
    }

    pub fn end_block(&mut self) -> io::Result<()> {
        self.unwritten.push(checksum(self.open_block()));
        if self.unwritten.len() >= WRITE_WORDS {
            self.file = Some(self.write(self.unwritten.len() / WRITE_WORDS * WRITE_WORDS)?);
        }
        self.start = self.unwritten.len();
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<BlockFile> {
        self.write(self.unwritten.len()).map(BlockFile)
    }

    fn write(&mut self, words: usize) -> io::Result<File> {
        let mut file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.folder), Ok)?;
        file.write_all(bytemuck::cast_slice(&self.unwritten[..words]))?;
        self.unwritten.drain(..words);
        Ok(file)
    }
}

pub(super) struct BlockFile(pub File);

impl BlockFile {
    /// Reads a range of blocks, with their checksums, to the start of `buffer`. Each is checked only when it
    /// is taken.
    pub fn read<'a>(
        &self,
        section: &Section,
        blocks: Range<usize>,
        buffer: &'a mut Vec<u32>,
    ) -> io::Result<impl Fn(usize) -> io::Result<&'a [u32]> + use<'a>> {
        let offset = |block| (section.start + (block * section.stride()) as u64).min(section.end());
        let (words, stride) =
            ((offset(blocks.end) - offset(blocks.start)) as usize / 4, section.stride() / 4);
        buffer.resize(words.max(buffer.len()), 0);
        self.0.read_exact_at(bytemuck::cast_slice_mut(&mut buffer[..words]), offset(blocks.start))?;
        let read = &buffer[..words];
        Ok(move |block: usize| {
            let start = (block - blocks.start) * stride;
            match &read[start..words.min(start + stride)] {
                [block @ .., saved] if checksum(block) == *saved => Ok(block),
                _ => {
                    Err(io::Error::new(io::ErrorKind::InvalidData, "a file is damaged: a checksum is wrong"))
                }
            }
        })
    }

    /// Visits each block that is sought, with its keys. They ascend, and near ones are read together.
    pub fn gather(
        &self,
        section: &Section,
        mut sought: &[Sought],
        buffer: &mut Vec<u32>,
        mut visit: impl FnMut(&[u32], &[Sought]),
    ) -> io::Result<()> {
        let (most, step) = (section.blocks_per_read(), 1 + GAP_BYTES / section.stride());
        while let [first, ..] = sought {
            let is_near = |pair: &&[Sought]| {
                pair[1].block - pair[0].block <= step && pair[1].block - first.block < most
            };
            let (near, rest) = sought.split_at(1 + sought.windows(2).take_while(is_near).count());
            let block = self.read(section, first.block..near[near.len() - 1].block + 1, buffer)?;
            for keys in near.chunk_by(|one, other| one.block == other.block) {
                visit(block(keys[0].block)?, keys);
            }
            sought = rest;
        }
        Ok(())
    }
}

fn checksum(block: &[u32]) -> u32 {
    xxh3_64(bytemuck::cast_slice(block)) as u32
}
