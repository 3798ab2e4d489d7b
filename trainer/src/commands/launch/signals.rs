//! Ctrl-C, SIGTERM and SIGHUP, for a process that only waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use rustix::process::Signal;

use crate::run_folder::saving_signals;

pub const STOPPING: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];

pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    pub fn catch() -> Result<Self> {
        let caught = Arc::default();
        for number in saving_signals() {
            signal_hook::flag::register_usize(number, Arc::clone(&caught), number as usize)?;
        }
        Ok(Self(caught))
    }

    /// The signal that has come since the last call, if any.
    pub fn take(&mut self) -> Option<Signal> {
        Signal::from_named_raw(self.0.swap(0, Ordering::Relaxed) as i32)
    }
}
