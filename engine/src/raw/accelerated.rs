//! Runs a plan on an [`Accelerator`]: from one thread, and from a recording once it is steady.
//!
//! Before a run, the calls whose work may vary are *rehearsed*, if possible while the run before it goes on.
//! They then make every allocation that the run needs, and send ahead the lengths that its kernels read. If
//! the script of their work is one that was recorded, the run is a replay.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use oarlock_backend::DeviceContext;
use oarlock_backend::internal::{Accelerator, Fault, RawOperand, Rehearsal, Way};

use super::calls::{Calls, Dispatcher};
use super::mirrors;
use super::recordings::{Recordings, Variant};
use super::sizes::Sizes;
use super::staging::Staging;
use super::survey::{Survey, written_growables};
use crate::executor::Work;
use crate::feed::Feed;
use crate::fetch::FetchSlot;
use crate::plan::{Action, Plan};
use crate::trace::Activity;

pub(super) struct Accelerated {
    accelerator: Arc<dyn Accelerator>,
    survey: Survey,
    staging: Staging,
    recordings: Recordings,
    /// The lane of the latest run.
    lane: usize,
    /// The latest rehearsal.
    rehearsal: Rehearsal,
    /// Set if the next run's feed is on its way: the variant that has been rehearsed, if one has.
    ahead: Option<Option<Variant>>,
    /// The scopes' sizes before and after the latest rehearsal.
    rehearsed_sizes: [Sizes; 2],
    /// Those that the latest run began with.
    first_sizes: Sizes,
    /// From this call of the latest run on, a fault leaves the scopes changed.
    no_return: usize,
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
        let (mut survey, mut staging) = (Survey::of(plan, operands, contexts)?, Staging::default());
        survey.can_record &= accelerator.records();
        for (index, (site, action)) in plan.calls.iter().zip(&mut plan.actions).enumerate() {
            let (memory, taken) =
                (contexts[site.place().0].memory(), std::mem::replace(action, Action::Join));
            *action = match taken {
                // SAFETY: all are this plan's, which has not run yet, and the code stays with its call.
                Action::HostKernel(kernel) => Action::Kernel(unsafe {
                    mirrors::around(*kernel, site, &plan.accesses, &plan.spaces, operands)
                }?),
                other => staging.adopt(&*accelerator, memory, index, site, operands, other)?,
            };
        }
        let written = written_growables(&plan.calls, operands);
        // SAFETY: the bound plan, which this is a part of, keeps its storage alive.
        let sizes = || unsafe { Sizes::of(&written) };
        Ok(Some(Self {
            accelerator,
            survey,
            staging,
            recordings: Recordings::default(),
            lane: 0,
            rehearsal: Rehearsal::default(),
            ahead: None,
            rehearsed_sizes: [sizes(), sizes()],
            first_sizes: sizes(),
            no_return: 0,
        }))
    }

    /// Sends the feed of the next run, and rehearses it, while the latest one may still be running.
    pub fn send_ahead(&mut self, calls: &Calls, feed: &Feed<'_>) -> Result<()> {
        self.staging.send(&*self.accelerator, feed, 1 - self.lane)?;
        self.ahead = Some(None);
        if self.survey.can_rehearse && !calls.has_failed.load(Ordering::Relaxed) {
            let variant = self.variant(calls, 1 - self.lane);
            self.rehearse(calls, variant, false)?;
            self.ahead = Some(Some(variant));
            if self.involves_ranks(calls) {
                self.accelerator.announce(self.way(variant));
            }
        }
        Ok(())
    }

    /// Forgets a feed that was sent for a run that will not be made.
    pub fn recall(&mut self) {
        self.ahead = None;
    }

    /// Enqueues a run. Failures are left with `calls`.
    pub fn start(&mut self, calls: &Arc<Calls>, feed: &Feed<'_>) {
        if let Err(error) = self.try_start(calls, feed) {
            calls.fail(error);
        }
    }

    /// Waits for the run, and fills its fetch slots. Failures are left with `calls`.
    pub fn finish(&mut self, calls: &Calls, fetch_slots: &mut [FetchSlot]) {
        self.settle(calls);
        if !calls.has_failed.load(Ordering::Relaxed) {
            // SAFETY: the wait succeeded.
            unsafe { self.staging.deliver(fetch_slots) };
        }
    }

    fn try_start(&mut self, calls: &Arc<Calls>, feed: &Feed<'_>) -> Result<()> {
        let ahead = self.ahead.take();
        match ahead {
            Some(_) => self.lane = 1 - self.lane,
            None => self.staging.send(&*self.accelerator, feed, self.lane)?,
        }
        self.first_sizes.note();
        self.no_return = self.survey.no_return;
        let variant = self.variant(calls, self.lane);
        let way = self.choose(calls, variant, ahead == Some(Some(variant)))?;
        self.staging.expect_fetches(|call| way != Way::Unrehearsed && calls.is_due(call));
        match way {
            Way::Unrehearsed | Way::Ask => self.enqueue_with_checkpoints(calls),
            Way::Enqueue => {
                self.accelerator.enqueue(&mut || self.make_calls(calls, 0..calls.len()))?;
                if !calls.has_failed.load(Ordering::Relaxed) {
                    self.recordings.note_enqueued(variant, &self.rehearsal.script);
                }
                Ok(())
            }
            Way::Record => self.record(calls, variant).and_then(|()| self.replay(calls, variant)),
            Way::Replay(_) => self.replay(calls, variant),
        }
    }

    fn variant(&self, calls: &Calls, lane: usize) -> Variant {
        let bit = |bits: u32, &call: &usize| bits << 1 | u32::from(calls.is_due(call));
        Variant { conditions: self.survey.conditional.iter().fold(0, bit), lane }
    }

    fn involves_ranks(&self, calls: &Calls) -> bool {
        self.survey.remote.iter().any(|&call| calls.is_due(call))
    }

    fn way(&self, variant: Variant) -> Way {
        if self.survey.can_record { self.recordings.way(variant, &self.rehearsal) } else { Way::Enqueue }
    }

    /// Rehearses the run if it can be and has not been, and settles how it is made.
    fn choose(&mut self, calls: &Calls, variant: Variant, is_rehearsed: bool) -> Result<Way> {
        let own = match (self.survey.can_rehearse, is_rehearsed) {
            (false, _) => Ok(Way::Unrehearsed),
            (true, true) => Ok(self.way(variant)),
            (true, false) => self.rehearse(calls, variant, false).map(|()| self.way(variant)),
        };
        if !self.involves_ranks(calls) {
            return own;
        }
        // A failure may come of what was assumed about the other ranks. If not, it comes again.
        match self.accelerator.agree(own.unwrap_or(Way::Ask))? {
            Way::Ask => {
                self.rehearse(calls, variant, true).and_then(|()| self.accelerator.agree(self.way(variant)))
            }
            way => Ok(way),
        }
    }

    /// Leaves the scopes as they were. The calls that never vary are rehearsed once, for their allocations.
    fn rehearse(&mut self, calls: &Calls, variant: Variant, asks_ranks: bool) -> Result<()> {
        let Self { accelerator, survey, rehearsal, rehearsed_sizes: [before, after], .. } = self;
        (rehearsal.lane, rehearsal.asks_ranks) = (variant.lane, asks_ranks);
        let mut go_through = |listed: &[usize]| {
            let mut make_calls = || {
                for &call in listed {
                    accelerator.begin_call(call);
                    // SAFETY: these are kernels, copies and staged feeds, and the runtime is borrowed.
                    unsafe { calls.rehearse(call) };
                }
            };
            calls.dry(|| accelerator.rehearse(rehearsal, &mut make_calls))
        };
        if !self.recordings.has_run(variant) {
            go_through(&survey.constant)?;
        }
        before.note();
        let outcome = go_through(&survey.varying);
        after.note();
        before.impose().and(outcome)
    }

    fn make_calls(&self, calls: &Arc<Calls>, listed: impl Iterator<Item = usize>) {
        let dispatcher = Dispatcher(Arc::clone(calls));
        for call in listed {
            self.accelerator.begin_call(call);
            dispatcher.run(&[call as u32]);
        }
    }

    /// The host waits, and looks for a fault, before the first call that writes a scope's value. It does so
    /// too before each call that it carries out itself, so that nothing made from bad data leaves the process.
    fn enqueue_with_checkpoints(&mut self, calls: &Arc<Calls>) -> Result<()> {
        self.no_return = self.survey.first_write.unwrap_or(calls.len());
        // A condition may be computed by the calls before, so it is read as late as possible.
        let is_checkpoint = |call: usize| {
            call == self.no_return || (self.survey.on_host.binary_search(&call).is_ok() && calls.is_due(call))
        };
        let mut rest = (0..calls.len()).peekable();
        loop {
            self.accelerator.enqueue(&mut || {
                let first = rest.next().into_iter();
                let others = std::iter::from_fn(|| rest.next_if(|&call| !is_checkpoint(call)));
                self.make_calls(calls, first.chain(others));
            })?;
            if rest.peek().is_none() {
                return Ok(());
            }
            self.settle(calls);
            if calls.has_failed.load(Ordering::Relaxed) {
                return Ok(());
            }
        }
    }

    fn record(&mut self, calls: &Arc<Calls>, variant: Variant) -> Result<()> {
        let recorded =
            calls.dry(|| self.accelerator.record(&mut || self.make_calls(calls, 0..calls.len()))).flatten();
        self.first_sizes.impose()?;
        self.survey.can_record = recorded.is_ok();
        let recording = recorded.context("cannot record the run; if repeated, it goes unrecorded")?;
        self.recordings.keep(variant, &self.rehearsal.script, recording);
        Ok(())
    }

    fn replay(&mut self, calls: &Calls, variant: Variant) -> Result<()> {
        let recording = self.recordings.for_replay(variant).context("the run has no recording")?;
        self.rehearsed_sizes[1].impose()?;
        // SAFETY: the plan keeps its fixed memory alive, and the script shows that the rest is still the calls'.
        // By fact 1 nothing else uses either.
        let replayed = calls.stopwatch.time(Activity::Replay, || unsafe { recording.replay() });
        replayed.inspect_err(|_| calls.has_changed_scopes.store(true, Ordering::Relaxed))
    }

    fn settle(&self, calls: &Calls) {
        if let Err(error) = calls.stopwatch.time(Activity::WaitForDevices, || self.accelerator.wait()) {
            calls.has_changed_scopes.store(true, Ordering::Relaxed);
            calls.fail(error);
        } else if let Some(Fault { call, error }) = self.accelerator.take_fault() {
            if !calls.has_failed.load(Ordering::Relaxed) {
                let does_damage = call >= self.no_return || self.first_sizes.impose().is_err();
                calls.has_changed_scopes.store(does_damage, Ordering::Relaxed);
            }
            calls.fail(calls.blame(call, error));
        }
    }
}
