//! A bound plan is a checked one that is ready to run. It hands its calls to the executor or, on places
//! that have one, to the accelerator.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use oarlock_backend::DeviceContext;

use super::accelerated::Accelerated;
use super::calls::{Calls, Dispatcher, operands_of};
use crate::executor::{Executor, Job};
use crate::feed::Feed;
use crate::fetch::FetchSlot;
use crate::plan::{Action, CheckedPlan};
use crate::trace::{Recorder, TracedPlan};

pub(crate) struct BoundPlan {
    calls: Arc<Calls>,
    job: Job,
    fetch_slots: usize,
    accelerated: Option<Box<Accelerated>>,
    traced: Option<TracedPlan>,
}

impl BoundPlan {
    pub fn new(plan: CheckedPlan, contexts: &Arc<[Arc<dyn DeviceContext>]>) -> Result<Self> {
        let mut plan = plan.into_inner();
        let operands = operands_of(&plan)?;
        let fetch_slots = plan.actions.iter().filter(|action| matches!(action, Action::Fetch { .. })).count();
        let accelerated = Accelerated::new(&mut plan, &operands, contexts)?.map(Box::new);
        let (calls, tasks) = Calls::new(plan, operands, contexts);
        let calls = Arc::new(calls);
        Ok(Self {
            job: Job::new(tasks, Box::new(Dispatcher(Arc::clone(&calls)))),
            calls,
            fetch_slots,
            accelerated,
            traced: None,
        })
    }

    /// Sets where the times of the runs to come go.
    pub fn set_recorder(&mut self, recorder: Option<&Recorder>) {
        self.traced = self.calls.trace(recorder);
    }

    /// Where a place can take it early, sends the feed that the next `start` will be given, and readies that run.
    pub fn send_ahead(&mut self, feed: &Feed<'_>) -> Result<()> {
        self.accelerated.as_mut().map_or(Ok(()), |accelerated| accelerated.send_ahead(&self.calls, feed))
    }

    /// Undoes `send_ahead`.
    pub fn recall(&mut self) {
        self.accelerated.iter_mut().for_each(|accelerated| accelerated.recall());
    }

    /// Makes every call; `finish` must follow, and reports any failure. The feed must have been
    /// checked against the graph.
    pub fn start(&mut self, executor: &mut Executor, feed: &Feed<'_>, fetch_slots: &mut [FetchSlot]) {
        assert_eq!(fetch_slots.len(), self.fetch_slots);
        let calls = &*self.calls;
        // SAFETY: the slots were counted, and every call is made before this method returns.
        unsafe { calls.begin_run(feed, fetch_slots) };
        self.traced.iter_mut().for_each(TracedPlan::begin_run);
        if let Some(accelerated) = &mut self.accelerated {
            return accelerated.start(&self.calls, feed);
        }
        if let Err(error) = executor.run(&mut self.job) {
            return calls.fail(error);
        }
        calls.synchronize();
        self.traced.iter_mut().for_each(|traced| traced.end_run(&calls.stopwatch));
    }

    /// Waits for what an accelerator still has to do, and returns the run's first failure.
    pub fn finish(&mut self, fetch_slots: &mut [FetchSlot]) -> Result<()> {
        if let Some(accelerated) = &mut self.accelerated {
            accelerated.finish(&self.calls, fetch_slots);
            self.traced.iter_mut().for_each(|traced| traced.end_run(&self.calls.stopwatch));
        }
        self.calls.take_error()
    }

    /// Whether the last run got as far as writing a scope's value.
    pub fn has_changed_scopes(&self) -> bool {
        self.calls.has_changed_scopes.load(Ordering::Relaxed)
    }
}
