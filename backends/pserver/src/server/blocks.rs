//! The blocks of dense variables. A request is checked whole before any of it is carried out.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use oarlock_backend::{BlockGradient, UpdateRule, UpdateStep};

use super::staged::{Staged, add};
use crate::wire::{self, MAX_DATA_BYTES, MAX_TEXT_BYTES, Piece, Slice, VALUE_BYTES, copy_floats};

struct Block {
    name: String,
    rows: usize,
    width: usize,
    /// The elements, then the optimizer's states.
    slots: Vec<Vec<f32>>,
    /// For each rank.
    staged: Vec<Staged>,
}

impl Block {
    fn len(&self) -> usize {
        self.rows * self.width
    }

    fn stretch(&self, offset: u64, count: u64) -> Result<Range<usize>> {
        let end = offset.checked_add(count).filter(|&end| end <= self.len() as u64);
        let outside = || format!("`{}` has {} elements, not {count} from {offset} on", self.name, self.len());
        Ok(offset as usize..end.with_context(outside)? as usize)
    }

    fn stretch_of(&self, piece: &Piece) -> Result<Range<usize>> {
        let bytes = piece.values.len();
        ensure!(bytes.is_multiple_of(VALUE_BYTES), "{bytes} bytes for `{}` are not whole floats", self.name);
        self.stretch(piece.offset, (bytes / VALUE_BYTES) as u64)
    }

    fn check_ids(&self, ids: &[u64]) -> Result<()> {
        let outside = ids.iter().find(|&&id| id >= self.rows as u64);
        outside.map_or(Ok(()), |id| {
            anyhow::bail!("id {id} is out of range: `{}` has {} rows", self.name, self.rows)
        })
    }

    fn check_slot(&self, slot: usize) -> Result<()> {
        ensure!(
            slot < self.slots.len(),
            "`{}` has {} slots, which count from 0",
            self.name,
            self.slots.len()
        );
        Ok(())
    }
}

fn zeros(len: usize) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len)?;
    values.resize(len, 0.0);
    Ok(values)
}

#[derive(Default)]
pub(super) struct Blocks {
    blocks: Vec<Block>,
    by_name: HashMap<String, usize>,
    /// `None` if what is pushed is simply added.
    rule: Option<Box<dyn UpdateRule>>,
    updates: u64,
}

impl Blocks {
    pub fn new(
        declared: &[wire::Block],
        rule: Option<Box<dyn UpdateRule>>,
        ranks: usize,
        memory: usize,
    ) -> Result<Self> {
        let slots = 1 + rule.as_ref().map_or(0, |rule| rule.state_count());
        // Each rank's gradient waits in memory of its own, so that sums can run in rank order.
        let bytes_of = |block: &wire::Block| {
            let elements = block.rows.max(1) as f64 * block.width.max(1) as f64;
            elements * ((slots + ranks) * VALUE_BYTES) as f64 + (ranks * size_of::<Staged>()) as f64
        };
        let needed: f64 = declared.iter().map(bytes_of).sum();
        ensure!(
            needed <= memory.min(isize::MAX as usize) as f64,
            "the blocks need {:.1} GB with their states and gradients, and the server has {:.1} GB: use more servers",
            needed / 1e9,
            memory as f64 / 1e9
        );
        let mut all = Self { rule, ..Self::default() };
        for wire::Block { name, rows, width } in declared {
            ensure!(name.len() <= MAX_TEXT_BYTES, "a block's name has at most {MAX_TEXT_BYTES} bytes");
            ensure!(
                all.by_name.insert(name.clone(), all.blocks.len()).is_none(),
                "two blocks are called `{name}`"
            );
            let (rows, width) = (*rows as usize, *width as usize);
            let slots = (0..slots).map(|_| zeros(rows * width)).collect::<Result<_>>();
            let slots = slots.with_context(|| format!("the server has no memory for `{name}`"))?;
            all.blocks.push(Block {
                name: name.clone(),
                rows,
                width,
                slots,
                staged: vec![Staged::default(); ranks],
            });
        }
        Ok(all)
    }

    fn index(&self, name: &str) -> Result<usize> {
        self.by_name.get(name).copied().with_context(|| format!("no block called `{name}` was declared"))
    }

    pub fn assign(&mut self, pieces: &[Piece], slot: usize) -> Result<()> {
        let check = |piece: &Piece| {
            let index = self.index(&piece.block)?;
            ensure!(piece.ids.is_empty(), "rows cannot be assigned by id");
            self.blocks[index].check_slot(slot)?;
            Ok((index, self.blocks[index].stretch_of(piece)?))
        };
        let targets = pieces.iter().map(check).collect::<Result<Vec<_>>>()?;
        for (piece, (index, stretch)) in pieces.iter().zip(targets) {
            copy_floats(&piece.values, &mut self.blocks[index].slots[slot][stretch]);
        }
        Ok(())
    }

    pub fn push(&mut self, rank: usize, pieces: &[Piece]) -> Result<()> {
        let mut received = HashMap::new();
        let mut check = |piece: &Piece| {
            let index = self.index(&piece.block)?;
            let block = &self.blocks[index];
            if piece.ids.is_empty() {
                let received = received.entry(index).or_insert(block.staged[rank].received);
                let (stretch, next) = (block.stretch_of(piece)?, *received % block.len().max(1));
                ensure!(
                    stretch.start == next,
                    "the next piece of `{}` must start at element {next}",
                    block.name
                );
                *received += stretch.len();
            } else {
                let (rows, bytes) = (piece.ids.len(), piece.values.len());
                let fits = rows.checked_mul(block.width * VALUE_BYTES) == Some(bytes);
                ensure!(fits, "{bytes} bytes are not {rows} rows of `{}`", block.name);
                block.check_ids(&piece.ids)?;
            }
            Ok(index)
        };
        let targets = pieces.iter().map(&mut check).collect::<Result<Vec<_>>>()?;
        for (piece, index) in pieces.iter().zip(targets) {
            let (len, staged) = (self.blocks[index].len(), &mut self.blocks[index].staged[rank]);
            match piece.ids.is_empty() {
                true => staged.append(&piece.values, len),
                false => staged.rows.extend(piece.ids.iter().map(|&id| id as i64), &piece.values),
            }
        }
        Ok(())
    }

    pub fn pull(&self, slices: &[Slice], slot: usize) -> Result<Bytes> {
        let mut values: Vec<u8> = Vec::new();
        for slice in slices {
            let block = &self.blocks[self.index(&slice.block)?];
            block.check_slot(slot).and_then(|()| block.check_ids(&slice.ids))?;
            let rows = slice.ids.iter().map(|&id| id as usize * block.width..(id as usize + 1) * block.width);
            let whole = slice.ids.is_empty().then(|| block.stretch(slice.offset, slice.count)).transpose()?;
            for stretch in rows.chain(whole) {
                let bytes: &[u8] = bytemuck::cast_slice(&block.slots[slot][stretch]);
                ensure!(
                    values.len() + bytes.len() <= MAX_DATA_BYTES,
                    "a pull gives at most {MAX_DATA_BYTES} bytes"
                );
                values.extend_from_slice(bytes);
            }
        }
        Ok(values.into())
    }

    /// Leaves the sum of these ranks' gradients with the first of them.
    fn total(&mut self, ranks: Range<usize>) -> Result<()> {
        for (block, rank) in self.blocks.iter().flat_map(|block| ranks.clone().map(move |rank| (block, rank)))
        {
            let is_whole = block.staged[rank].received.is_multiple_of(block.len());
            ensure!(is_whole, "rank {rank} has pushed only a part of the gradient of `{}`", block.name);
        }
        for block in &mut self.blocks {
            let Some((first, others)) = block.staged[ranks.clone()].split_first_mut() else { continue };
            others.iter_mut().for_each(|other| first.take_from(other));
            first.settle(block.width);
        }
        Ok(())
    }

    pub fn squared_norm(&mut self, ranks: Range<usize>) -> Result<f64> {
        self.total(ranks.clone())?;
        let totals = self.blocks.iter().map(|block| &block.staged[ranks.start]);
        let values =
            totals.flat_map(|total| if total.received > 0 { &total.dense } else { &total.rows.values });
        Ok(values.map(|&value| f64::from(value) * f64::from(value)).sum())
    }

    pub fn update(&mut self, ranks: Range<usize>, mut step: UpdateStep) -> Result<()> {
        self.total(ranks.clone())?;
        self.updates = step.number.max(self.updates.saturating_add(1));
        step.number = self.updates;
        for Block { width, slots, staged, .. } in &mut self.blocks {
            let Staged { dense, received, rows } = &staged[ranks.start];
            match (&self.rule, *received > 0) {
                (Some(rule), true) => rule.apply(slots, *width, BlockGradient::Dense(dense), &step)?,
                (Some(rule), false) => {
                    rule.apply(slots, *width, BlockGradient::Selected(&rows.ids, &rows.values), &step)?
                }
                (None, true) => add(&mut slots[0], dense, step.factor as f32),
                (None, false) => rows.scatter(&mut slots[0], *width, step.factor as f32),
            }
        }
        Ok(())
    }

    pub fn discard(&mut self, ranks: Range<usize>) {
        for staged in self.blocks.iter_mut().flat_map(|block| &mut block.staged[ranks.clone()]) {
            staged.received = 0;
            staged.rows.clear();
        }
    }
}
