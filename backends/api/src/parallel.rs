//! Collectives between processes for callers that have no graph. Gloo and NCCL both implement them.

use anyhow::{Error, Result};
use oarlock_ir::World;

use crate::{Reduction, Stream};

/// Which ring carries a collective, and on which stream. The default is ring 0, on the compute stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lane {
    /// The ring's id.
    pub ring: usize,
    /// The compute stream, or the ring's communication stream.
    pub stream: Stream,
}

impl Lane {
    /// The ring with this id, on the compute stream.
    pub const fn ring(ring: usize) -> Self {
        Self { ring, stream: Stream::Compute }
    }

    /// The same ring, on another stream.
    #[must_use]
    pub const fn on(self, stream: Stream) -> Self {
        Self { stream, ..self }
    }
}

impl Default for Lane {
    fn default() -> Self {
        Self::ring(0)
    }
}

/// Collectives between processes, with one value in each. It needs no graph.
///
/// On each ring, every rank makes the same calls in the same order; a call that differs is an error
/// on all of them. Rings are independent, so threads may use one each. After a failure, every call
/// is refused.
pub trait ParallelContext: Send + Sync + 'static {
    /// A dense tensor or selected rows, in the device's memory.
    type Value;

    /// This process's rank, and the number of ranks.
    fn world(&self) -> World;

    /// The number of rings, whose ids count from 0.
    fn rings(&self) -> usize;

    /// Combines a value over all ranks, in place. Selected rows are concatenated in rank order.
    fn all_reduce(&self, value: &mut Self::Value, reduction: Reduction, lane: Lane) -> Result<()>;

    /// Like [`all_reduce`](Self::all_reduce), into a destination that takes the result's type and size.
    fn all_reduce_into(
        &self,
        source: &Self::Value,
        destination: &mut Self::Value,
        reduction: Reduction,
        lane: Lane,
    ) -> Result<()>;

    /// Like [`all_reduce`](Self::all_reduce), but only the value of rank `root` changes.
    fn reduce(&self, value: &mut Self::Value, reduction: Reduction, root: usize, lane: Lane) -> Result<()>;

    /// Overwrites each rank's value with that of rank `root`, which has the same type.
    fn broadcast(&self, value: &mut Self::Value, root: usize, lane: Lane) -> Result<()>;

    /// Concatenates the ranks' values along axis 0, into a destination that takes the result's type
    /// and size.
    fn all_gather(&self, source: &Self::Value, destination: &mut Self::Value, lane: Lane) -> Result<()>;

    /// Returns once every rank has called it.
    fn barrier(&self, lane: Lane) -> Result<()>;

    /// Makes a ring's communication stream wait for the compute stream's work so far.
    fn communication_waits_for_compute(&self, ring: usize) -> Result<()>;

    /// Makes the compute stream wait for the work so far on a ring's communication stream.
    fn compute_waits_for_communication(&self, ring: usize) -> Result<()>;

    /// Blocks until the compute stream's work is done.
    fn wait_for_compute(&self) -> Result<()>;

    /// Ends this rank's part, and gives the others the reason, so that they need not time out.
    fn abandon(&self, error: &Error);
}
