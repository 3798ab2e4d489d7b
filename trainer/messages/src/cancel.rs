//! Stopping work from another thread.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Asks work to stop, from any thread. Clones share the request, and it is never taken back.
///
/// Reading, scoring and predicting fail with [`Cancelled`] at their next block of rows. A run first finishes the
/// update that is under way, and makes a checkpoint if it has a folder. When one rank is cancelled, all stop.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    code: Arc<AtomicUsize>,
    /// Since when, and for how long, [`check`](Self::check) lets work go on.
    reprieves: Arc<Mutex<Vec<(Instant, Duration)>>>,
}

impl Cancel {
    /// One that has not been used.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks the work to stop, with the code 1.
    pub fn cancel(&self) {
        self.code.store(1, Ordering::Relaxed);
    }

    /// The code that it was cancelled with, if it was.
    pub fn code(&self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(self.code.load(Ordering::Relaxed))
    }

    /// Fails if it has been cancelled.
    pub fn check(&self) -> Result<(), Cancelled> {
        let is_reprieved = || self.reprieves().iter().any(|(start, length)| start.elapsed() < *length);
        match self.code() {
            Some(code) if !is_reprieved() => {
                Err(Cancelled { code: code.get(), saved_step: None, is_agreed: false })
            }
            _ => Ok(()),
        }
    }

    /// One that hears the same request, but has its own reprieves.
    #[doc(hidden)]
    pub fn listener(&self) -> Self {
        self.code.clone().into()
    }

    /// Lets [`check`](Self::check) pass for this long, or until the result is dropped.
    #[doc(hidden)]
    pub fn reprieve(&self, length: Duration) -> Reprieve {
        let entry = (Instant::now(), length);
        self.reprieves().push(entry);
        Reprieve(self.clone(), entry)
    }

    fn reprieves(&self) -> MutexGuard<'_, Vec<(Instant, Duration)>> {
        self.reprieves.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Watches a number that something else sets, such as a signal handler. Any value but 0 cancels, and comes back
/// as [`Cancelled::code`].
impl From<Arc<AtomicUsize>> for Cancel {
    fn from(code: Arc<AtomicUsize>) -> Self {
        Self { code, reprieves: Arc::default() }
    }
}

#[doc(hidden)]
#[must_use]
pub struct Reprieve(Cancel, (Instant, Duration));

impl Drop for Reprieve {
    fn drop(&mut self) {
        let mut all = self.0.reprieves();
        all.iter().rposition(|entry| *entry == self.1).map(|at| all.remove(at));
    }
}

/// The error of work that was stopped by a [`Cancel`].
#[derive(Debug, thiserror::Error)]
#[error("the work was cancelled{}", saved_after(*saved_step))]
pub struct Cancelled {
    /// The code that it was cancelled with, or the highest of them among the ranks.
    pub code: usize,
    /// The step of the checkpoint that this rank has left to resume from.
    pub saved_step: Option<usize>,
    /// Whether all ranks stop here, so that none needs to be told.
    #[doc(hidden)]
    pub is_agreed: bool,
}

fn saved_after(step: Option<usize>) -> String {
    step.map(|step| format!(", and saved after step {step}")).unwrap_or_default()
}
