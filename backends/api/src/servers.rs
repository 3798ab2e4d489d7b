//! What the engine knows of parameter servers, and what they know of the optimizers.

use std::fmt;

use anyhow::Result;
use oarlock_ir::Op;
use oarlock_ops::comm::Block;

use crate::Communicator;

/// When a job's servers apply what its ranks send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncMode {
    /// Once every rank has sent its gradients, which gives one device's result.
    #[default]
    Sync,
    /// Each rank's gradients on their own, as they come.
    Async,
    /// Ranks update their own copies, and now and then send how far these have moved.
    Geo,
}

impl fmt::Display for SyncMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sync => "sync",
            Self::Async => "async",
            Self::Geo => "geo",
        })
    }
}

/// The gradient of a block.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum BlockGradient<'a> {
    /// A value for each element.
    Dense(&'a [f32]),
    /// Row ids, which count from the block's first row, and a row for each. Other rows are zeros.
    Selected(&'a [i64], &'a [f32]),
}

/// What changes from one update to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct UpdateStep {
    /// The learning rate.
    pub rate: f64,
    /// What the blocks' gradients are multiplied by. Default: 1.
    pub factor: f64,
    /// The `scale` of the sparse table's [`push`](crate::SparseRule::push). Default: 1.
    pub table_scale: f32,
    /// The update's number, from 1. A server that has counted further uses its own. Default: 0.
    pub number: u64,
}

impl UpdateStep {
    /// An update at this learning rate. Change its fields as needed.
    pub const fn new(rate: f64) -> Self {
        Self { rate, factor: 1.0, table_scale: 1.0, number: 0 }
    }
}

/// An optimizer, as a server runs it on a block.
pub trait UpdateRule: Send + Sync + 'static {
    /// How many values of state the rule keeps for each element.
    fn state_count(&self) -> usize;

    /// Updates `slots`: a block with rows of `width` elements, then each of its states. The ids of
    /// selected rows must rise.
    fn apply(
        &self,
        slots: &mut [Vec<f32>],
        width: usize,
        gradient: BlockGradient<'_>,
        step: &UpdateStep,
    ) -> Result<()>;
}

/// One rank's connections to a job's parameter servers, which carry its collectives too.
///
/// A server takes a rank's calls in their order. Calls that *queue* may return before they have been
/// acknowledged, and the next call that waits reports their failure. Calls that *meet* are made by
/// every rank. After a failure, every call is refused.
///
/// A block's *slot* 0 holds its elements, and each further slot one of the optimizer's states.
pub trait ParameterClient: Communicator {
    /// The number of servers.
    fn servers(&self) -> usize;

    /// The job's mode.
    fn mode(&self) -> SyncMode;

    /// Replaces the servers' blocks with these, which hold zeros, and sets the op that updates them.
    fn declare(&self, blocks: &[Block], optimizer: &Op) -> Result<()>;

    /// Queues new values for one slot of some blocks.
    fn assign(&self, values: &[(&Block, &[f32])], slot: usize) -> Result<()>;

    /// Queues gradients, or in geo mode differences, for the next [`update`](Self::update).
    fn send(&self, gradients: &[(&Block, BlockGradient<'_>)]) -> Result<()>;

    /// Waits until all that was queued has been acknowledged.
    fn wait(&self) -> Result<()>;

    /// Waits, and meets. `purpose` must be the same on every rank.
    fn barrier(&self, purpose: &str) -> Result<()>;

    /// Meets, and gives every rank's bytes in rank order.
    fn all_gather(&self, purpose: &str, bytes: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// The squared norm of the blocks' gradients that the next update will apply. In sync mode it meets.
    fn squared_norm(&self) -> Result<f64>;

    /// Queues the update from what was sent, or with `None` its discarding. In sync mode it meets,
    /// and the ranks' gradients are added in rank order.
    fn update(&self, step: Option<&UpdateStep>) -> Result<()>;

    /// Waits for one slot of some blocks. `deliver` gets a block's index, an offset in bytes, and the
    /// bytes from there on, until it has had them all.
    fn receive(
        &self,
        blocks: &[&Block],
        slot: usize,
        deliver: &mut dyn FnMut(usize, usize, &[u8]),
    ) -> Result<()>;

    /// Waits for the rows with these ids of each block, and writes them end to end.
    fn prefetch(&self, wanted: &[(&Block, &[i64])], rows: &mut [f32]) -> Result<()>;

    /// Queues pushes to the keys at these positions of the sparse table's open pass, for the next update.
    fn send_sparse(&self, positions: &[i64], pushes: &[f32]) -> Result<()>;

    /// Waits for the current rows at these positions of the open pass, and writes them end to end.
    fn prefetch_sparse(&self, positions: &[u32], rows: &mut [f32]) -> Result<()>;

    /// In geo mode: sends how far the rows that were pushed to have moved, and brings them up to date.
    fn exchange_rows(&self, working_set: &mut [f32]) -> Result<()>;
}
