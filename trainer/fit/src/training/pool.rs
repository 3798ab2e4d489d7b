//! In async and geo mode each rank makes its own updates. The ranks pool what came of them whenever
//! they meet anyway, so that the totals and the metrics are those of all rows.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};
use oarlock_engine::Update;
use oarlock_engine::extend::Communicator;
use oarlock_pserver::{Client, ParameterClient, SyncMode};

use crate::ranks::Ranks;

/// Ranks that have not met for this many updates meet for this alone.
const MOST_WAITING: usize = 1024;

/// What came of one update.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Part {
    pub loss: f64,
    pub weight: f64,
    non_finite: u64,
}

impl Part {
    pub fn of(update: &Update) -> Self {
        Self { loss: update.loss, weight: update.weight, non_finite: update.non_finite.into() }
    }

    pub fn is_non_finite(&self) -> bool {
        self.non_finite != 0
    }
}

pub struct Pool {
    client: Arc<Client>,
    waiting: Vec<Part>,
}

impl Pool {
    /// `None` where the ranks make each update together.
    pub fn of(ranks: &Ranks) -> Option<Self> {
        let client = ranks.servers().filter(|it| it.mode() != SyncMode::Sync && it.world().size() > 1)?;
        Some(Self { client: Arc::clone(client), waiting: Vec::new() })
    }

    pub fn add(&mut self, part: Part) {
        self.waiting.push(part);
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MOST_WAITING
    }

    /// For each update since the last exchange, every rank's part. All ranks call it at the same step.
    pub fn exchange(&mut self) -> Result<Vec<Vec<Part>>> {
        let waiting = std::mem::take(&mut self.waiting);
        let own: &[u8] = bytemuck::cast_slice(&waiting);
        let all = self.client.all_gather("the pooling of the losses", own)?;
        ensure!(
            all.iter().all(|theirs| theirs.len() == own.len()),
            "the ranks have made different numbers of updates"
        );
        let part = |bytes: &[u8], index| {
            bytemuck::pod_read_unaligned(&bytes[index * size_of::<Part>()..][..size_of::<Part>()])
        };
        Ok((0..waiting.len()).map(|index| all.iter().map(|bytes| part(bytes, index)).collect()).collect())
    }
}
