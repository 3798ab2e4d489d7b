//! The copy of the training's state that a rank keeps in its memory, for the ranks to go on from when they regroup.
//!
//! A step that fails may leave the runtime's own values half updated, or out of reach on GPUs and servers. So all
//! ranks take a copy after the same updates: now and then, and before whatever cannot be taken back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use oarlock_engine::{Runtime, Snapshot, Tensor, TrainStep};
use oarlock_pserver::ParameterClient;
use serde::{Deserialize, Serialize};

use super::best::{Best, Held};
use super::journal::Journal;
use crate::model::TABLE;
use crate::sparse::Store;
use crate::summary::Totals;

/// What a rank may wish for at a vote. The higher includes the lower.
pub const KEEP: i64 = 1;
pub const REGROUP: i64 = 2;

/// Less often than this, a copy would be worth little. The ranks do not vote more often either.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(150);
/// Training runs this many times as long as a copy took, before the next.
const TRAINING_PER_COPY: u32 = 30;
/// The name, among the copy's tensors, of the working set.
const OPEN_ROWS: &str = "table@OPEN";

/// The error with which the ranks leave the loop, to take in another.
#[derive(Debug, thiserror::Error)]
#[error("the ranks regroup")]
pub struct Regroup;

/// How far the work has come, beyond a number of updates.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// The pass of the last update is still open. Any evaluation and checkpoint are yet to come.
    Updated,
    /// The run begins here, or is resumed.
    Begun,
    /// The last checkpoint is written. What is left is to choose the weights, score them and save the results.
    Trained,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Marks {
    pub stage: Stage,
    pub totals: Totals,
    /// The step of the newest checkpoint.
    pub saved: Option<usize>,
    /// The length of the metrics.
    pub journal_bytes: u64,
    /// The number of the run's series of checkpoints.
    pub series: u64,
}

impl Marks {
    /// Higher for a later state.
    pub fn standing(&self) -> u64 {
        3 * self.totals.steps as u64 + self.stage as u64
    }
}

/// With the journal, and with the sparse table as of its last pass that ended, this is all of the state.
pub struct Memento {
    pub marks: Marks,
    pub tensors: Snapshot,
    pub best: Held,
}

impl Memento {
    /// The working set of the open pass, if there is one.
    pub fn open_rows(&self) -> Result<Option<&[f32]>> {
        self.tensors.get(OPEN_ROWS).map(Tensor::as_slice).transpose()
    }
}

/// The state as the training holds it, between two updates.
pub struct Live<'a> {
    pub runtime: &'a mut Runtime,
    pub step: &'a mut TrainStep,
    pub store: Option<&'a Store>,
    pub best: Option<&'a Best>,
    pub totals: &'a Totals,
    pub saved: Option<usize>,
    pub journal: Option<&'a Journal>,
}

pub struct Keeper {
    pub memento: Memento,
    next_copy: Instant,
    /// Whether a process waits to join.
    is_called: Arc<AtomicBool>,
}

impl Keeper {
    pub fn new(memento: Memento, is_called: Arc<AtomicBool>) -> Self {
        Self { memento, next_copy: Instant::now(), is_called }
    }

    pub fn wish(&self) -> i64 {
        match self.is_called.load(Ordering::Relaxed) {
            true => REGROUP,
            false => KEEP * i64::from(Instant::now() >= self.next_copy),
        }
    }

    /// Takes a copy, unless it has that of this state. If it fails, the last one stays. With servers, all ranks
    /// must call it.
    pub fn keep(&mut self, stage: Stage, live: Live<'_>) -> Result<()> {
        let (Live { runtime, step, store, best, totals, saved, journal }, start) = (live, Instant::now());
        let journal_bytes = journal.map_or(0, Journal::bytes);
        let marks = Marks { stage, totals: totals.clone(), saved, journal_bytes, ..self.memento.marks };
        if marks.standing() <= self.memento.marks.standing() {
            return Ok(());
        }
        let mut tensors = step.save(runtime)?;
        match store.filter(|_| stage == Stage::Updated) {
            Some(Store::Local(_)) => tensors.insert(OPEN_ROWS, runtime.parameter(TABLE)?),
            Some(Store::Served(table, _)) => tensors.insert(OPEN_ROWS, Tensor::vector(table.open_rows()?)),
            None => {}
        }
        self.memento =
            Memento { marks, tensors, best: best.map(|best| best.held.clone()).unwrap_or_default() };
        if let Some(Store::Served(_, client)) = store {
            // No rank may change the servers' rows before all have their copy.
            client.barrier("the keeping of the state")?;
        }
        self.next_copy = Instant::now() + SHORTEST_INTERVAL.max(TRAINING_PER_COPY * start.elapsed());
        Ok(())
    }
}
