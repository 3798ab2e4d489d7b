//! The ways in which a run ends early without anything having gone wrong.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Asks a run to stop, from any thread. Clones share the request, and it is never taken back.
///
/// The run finishes the update that is under way, makes a checkpoint if it has a folder, and fails with
/// [`Cancelled`]. When one rank is cancelled, all stop.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicUsize>);

impl Cancel {
    /// One that has not been used.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks the run to stop, with the code 1.
    pub fn cancel(&self) {
        self.0.store(1, Ordering::Relaxed);
    }

    pub(crate) fn code(&self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(self.0.load(Ordering::Relaxed))
    }
}

/// Watches a number that something else sets, such as a signal handler. Any value but 0 cancels, and comes back
/// as [`Cancelled::code`].
impl From<Arc<AtomicUsize>> for Cancel {
    fn from(code: Arc<AtomicUsize>) -> Self {
        Self(code)
    }
}

/// The error of a run that was stopped by a [`Cancel`].
#[derive(Debug, thiserror::Error)]
#[error("the training was cancelled{}", saved_after(*saved_step))]
pub struct Cancelled {
    /// The code that it was cancelled with, or the highest of them among the ranks.
    pub code: usize,
    /// The step of the checkpoint that this rank has left to resume from.
    pub saved_step: Option<usize>,
    /// Whether all ranks stop here, so that none needs to be told.
    pub(crate) is_agreed: bool,
}

fn saved_after(step: Option<usize>) -> String {
    step.map(|step| format!(", and saved after step {step}")).unwrap_or_default()
}

/// The error of a click model's run that continues its own folder, when that has already counted exactly these
/// rows for this date. The folder holds what was asked for, so a job that is being retried may go ahead.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct AlreadyTrained {
    /// On the first rank, the summary that the finished run gave, as JSON.
    pub summary: Option<String>,
    pub(crate) message: String,
}
