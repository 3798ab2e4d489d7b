//! A save is a header, records of one size in key order, and a checksum of both. This module reads and
//! writes that sequence.

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::Xxh3Default;

use crate::header::{SaveHeader, read_exact};
use crate::record;

const BUFFER_BYTES: usize = 256 << 10;
const WRITE_FAILED: &str = "cannot write the saved table";

/// A save that is being read. Only a full save has records of the size that this takes.
pub(crate) struct Input<R> {
    pub reader: R,
    pub header: SaveHeader,
    /// The records that were read last.
    pub records: Vec<u32>,
    left: u64,
    checksum: Xxh3Default,
}

impl<R: Read> Input<R> {
    pub fn open(mut reader: R) -> Result<Self> {
        let (header, mut checksum) = (SaveHeader::read(&mut reader)?, Xxh3Default::new());
        checksum.update(&header.to_bytes());
        Ok(Self { reader, header, records: Vec::new(), left: header.keys, checksum })
    }

    /// Reads up to `most` records, and gives the first one's key. Once none are left, it checks the checksum.
    pub fn advance(&mut self, most: usize) -> Result<Option<u64>> {
        let count = self.left.min(most as u64);
        if count == 0 {
            let mut saved = [0; 8];
            read_exact(&mut self.reader, &mut saved)?;
            let is_intact = saved == self.checksum.digest().to_le_bytes();
            ensure!(is_intact, "the saved table is damaged: its checksum is wrong");
            return Ok(None);
        }
        self.left -= count;
        self.records.resize(count as usize * record::words(&self.header.rule), 0);
        read_exact(&mut self.reader, bytemuck::cast_slice_mut(&mut self.records))?;
        self.checksum.update(bytemuck::cast_slice(&self.records));
        Ok(Some(record::key(&self.records)))
    }
}

/// A save that is being written.
pub(crate) struct Output<W> {
    writer: W,
    buffer: Vec<u8>,
    checksum: Xxh3Default,
    promised: u64,
    written: u64,
}

impl<W: Write> Output<W> {
    pub fn new(writer: W, header: SaveHeader) -> Self {
        let buffer = header.to_bytes();
        Self { writer, buffer, checksum: Xxh3Default::new(), promised: header.keys, written: 0 }
    }

    pub fn record(&mut self, parts: &[&[u32]]) -> Result<()> {
        parts.iter().for_each(|part| self.buffer.extend_from_slice(bytemuck::cast_slice(part)));
        self.written += 1;
        if self.buffer.len() >= BUFFER_BYTES {
            self.checksum.update(&self.buffer);
            self.writer.write_all(&self.buffer).context(WRITE_FAILED)?;
            self.buffer.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<u64> {
        let Self { promised, written, .. } = self;
        ensure!(written == promised, "the table's disk store is damaged: found {written} rows of {promised}");
        self.checksum.update(&self.buffer);
        self.buffer.extend(self.checksum.digest().to_le_bytes());
        self.writer.write_all(&self.buffer).and_then(|()| self.writer.flush()).context(WRITE_FAILED)?;
        Ok(written)
    }
}
