//! How a caller follows the training, and the ways in which a run ends early without anything having gone wrong.

use anyhow::Result;
pub use oarlock_messages::{Cancel, Cancelled};
use serde::Serialize;

use crate::metrics::Scores;
use crate::summary::Summary;

/// Follows a run. Every rank's observer is called, on the thread that called [`fit`](crate::fit).
///
/// An error ends the training without a checkpoint, and `fit` returns it. `()` ignores everything.
#[allow(unused_variables)]
pub trait Observer {
    /// The model is ready and the first rows are read, so the updates are about to begin.
    fn started(&mut self, start: &Start) -> Result<()> {
        Ok(())
    }

    /// An update has been made or skipped. The next one may already be under way.
    fn updated(&mut self, progress: &Progress) -> Result<()> {
        Ok(())
    }

    /// The evaluation data has been scored at the end of an epoch. That takes a run folder, or
    /// [`Config::eval_each_epoch`](crate::Config::eval_each_epoch).
    fn evaluated(&mut self, evaluation: &Evaluation) -> Result<()> {
        Ok(())
    }

    /// Under [`min_ranks`](crate::config::RankOptions::min_ranks), ranks were lost or have joined, and this one may
    /// have become the first, or no longer be. It can come at any time after [`started`](Self::started).
    fn regrouped(&mut self, start: &Start) -> Result<()> {
        Ok(())
    }

    /// The updates are over, whether they succeeded or not. It follows every call of [`started`](Self::started).
    fn stopped(&mut self) {}

    /// The run is complete and saved. Only a timeline that could not be written can still fail it.
    fn finished(&mut self, summary: &Summary) -> Result<()> {
        Ok(())
    }
}

impl Observer for () {}

/// What is known when the updates begin.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Start {
    /// The number of the last update. A resumed run has made some of them already.
    pub total_steps: usize,
    /// Whether this process is rank 0, or on its own. That rank alone writes the run's folder.
    pub is_first_rank: bool,
    /// Whether some rank has a run to save, a timeline to write or a table on disk to clear away.
    /// Otherwise cancelling has nothing over ending the process.
    pub needs_orderly_stop: bool,
}

/// One update.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The update's number, from 1.
    pub step: usize,
    /// Its epoch, from 1.
    pub epoch: usize,
    /// The mean loss of its rows, or `None` if it was skipped.
    pub loss: Option<f64>,
}

/// The scores at the end of an epoch. It is also a line of `metrics.jsonl`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The number of updates so far.
    pub after_step: usize,
    /// The epoch that has ended, from 1.
    pub epoch: usize,
    /// The scores.
    pub eval: Scores,
}

/// The error of a click model's run that continues its own folder, when that has already counted exactly these
/// rows for this date. The folder holds what was asked for, so a job that is being retried may go ahead.
///
/// It is also the error of a rank that comes to join a job, and finds that the others have finished it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct AlreadyTrained {
    /// On the first rank, the summary that the finished run gave, as JSON.
    pub summary: Option<String>,
    pub(crate) message: String,
}
