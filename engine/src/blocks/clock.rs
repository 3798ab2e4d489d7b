//! The time that a fused op spends in each of its steps, while a trace is on.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use anyhow::Result;
use oarlock_ops::fused::Fused;

/// What a step is called, and its time since that was last taken.
pub(crate) struct TimedStep {
    pub title: String,
    pub output: String,
    nanoseconds: AtomicU64,
}

pub(crate) struct StepClock {
    is_on: AtomicBool,
    pub steps: Vec<TimedStep>,
}

impl StepClock {
    pub(super) fn new(fused: &Fused) -> Self {
        let steps = fused.steps.iter().map(|step| TimedStep {
            title: step.op.title(),
            output: step.name.clone(),
            nanoseconds: AtomicU64::new(0),
        });
        Self { is_on: AtomicBool::new(false), steps: steps.collect() }
    }

    /// Also forgets the times that nobody has taken.
    pub fn switch(&self, is_on: bool) {
        self.is_on.store(is_on, Ordering::Relaxed);
        self.take().for_each(drop);
    }

    /// Each step's nanoseconds.
    pub fn take(&self) -> impl Iterator<Item = u64> {
        self.steps.iter().map(|step| step.nanoseconds.swap(0, Ordering::Relaxed))
    }

    #[inline]
    pub(super) fn time(&self, step: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let start = self.is_on.load(Ordering::Relaxed).then(Instant::now);
        let result = work();
        if let Some(start) = start {
            self.steps[step].nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        }
        result
    }
}
