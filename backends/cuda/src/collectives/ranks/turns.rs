//! Gives calls on different rings one order on all ranks, whichever threads make them.
//!
//! NCCL's kernels wait for their peers, so GPUs that start two communicators in different orders can
//! deadlock. The ranks therefore vote: each names the rings on which it has a call waiting. Those that all
//! have named go ahead, lowest first, and then the ranks vote again.

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::control::Control;
use crate::gpus::lock;

/// The pause after a vote that let nothing go ahead.
const NAP: Duration = Duration::from_micros(100);

/// Sets of rings have a bit for each.
#[derive(Default)]
struct State {
    waiting: u64,
    admitted: u64,
    is_voting: bool,
}

pub(super) struct Turns {
    control: Mutex<Control>,
    state: Mutex<State>,
    has_changed: Condvar,
    patience: Duration,
}

/// While this lasts, no other ring is called.
pub(super) struct Turn<'a>(&'a Turns);

impl Turns {
    pub fn new(control: Control, patience: Duration) -> Self {
        Self { control: Mutex::new(control), state: Mutex::default(), has_changed: Condvar::new(), patience }
    }

    /// Waits until every rank may make `call`. One thread at a time asks for a ring.
    pub fn take(&self, ring: usize, call: &str) -> Result<Turn<'_>> {
        let (start, mut state) = (Instant::now(), lock(&self.state));
        state.waiting |= 1 << ring;
        while state.admitted == 0 || state.admitted.trailing_zeros() as usize != ring {
            if state.admitted != 0 || state.is_voting {
                // A vote and a turn both end by their deadlines.
                state = self.has_changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            let waiting = state.waiting;
            state.is_voting = true;
            drop(state);
            let vote = self.vote(waiting, ring, call, start);
            state = lock(&self.state);
            state.is_voting = false;
            self.has_changed.notify_all();
            state.admitted = vote?;
            state.waiting &= !state.admitted;
        }
        Ok(Turn(self))
    }

    /// A failure aborts NCCL, so all later votes fail too.
    fn vote(&self, waiting: u64, ring: usize, call: &str, start: Instant) -> Result<u64> {
        let mut control = lock(&self.control);
        if start.elapsed() > self.patience {
            let error = anyhow!("not every rank called ring {ring} within {:?}", self.patience);
            return Err(control.explain(error).context(format!("rank {} failed in {call}", control.rank())));
        }
        let admitted =
            control.all_gather(call, &[waiting])?.into_iter().fold(waiting, |all, theirs| all & theirs);
        if admitted == 0 {
            thread::sleep(NAP);
        }
        Ok(admitted)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.admitted &= state.admitted - 1;
        self.0.has_changed.notify_all();
    }
}
