//! Joins the saves of a table's shards into the one that the whole table would have written.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{BufReader, Read, Write};

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::Xxh3Default;

use crate::header::read_exact;
use crate::save::Output;
use crate::{SaveHeader, SaveKind, record};

struct Input<R> {
    reader: BufReader<R>,
    left: u64,
    checksum: Xxh3Default,
    record: Vec<u32>,
}

impl<R: Read> Input<R> {
    /// Reads the next record, and gives its key.
    fn advance(&mut self) -> Result<Option<u64>> {
        if self.left == 0 {
            let mut saved = [0; 8];
            read_exact(&mut self.reader, &mut saved)?;
            ensure!(saved == self.checksum.digest().to_le_bytes(), "a shard's checksum is wrong");
            return Ok(None);
        }
        self.left -= 1;
        read_exact(&mut self.reader, bytemuck::cast_slice_mut(&mut self.record))?;
        self.checksum.update(bytemuck::cast_slice(&self.record));
        Ok(Some(record::key(&self.record)))
    }
}

/// Joins the saves of a table's shards into one, and says how many keys it wrote. They must be full
/// saves with one rule, date and decay, and no key in common.
pub fn merge_saves(shards: impl IntoIterator<Item = impl Read>, writer: impl Write) -> Result<u64> {
    let (mut inputs, mut whole) = (Vec::new(), None);
    for mut reader in shards {
        let (header, mut checksum) = (SaveHeader::read(&mut reader)?, Xxh3Default::new());
        let whole = whole.get_or_insert(SaveHeader { kind: SaveKind::Full, keys: 0, ..header });
        ensure!(SaveHeader { keys: whole.keys, ..header } == *whole, "the shards are not of one table");
        whole.keys = whole.keys.saturating_add(header.keys);
        checksum.update(&header.to_bytes());
        let record = vec![0; record::words(&header.rule)];
        inputs.push(Input { reader: BufReader::new(reader), left: header.keys, checksum, record });
    }
    let mut output = Output::with_header(writer, whole.context("there is no shard")?);
    let (mut next, mut previous) = (BinaryHeap::new(), None);
    for (index, input) in inputs.iter_mut().enumerate() {
        next.extend(input.advance()?.map(|key| Reverse((key, index))));
    }
    while let Some(Reverse((key, index))) = next.pop() {
        ensure!(previous.replace(key) < Some(key), "key {key} is out of order, or in two shards");
        output.record(&[&inputs[index].record])?;
        next.extend(inputs[index].advance()?.map(|key| Reverse((key, index))));
    }
    output.finish()
}
