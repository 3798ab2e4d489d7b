//! The calls that the engine makes.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use oarlock_backend::{Block, BlockGradient, ParameterClient, SyncMode, UpdateStep};
use oarlock_ir::Op;

use super::batches::{Item, Pieces};
use super::keys::NO_PASS;
use super::{Client, lock};
use crate::wire::{self, *};

const ID_BYTES: usize = size_of::<u64>();

fn elements_of(block: &Block) -> Item {
    Item { server: block.server, units: block.elements(), unit_bytes: VALUE_BYTES }
}

fn rows_of(block: &Block, ids: &[i64]) -> Item {
    Item { server: block.server, units: ids.len(), unit_bytes: ID_BYTES + block.width * VALUE_BYTES }
}

fn check_len(block: &Block, values: &[f32], rows: usize) -> Result<()> {
    let fits = rows.checked_mul(block.width) == Some(values.len());
    ensure!(fits, "{} values are not {rows} rows of `{}`", values.len(), block.name);
    Ok(())
}

fn dense_piece(block: &Block, values: &[f32], units: Range<usize>) -> Piece {
    Piece {
        block: block.name.clone(),
        offset: units.start as u64,
        ids: Vec::new(),
        values: to_bytes(&values[units]),
    }
}

/// A negative id becomes a huge one, which the server refuses.
fn unsigned(ids: &[i64]) -> Vec<u64> {
    bytemuck::cast_slice(ids).to_vec()
}

impl ParameterClient for Client {
    fn servers(&self) -> usize {
        self.connections.servers()
    }

    fn mode(&self) -> SyncMode {
        self.mode
    }

    fn declare(&self, blocks: &[Block], optimizer: &Op) -> Result<()> {
        let request = DeclareRequest { optimizer: Some(Optimizer::of(optimizer)?), ..Default::default() };
        let mut requests = vec![request; self.servers()];
        for Block { name, server, rows, width, .. } in blocks {
            ensure!(*server < self.servers(), "there is no server {server} among {}", self.servers());
            requests[*server].blocks.push(wire::Block {
                name: name.clone(),
                rows: *rows as u64,
                width: *width as u64,
            });
        }
        requests
            .into_iter()
            .enumerate()
            .for_each(|(server, request)| _ = self.connections.queue(server, request));
        self.wait()
    }

    fn assign(&self, values: &[(&Block, &[f32])], slot: usize) -> Result<()> {
        values.iter().try_for_each(|(block, values)| check_len(block, values, block.rows))?;
        let slot = slot.try_into()?;
        self.connections.scatter(values.iter().map(|part| elements_of(part.0)), |pieces| {
            let piece = |(item, units): &(usize, Range<usize>)| {
                dense_piece(values[*item].0, values[*item].1, units.clone())
            };
            AssignRequest { caller: None, pieces: pieces.iter().map(piece).collect(), slot }
        })
    }

    fn send(&self, gradients: &[(&Block, BlockGradient<'_>)]) -> Result<()> {
        let item = |&(block, gradient): &(&Block, BlockGradient<'_>)| match gradient {
            BlockGradient::Dense(values) => check_len(block, values, block.rows).map(|()| elements_of(block)),
            BlockGradient::Selected(ids, rows) => {
                check_len(block, rows, ids.len()).map(|()| rows_of(block, ids))
            }
            other => bail!("the client cannot send {other:?}"),
        };
        let piece = |(item, units): &(usize, Range<usize>)| match gradients[*item] {
            (block, BlockGradient::Dense(values)) => Some(dense_piece(block, values, units.clone())),
            (block, BlockGradient::Selected(ids, rows)) => Some(Piece {
                block: block.name.clone(),
                offset: 0,
                ids: unsigned(&ids[units.clone()]),
                values: to_bytes(&rows[units.start * block.width..units.end * block.width]),
            }),
            _ => None,
        };
        let items = gradients.iter().map(item).collect::<Result<Vec<_>>>()?;
        let request =
            |pieces: &Pieces| PushRequest { caller: None, pieces: pieces.iter().filter_map(piece).collect() };
        self.connections.scatter(items.into_iter(), request)
    }

    fn wait(&self) -> Result<()> {
        self.connections.wait()
    }

    fn barrier(&self, purpose: &str) -> Result<()> {
        let request = AllGatherRequest { purpose: shortened(purpose).to_owned(), ..Default::default() };
        self.connections.call_all(&request).map(drop)
    }

    fn all_gather(&self, purpose: &str, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.connections.all_gather(self.world.size(), purpose, bytes)
    }

    fn squared_norm(&self) -> Result<f64> {
        Ok(self.connections.call_all(&NormRequest::default())?.iter().map(|reply| reply.squared).sum())
    }

    fn update(&self, step: Option<&UpdateStep>) -> Result<()> {
        let step = step.map(|&UpdateStep { rate, factor, table_scale, number, .. }| Step {
            rate,
            factor,
            table_scale,
            number,
        });
        (0..self.servers())
            .for_each(|server| _ = self.connections.queue(server, UpdateRequest { caller: None, step }));
        Ok(())
    }

    fn receive(
        &self,
        blocks: &[&Block],
        slot: usize,
        deliver: &mut dyn FnMut(usize, usize, &[u8]),
    ) -> Result<()> {
        let slot = slot.try_into()?;
        let slice = |(item, units): &(usize, Range<usize>)| Slice {
            block: blocks[*item].name.clone(),
            offset: units.start as u64,
            count: units.len() as u64,
            ids: Vec::new(),
        };
        self.connections.gather(
            blocks.iter().map(|block| elements_of(block)),
            |pieces| PullRequest { caller: None, slices: pieces.iter().map(slice).collect(), slot },
            |_| VALUE_BYTES,
            |item, units, bytes| deliver(item, units.start * VALUE_BYTES, bytes),
        )?;
        self.wait()
    }

    fn prefetch(&self, wanted: &[(&Block, &[i64])], rows: &mut [f32]) -> Result<()> {
        let mut end = 0;
        let starts: Vec<usize> =
            wanted.iter().map(|(block, ids)| (end, end += ids.len() * block.width).0).collect();
        ensure!(rows.len() == end, "the rows take {end} values, not {}", rows.len());
        let slice = |(item, units): &(usize, Range<usize>)| Slice {
            block: wanted[*item].0.name.clone(),
            ids: unsigned(&wanted[*item].1[units.clone()]),
            ..Slice::default()
        };
        let width = |item: usize| wanted[item].0.width;
        self.connections.gather(
            wanted.iter().map(|(block, ids)| rows_of(block, ids)),
            |pieces| PullRequest { caller: None, slices: pieces.iter().map(slice).collect(), slot: 0 },
            |item| width(item) * VALUE_BYTES,
            |item, units, bytes| {
                let start = starts[item] + units.start * width(item);
                copy_floats(bytes, &mut rows[start..][..units.len() * width(item)]);
            },
        )?;
        self.wait()
    }

    fn send_sparse(&self, positions: &[i64], pushes: &[f32]) -> Result<()> {
        let pass = lock(&self.pass);
        let pass = pass.as_ref().context(NO_PASS)?;
        let keys = pass.keys_at(positions.iter().map(|&position| position as usize))?;
        self.connections.push_keys(&keys, pass.rule.pulled_len(), pushes)
    }

    fn prefetch_sparse(&self, positions: &[u32], rows: &mut [f32]) -> Result<()> {
        let pass = lock(&self.pass);
        let pass = pass.as_ref().context(NO_PASS)?;
        let keys = pass.keys_at(positions.iter().map(|&position| position as usize))?;
        self.connections.pull_keys(&keys, false, pass.rule.row_len(), rows)
    }

    fn exchange_rows(&self, working_set: &mut [f32]) -> Result<()> {
        self.send_moves(working_set, true)
    }
}
