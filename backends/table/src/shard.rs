//! A table that is spread over several servers or files gives each key to one of them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{BufReader, Read, Write};

use anyhow::{Context, Result, ensure};

use crate::stream::{Input, Output};
use crate::{SaveHeader, SaveKind};

/// The shard, of `shards`, that holds `key`: the first output of SplitMix64 seeded with the key,
/// modulo `shards`. Sequential and strided keys spread as evenly as random ones. No shards count as one.
///
/// ```
/// assert_eq!(oarlock_table::shard_of(0, 1000), (0xe220_a839_7b1d_cdaf_u64 % 1000) as usize);
/// ```
#[inline]
pub fn shard_of(key: u64, shards: usize) -> usize {
    (oarlock_ops::split_mix(key, 0) % shards.max(1) as u64) as usize
}

/// Joins the saves of a table's shards into one, and says how many keys it wrote. They must be full
/// saves with one rule, date and decay, and no key in common.
pub fn merge_saves(shards: impl IntoIterator<Item = impl Read>, writer: impl Write) -> Result<u64> {
    let (mut inputs, mut whole) = (Vec::new(), None);
    for reader in shards {
        let input = Input::open(BufReader::new(reader))?;
        let header = input.header;
        let whole = whole.get_or_insert(SaveHeader { kind: SaveKind::Full, keys: 0, ..header });
        ensure!(SaveHeader { keys: whole.keys, ..header } == *whole, "the shards are not of one table");
        whole.keys = whole.keys.saturating_add(header.keys);
        inputs.push(input);
    }
    let mut output = Output::new(writer, whole.context("there is no shard")?);
    let (mut next, mut previous) = (BinaryHeap::new(), None);
    for (index, input) in inputs.iter_mut().enumerate() {
        next.extend(input.advance(1)?.map(|key| Reverse((key, index))));
    }
    while let Some(Reverse((key, index))) = next.pop() {
        ensure!(previous.replace(key) < Some(key), "key {key} is out of order, or in two shards");
        output.record(&[&inputs[index].records])?;
        next.extend(inputs[index].advance(1)?.map(|key| Reverse((key, index))));
    }
    output.finish()
}
