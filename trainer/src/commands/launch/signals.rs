//! Ctrl-C and SIGTERM, for a process that only waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use rustix::process::Signal;

pub const STOPPING: [Signal; 2] = [Signal::INT, Signal::TERM];

pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    pub fn catch() -> Result<Self> {
        let caught = Arc::default();
        for number in STOPPING.map(Signal::as_raw) {
            signal_hook::flag::register_usize(number, Arc::clone(&caught), number as usize)?;
        }
        Ok(Self(caught))
    }

    /// The signal that has come since the last call, if any.
    pub fn take(&mut self) -> Option<Signal> {
        Signal::from_named_raw(self.0.swap(0, Ordering::Relaxed) as i32)
    }
}
