//! Carries the times of a plan's runs into a [`Trace`].

use std::sync::{Arc, Mutex, PoisonError};

use oarlock_backend::{DeviceContext, Stream};
use oarlock_ir::Graph;

use super::label::{Activity, Label};
use super::{Lane, Stopwatch, Trace, now};
use crate::plan::Call;

/// A trace that a runtime's plans are adding to.
#[derive(Clone)]
pub(crate) struct Recorder(Arc<Mutex<Option<Trace>>>);

impl Recorder {
    pub fn new(trace: Trace) -> Self {
        Self(Arc::new(Mutex::new(Some(trace))))
    }

    fn with<T>(&self, change: impl FnOnce(&mut Trace) -> T) -> Option<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(change)
    }

    pub fn add_planning(&self, start: u64) {
        self.with(|trace| trace.add(Activity::Plan as u32, Lane::Runs, start..now()));
    }

    pub fn finish(self) -> Option<Trace> {
        self.with(|trace| trace.ended = now());
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Starts to time a plan's calls.
    pub fn attach<'a>(
        &self,
        stopwatch: &Stopwatch,
        graph: &Graph,
        calls: impl ExactSizeIterator<Item = &'a Call> + Clone,
        contexts: &[Arc<dyn DeviceContext>],
    ) -> Option<TracedPlan> {
        stopwatch.switch_on(calls.len());
        let kind = if calls.clone().any(|call| call.is_fence) { Activity::Step } else { Activity::Run };
        let stream = |call: &Call| {
            let lane = Lane::Stream(call.places[0], call.stream == Stream::Communication);
            contexts[call.place().0].is_asynchronous().then_some(lane)
        };
        let calls = self.with(|trace| {
            calls.map(|call| (trace.label_id(Label::of_call(call, graph)), stream(call))).collect()
        })?;
        let steps = stopwatch.step_clocks.iter().flat_map(|clock| &clock.steps);
        let steps = self.with(|trace| steps.map(|step| trace.label_id(Label::of_step(step))).collect())?;
        let uses_workers = contexts[0].accelerator().is_none();
        Some(TracedPlan { recorder: self.clone(), kind, calls, steps, uses_workers, began: None })
    }
}

pub(crate) struct TracedPlan {
    recorder: Recorder,
    kind: Activity,
    /// Each call's label, and its stream if the place is asynchronous.
    calls: Vec<(u32, Option<Lane>)>,
    /// The label of each step of the fused ops.
    steps: Vec<u32>,
    uses_workers: bool,
    began: Option<u64>,
}

impl TracedPlan {
    pub fn begin_run(&mut self) {
        self.began = Some(now());
    }

    /// Does nothing unless a run has begun.
    pub fn end_run(&mut self, stopwatch: &Stopwatch) {
        let Some(began) = self.began.take() else { return };
        let ended = now();
        self.recorder.with(|trace| {
            let mut busy = 0;
            let mut add = |trace: &mut Trace, label, lane, [start, end]: [u64; 2]| {
                busy += if matches!(lane, Lane::Worker(_)) { end - start } else { 0 };
                trace.add(label, lane, start..end);
            };
            for (call, worker, times) in stopwatch.take_calls() {
                let (label, stream) = self.calls[call];
                let thread = if worker < trace.workers { Lane::Worker(worker as u16) } else { Lane::Remote };
                add(trace, label, stream.unwrap_or(thread), times);
            }
            stopwatch.take_activities(|activity, times| add(trace, activity as u32, Lane::Worker(0), times));
            let times = stopwatch.step_clocks.iter().flat_map(|clock| clock.take());
            self.steps.iter().zip(times).for_each(|(&label, nanoseconds)| trace.count(label, nanoseconds));
            if self.uses_workers {
                trace.idle += ((ended - began) * trace.workers as u64).saturating_sub(busy);
            }
            trace.add(self.kind as u32, Lane::Runs, began..ended);
            trace.close_run();
        });
    }
}
