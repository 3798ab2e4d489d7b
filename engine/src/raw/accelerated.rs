//! Runs a plan on an [`Accelerator`]: from one thread, and from a recording once it is steady.
//!
//! The host reads conditions, so each combination of them has a recording of its own. Whatever else
//! changes from step to step is in the places' memory.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow};
use oarlock_backend::DeviceContext;
use oarlock_backend::internal::{Accelerator, Fault, RawOperand, Recording};

use super::calls::{Calls, Dispatcher};
use super::staging::Staging;
use crate::executor::Work;
use crate::feed::Feed;
use crate::fetch::FetchSlot;
use crate::plan::{Action, Call, Plan};
use crate::trace::Activity;

/// A plan with more conditions than this has too many combinations to record.
const MAX_CONDITIONS: usize = 4;

#[derive(PartialEq)]
struct Variant {
    calls: Range<usize>,
    conditions: u32,
    lane: usize,
}

pub(super) struct Accelerated {
    accelerator: Arc<dyn Accelerator>,
    staging: Staging,
    lane: usize,
    is_sent: bool,
    /// Whether the calls enqueue the same work whenever the conditions are the same.
    is_steady: bool,
    records: bool,
    /// A call under each distinct condition.
    conditional_calls: Vec<usize>,
    /// Calls that would change a scope despite a fault. The host looks for one before the first
    /// of these that is due.
    checkpoints: Vec<usize>,
    /// Whether a scope changes before anything can hold it back.
    has_unguarded_write: bool,
    /// Whether a fault in the stretch that is running leaves the scopes changed.
    fault_does_damage: bool,
    /// `None` for a variant that has run only once.
    recordings: Vec<(Variant, Option<Box<dyn Recording>>)>,
}

impl Accelerated {
    /// `None` unless the contexts have an accelerator.
    pub fn new(
        plan: &mut Plan,
        operands: &[RawOperand],
        contexts: &[Arc<dyn DeviceContext>],
    ) -> Result<Option<Self>> {
        let Some(accelerator) = contexts[0].accelerator() else { return Ok(None) };
        // SAFETY: the runtime claimed it when it was built, and makes one run at a time.
        let accelerator = unsafe { accelerator.drive() };
        let (mut staging, mut is_steady, mut has_host_code) = (Staging::default(), true, false);
        for (index, (site, action)) in plan.calls.iter().zip(&mut plan.actions).enumerate() {
            let (context, own) =
                (&contexts[site.place().0], &operands[site.inputs().start..site.outputs().end]);
            // SAFETY: the operands are live, and no run is making calls.
            let uses_host = own.iter().any(|operand| unsafe { operand.is_in_host_memory() });
            if let Action::Kernel(kernel) | Action::RowWiseKernel(kernel, _) = action {
                if uses_host {
                    let error = anyhow!(
                        "{} cannot reach an operand in host memory, where the global scope and single booleans are",
                        context.device()
                    );
                    return Err(site.blame(&plan.graph, error));
                }
                has_host_code |= !kernel.is_device_code();
            }
            let is_growable = own.iter().any(|operand| matches!(operand, RawOperand::Growable(_)));
            is_steady &= !(uses_host || is_growable || site.is_remote);
            let taken = std::mem::replace(action, Action::Join);
            *action = staging.adopt(&*accelerator, context.memory(), index, site, operands, taken)?;
        }

        let sites = &plan.calls;
        let fence = sites.iter().position(|site| site.is_fence).unwrap_or(sites.len());
        let writes = (0..sites.len()).filter(|&call| sites[call].writes_scope);
        let conditional_calls = one_for_each_condition(0..sites.len(), sites, operands);
        // A replay would skip an embedder's own code, and repeat its copies from memory that may be gone.
        let may_record = is_steady && !has_host_code && accelerator.records();
        Ok(Some(Self {
            records: may_record && conditional_calls.len() <= MAX_CONDITIONS,
            has_unguarded_write: is_steady && writes.clone().any(|call| call < fence),
            checkpoints: match is_steady {
                true => one_for_each_condition(writes.filter(|&call| call > fence), sites, operands),
                false => writes.take(1).collect(),
            },
            accelerator,
            staging,
            lane: 0,
            is_sent: false,
            is_steady,
            conditional_calls,
            fault_does_damage: false,
            recordings: Vec::new(),
        }))
    }

    /// Sends the feed of the next run while the latest one may still be running.
    pub fn send_ahead(&mut self, feed: &Feed<'_>) -> Result<()> {
        self.staging.send(&*self.accelerator, feed, 1 - self.lane)?;
        self.is_sent = true;
        Ok(())
    }

    /// Forgets a feed that was sent for a run that will not be made.
    pub fn recall(&mut self) {
        self.is_sent = false;
    }

    /// Enqueues a run. Failures are left with `calls`.
    pub fn start(&mut self, calls: &Arc<Calls>, feed: &Feed<'_>) {
        if let Err(error) = self.try_start(calls, feed) {
            calls.fail(error);
        }
    }

    fn try_start(&mut self, calls: &Arc<Calls>, feed: &Feed<'_>) -> Result<()> {
        self.fault_does_damage = self.has_unguarded_write;
        if std::mem::take(&mut self.is_sent) {
            self.lane = 1 - self.lane;
        } else {
            self.staging.send(&*self.accelerator, feed, self.lane)?;
        }
        self.staging.expect_fetches(|call| self.is_steady && calls.is_due(call));
        let mut rest = 0..calls.len();
        if let Some(&checkpoint) =
            self.checkpoints.iter().find(|&&call| !self.is_steady || calls.is_due(call))
        {
            self.enqueue(calls, 0..checkpoint)?;
            self.settle(calls);
            if calls.has_failed.load(Ordering::Relaxed) {
                return Ok(());
            }
            (rest.start, self.fault_does_damage) = (checkpoint, true);
        }
        self.enqueue(calls, rest)
    }

    /// Waits for the run, and fills its fetch slots. Failures are left with `calls`.
    pub fn finish(&mut self, calls: &Calls, fetch_slots: &mut [FetchSlot]) {
        self.settle(calls);
        if !calls.has_failed.load(Ordering::Relaxed) {
            // SAFETY: the wait succeeded.
            unsafe { self.staging.deliver(fetch_slots) };
        }
    }

    fn settle(&self, calls: &Calls) {
        if let Err(error) = calls.stopwatch.time(Activity::WaitForDevices, || self.accelerator.wait()) {
            calls.has_changed_scopes.store(true, Ordering::Relaxed);
            calls.fail(error);
        } else if let Some(Fault { call, error }) = self.accelerator.take_fault() {
            if !calls.has_failed.load(Ordering::Relaxed) {
                calls.has_changed_scopes.store(self.fault_does_damage, Ordering::Relaxed);
            }
            calls.fail(calls.blame(call, error));
        }
    }

    fn enqueue(&mut self, calls: &Arc<Calls>, range: Range<usize>) -> Result<()> {
        let (accelerator, dispatcher) = (&*self.accelerator, Dispatcher(Arc::clone(calls)));
        let mut make_calls = || {
            for call in range.clone() {
                accelerator.begin_call(call);
                dispatcher.run(&[call as u32]);
            }
        };
        if !self.records {
            return accelerator.enqueue(&mut make_calls);
        }
        let conditions =
            self.conditional_calls.iter().fold(0, |bits, &call| 2 * bits + u32::from(calls.is_due(call)));
        let variant = Variant { calls: range.clone(), conditions, lane: self.lane };
        let recording = match self.recordings.iter_mut().find(|known| known.0 == variant) {
            Some((_, Some(recording))) => recording,
            Some((_, empty)) => {
                let had_changed_scopes = calls.has_changed_scopes.load(Ordering::Relaxed);
                calls.is_recording.store(true, Ordering::Relaxed);
                let recorded = accelerator.record(&mut make_calls);
                calls.is_recording.store(false, Ordering::Relaxed);
                let recorded = calls.take_error().and(recorded);
                calls.has_changed_scopes.store(had_changed_scopes, Ordering::Relaxed);
                self.records = recorded.is_ok();
                empty.insert(recorded.context("cannot record the run; if repeated, it goes unrecorded")?)
            }
            // The first run lets kernels and libraries set themselves up.
            None => {
                accelerator.enqueue(&mut make_calls)?;
                if !calls.has_failed.load(Ordering::Relaxed) {
                    self.recordings.push((variant, None));
                }
                return Ok(());
            }
        };
        // SAFETY: the plan keeps its memory alive, and by fact 1 nothing else uses it.
        let replayed = calls.stopwatch.time(Activity::Replay, || unsafe { recording.replay() });
        replayed.inspect_err(|_| calls.has_changed_scopes.store(true, Ordering::Relaxed))
    }
}

/// The first of `among` under each distinct condition.
fn one_for_each_condition(
    among: impl Iterator<Item = usize>,
    sites: &[Call],
    operands: &[RawOperand],
) -> Vec<usize> {
    let mut seen = Vec::new();
    let is_first = |call: &usize| match sites[*call].condition().map(|operand| operands[operand]) {
        Some(RawOperand::Fixed { address, .. }) if !seen.contains(&address) => {
            seen.push(address);
            true
        }
        _ => false,
    };
    among.filter(is_first).collect()
}
