//! A rank's standing in its job: its number, its way to the store, and how long it waits.
//!
//! The timeout is shared out. Most of it goes to waiting for another rank, and the rest is kept for
//! finding out, after a wait in vain, whose fault that was.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::store::Store;

pub(crate) struct Member {
    pub rank: usize,
    pub size: usize,
    pub timeout: Duration,
    pub store: Box<dyn Store>,
    /// Set once the store has failed to answer, so that leaving does not wait for it again.
    pub is_cut_off: AtomicBool,
    /// Whether the job is one generation of an elastic job, which finds out by itself who is lost.
    pub is_elastic: bool,
}

impl Member {
    pub fn patience(&self) -> Duration {
        self.timeout - self.inquiry_time()
    }

    pub fn inquiry_time(&self) -> Duration {
        (self.timeout / 4).min(Duration::from_millis(1500))
    }
}
