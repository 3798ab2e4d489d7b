//! Pulling and pushing the sparse table's rows, each at the server that holds its key.

use anyhow::{Context, Result, ensure};
use oarlock_backend::{ParameterClient, PassKeys, SparseRule, UpdateStep};
use oarlock_table::shard_of;

use super::batches::{Item, Pieces};
use super::connections::Connections;
use super::{Client, lock};
use crate::geo;
use crate::wire::{PullKeysRequest, PushKeysRequest, VALUE_BYTES, copy_floats};

const KEY_BYTES: usize = size_of::<u64>();

/// What a rank knows of the open pass.
pub(super) struct OpenPass {
    pub rule: SparseRule,
    pub keys: PassKeys,
    /// In geo mode, the servers' rows as this rank last saw them.
    pub snapshot: Vec<f32>,
}

impl OpenPass {
    pub fn keys_at(&self, positions: impl Iterator<Item = usize> + Clone) -> Result<Vec<u64>> {
        let keys = self.keys.keys();
        ensure!(positions.clone().all(|position| position < keys.len()), "a key was not fed");
        // In so plain a loop, the cache misses overlap.
        Ok(positions.map(|position| keys[position]).collect())
    }
}

/// Some keys, and for each server the indices of those that it holds.
pub(super) struct Routed<'a> {
    keys: &'a [u64],
    indices: Vec<Vec<u32>>,
}

impl<'a> Routed<'a> {
    pub fn new(keys: &'a [u64], servers: usize) -> Self {
        let mut indices = vec![Vec::new(); servers];
        indices.iter_mut().for_each(|own| own.reserve(keys.len() / servers * 9 / 8));
        (0..).zip(keys).for_each(|(index, &key)| indices[shard_of(key, servers)].push(index));
        Self { keys, indices }
    }

    /// For messages that hold `len` values with each key.
    pub fn items(&self, len: usize) -> impl Iterator<Item = Item> {
        let unit_bytes = KEY_BYTES + len * VALUE_BYTES;
        self.indices.iter().enumerate().map(move |(server, own)| Item {
            server,
            units: own.len(),
            unit_bytes,
        })
    }

    fn indices_in(&self, pieces: &Pieces) -> impl Iterator<Item = usize> {
        pieces
            .iter()
            .flat_map(|(server, units)| &self.indices[*server][units.clone()])
            .map(|&index| index as usize)
    }

    pub fn keys_in(&self, pieces: &Pieces) -> Vec<u64> {
        let mut keys = Vec::with_capacity(pieces.iter().map(|(_, units)| units.len()).sum());
        self.indices_in(pieces).for_each(|index| keys.push(self.keys[index]));
        keys
    }
}

fn check_len(keys: &[u64], len: usize, values: &[f32]) -> Result<()> {
    let (keys, given) = (keys.len(), values.len());
    ensure!(given == keys * len, "{keys} keys take {} values, not {given}", keys * len);
    Ok(())
}

impl Connections {
    pub(super) fn pull_keys(&self, keys: &[u64], stored: bool, len: usize, rows: &mut [f32]) -> Result<()> {
        check_len(keys, len, rows)?;
        let routed = Routed::new(keys, self.servers());
        self.gather(
            routed.items(len),
            |pieces| PullKeysRequest { caller: None, keys: routed.keys_in(pieces), stored },
            |_| len * VALUE_BYTES,
            |server, units, bytes| {
                let received = bytes.chunks_exact(len * VALUE_BYTES);
                for (&index, row) in routed.indices[server][units].iter().zip(received) {
                    copy_floats(row, &mut rows[index as usize * len..][..len]);
                }
            },
        )
    }

    pub(super) fn push_keys(&self, keys: &[u64], len: usize, values: &[f32]) -> Result<()> {
        self.send_keys(keys, len, values, false)
    }

    pub(super) fn send_keys(&self, keys: &[u64], len: usize, values: &[f32], replace: bool) -> Result<()> {
        check_len(keys, len, values)?;
        let routed = Routed::new(keys, self.servers());
        self.scatter(routed.items(len), |pieces| {
            let keys = routed.keys_in(pieces);
            let mut bytes: Vec<u8> = Vec::with_capacity(keys.len() * len * VALUE_BYTES);
            routed.indices_in(pieces).for_each(|index| {
                bytes.extend_from_slice(bytemuck::cast_slice(&values[index * len..][..len]))
            });
            PushKeysRequest { caller: None, keys, values: bytes.into(), replace }
        })
    }
}

pub(super) const NO_PASS: &str = "the servers' table has no open pass: begin one of a `RemoteTable`";

impl Client {
    /// In geo mode, sends the moves of the rows that were pushed to, and with `refresh` brings them up to date.
    pub(super) fn send_moves(&self, working_set: &mut [f32], refresh: bool) -> Result<()> {
        let mut pass = lock(&self.pass);
        let pass = pass.as_mut().context(NO_PASS)?;
        ensure!(
            working_set.len() == pass.snapshot.len(),
            "this is not the working set of a pass in geo mode"
        );
        let (rule, len) = (pass.rule, pass.rule.row_len());
        let row = |position: usize| position * len..(position + 1) * len;
        let touched: Vec<usize> =
            (0..pass.keys.keys().len()).filter(|&at| rule.was_pushed(&working_set[row(at)])).collect();
        let (keys, mut values) = (pass.keys_at(touched.iter().copied())?, Vec::new());
        for &at in &touched {
            geo::split_move(
                &rule,
                &mut working_set[row(at)],
                &pass.snapshot[row(at)],
                self.world.size(),
                &mut values,
            );
        }
        self.connections.push_keys(&keys, len, &values)?;
        self.update(Some(&UpdateStep::new(0.0)))?;
        if refresh {
            self.connections.pull_keys(&keys, false, len, &mut values)?;
            for (&at, servers) in touched.iter().zip(values.chunks_exact(len)) {
                geo::rebase(&rule, &mut working_set[row(at)], servers);
                pass.snapshot[row(at)].copy_from_slice(servers);
            }
        }
        Ok(())
    }
}
