//! All that a server holds for its job.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_backend::UpdateStep;
use oarlock_table::Table;

use super::ServerOptions;
use super::blocks::Blocks;
use super::shard::Shard;
use crate::wire::{DeclareRequest, Mode, Piece, Step, TableSettings};

/// The most that a rank may push as rows, whose number has no other bound, before an update.
const MAX_WAITING_BYTES: usize = 4 << 30;

pub(super) struct Holdings {
    options: Arc<ServerOptions>,
    mode: Mode,
    pub blocks: Blocks,
    shard: Option<Shard>,
    /// For each rank, the size of the rows that wait for an update.
    waiting_bytes: Vec<usize>,
}

impl Holdings {
    pub fn new(ranks: usize, mode: Mode, options: &Arc<ServerOptions>) -> Self {
        Self {
            options: Arc::clone(options),
            mode,
            blocks: Blocks::default(),
            shard: None,
            waiting_bytes: vec![0; ranks],
        }
    }

    /// Starts with the table that an earlier generation of the job has left.
    pub fn inherit(&mut self, table: Arc<Table>) {
        self.shard =
            Some(Shard::around(table, self.waiting_bytes.len(), self.mode == Mode::Geo, &self.options));
    }

    pub fn take_table(&mut self) -> Option<Arc<Table>> {
        self.shard.take()?.into_table()
    }

    pub fn declare(&mut self, request: &DeclareRequest) -> Result<()> {
        let rule = || {
            let optimizer = request.optimizer.as_ref().context("the request names no optimizer")?;
            (self.options.optimizers)(&optimizer.to_op()?)
        };
        let rule = (self.mode != Mode::Geo).then(rule).transpose()?;
        self.blocks = Blocks::new(&request.blocks, rule, self.waiting_bytes.len(), self.options.memory)?;
        Ok(())
    }

    pub fn push(&mut self, rank: usize, pieces: &[Piece]) -> Result<()> {
        let rows = pieces.iter().filter(|piece| !piece.ids.is_empty());
        let waiting =
            self.with_more_waiting(rank, rows.map(|it| size_of_val(&*it.ids) + it.values.len()).sum())?;
        self.blocks.push(rank, pieces)?;
        self.waiting_bytes[rank] = waiting;
        Ok(())
    }

    pub fn open_table(&mut self, settings: &TableSettings) -> Result<()> {
        self.shard =
            Some(Shard::new(settings, self.waiting_bytes.len(), self.mode == Mode::Geo, &self.options)?);
        Ok(())
    }

    pub fn shard(&mut self) -> Result<&mut Shard> {
        self.shard.as_mut().context("no table was opened")
    }

    pub fn push_keys(&mut self, rank: usize, keys: &[u64], values: &[u8]) -> Result<()> {
        let waiting = self.with_more_waiting(rank, size_of_val(keys) + values.len())?;
        self.shard()?.push(rank, keys, values)?;
        self.waiting_bytes[rank] = waiting;
        Ok(())
    }

    fn with_more_waiting(&self, rank: usize, bytes: usize) -> Result<usize> {
        let limit = MAX_WAITING_BYTES.min(self.options.memory / self.waiting_bytes.len());
        let waiting = self.waiting_bytes[rank] + bytes;
        ensure!(waiting <= limit, "a rank may push at most {limit} bytes of rows for one update");
        Ok(waiting)
    }

    pub fn update(&mut self, ranks: Range<usize>, step: Option<UpdateStep>) -> Result<()> {
        if let Some(step) = step {
            self.shard.iter_mut().try_for_each(|shard| shard.total(ranks.clone()))?;
            self.blocks.update(ranks.clone(), step)?;
            self.shard.iter_mut().for_each(|shard| shard.update(step.table_scale));
        }
        self.shard.iter_mut().for_each(|shard| shard.discard(ranks.clone()));
        self.blocks.discard(ranks.clone());
        self.waiting_bytes[ranks].fill(0);
        Ok(())
    }
}

pub(super) fn checked_step(Step { rate, factor, table_scale, number }: Step) -> Result<UpdateStep> {
    let is_finite = [rate as f32, factor as f32, table_scale].iter().all(|value| value.is_finite());
    ensure!(is_finite && rate >= 0.0, "the step's numbers must be finite, and its rate not negative");
    let mut step = UpdateStep::new(rate);
    (step.factor, step.table_scale, step.number) = (factor, table_scale, number);
    Ok(step)
}
