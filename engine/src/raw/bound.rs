//! A checked plan with its addresses resolved.

use std::any::Any;
use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Error, Result, anyhow, ensure};
use oarlock_backend::{Args, Buffer, DeviceContext, Launch, LaunchTarget, Memory, RawOperand};
use oarlock_cpu::HostMemory;
use oarlock_ir::{Graph, Place};

use super::accelerated::Accelerated;
use super::storage::{Body, Storage};
use crate::executor::{Executor, Job, Work};
use crate::feed::Feed;
use crate::fetch::FetchSlot;
use crate::plan::{Access, Action, Call, CheckedPlan, Events, Extent, Space};
use crate::trace::{Activity, Recorder, Stopwatch, TracedPlan};

struct BoundCall {
    action: UnsafeCell<Action>,
    site: Call,
}

pub(super) struct Calls {
    graph: Arc<Graph>,
    contexts: Arc<[Arc<dyn DeviceContext>]>,
    calls: Box<[BoundCall]>,
    operands: Box<[RawOperand]>,
    /// `None` if every context is synchronous.
    events: Option<Events>,
    /// What the operands point into.
    _spaces: Vec<Space>,
    /// The current run's feed and fetch slots.
    feed: AtomicPtr<Feed<'static>>,
    fetch_slots: AtomicPtr<FetchSlot>,
    pub has_failed: AtomicBool,
    pub has_changed_scopes: AtomicBool,
    first_error: Mutex<Option<Error>>,
    pub stopwatch: Stopwatch,
}

// SAFETY: the pointers lead into `_spaces`, which is `Send` and `Sync`, or to what `start` borrows.
unsafe impl Send for Calls {}
// SAFETY: each action is used by its one call in a run, and fact 2 keeps the operands from conflicting.
unsafe impl Sync for Calls {}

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
        let operands: Box<[RawOperand]> =
            plan.accesses.iter().map(|access| resolve(access, &plan.spaces)).collect::<Result<_>>()?;
        let fetch_slots = plan.actions.iter().filter(|action| matches!(action, Action::Fetch { .. })).count();
        let accelerated = Accelerated::new(&mut plan, &operands, contexts)?.map(Box::new);
        let bind = |(site, action): (Call, Action)| BoundCall { site, action: action.into() };
        let calls = Arc::new(Calls {
            graph: plan.graph,
            contexts: Arc::clone(contexts),
            calls: plan.calls.into_iter().zip(plan.actions).map(bind).collect(),
            operands,
            events: plan.events,
            _spaces: plan.spaces,
            feed: AtomicPtr::default(),
            fetch_slots: AtomicPtr::default(),
            has_failed: AtomicBool::new(false),
            has_changed_scopes: AtomicBool::new(false),
            first_error: Mutex::default(),
            stopwatch: Stopwatch::default(),
        });
        Ok(Self {
            job: Job::new(plan.tasks, Box::new(Dispatcher(Arc::clone(&calls)))),
            calls,
            fetch_slots,
            accelerated,
            traced: None,
        })
    }

    /// Sets where the times of the runs to come go.
    pub fn set_recorder(&mut self, recorder: Option<&Recorder>) {
        let Calls { stopwatch, graph, calls, contexts, .. } = &*self.calls;
        stopwatch.switch_off();
        let sites = calls.iter().map(|call| &call.site);
        self.traced = recorder.and_then(|recorder| recorder.attach(stopwatch, graph, sites, contexts));
    }

    /// Where a place can take it early, sends the feed that the next `start` will be given.
    pub fn send_ahead(&mut self, feed: &Feed<'_>) -> Result<()> {
        self.accelerated.as_mut().map_or(Ok(()), |accelerated| accelerated.send_ahead(feed))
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
        calls.feed.store(ptr::from_ref(feed).cast_mut().cast(), Ordering::Relaxed);
        calls.fetch_slots.store(fetch_slots.as_mut_ptr(), Ordering::Relaxed);
        calls.has_changed_scopes.store(false, Ordering::Relaxed);
        self.traced.iter_mut().for_each(TracedPlan::begin_run);
        if let Some(accelerated) = &mut self.accelerated {
            return accelerated.start(&self.calls, feed);
        }
        if let Err(error) = executor.run(&mut self.job) {
            return calls.fail(error);
        }
        if calls.events.is_some() {
            for (place, context) in Place::all(calls.contexts.len()).zip(calls.contexts.iter()) {
                if let Err(error) =
                    guarded(|| calls.stopwatch.time(Activity::WaitForDevices, || context.synchronize()))
                {
                    calls.has_changed_scopes.store(true, Ordering::Relaxed);
                    calls.fail(error.context(format!("{} failed on {place}", context.device())));
                }
            }
        }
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

fn resolve(access: &Access, spaces: &[Space]) -> Result<RawOperand> {
    let fixed = |buffer: &Buffer, bytes: &Range<usize>, dtype: oarlock_ir::DType| {
        let fits = bytes.start <= bytes.end
            && bytes.end <= buffer.bytes()
            && bytes.start.is_multiple_of(dtype.size());
        ensure!(fits, "the plan reaches bytes {bytes:?} of {buffer:?}");
        let (address, is_host) = (buffer.address().wrapping_add(bytes.start), buffer.memory().is_host());
        Ok(RawOperand::Fixed { address, bytes: bytes.len(), dtype, is_host })
    };
    match (&access.extent, spaces.get(access.space as usize)) {
        (Extent::Overwritten, _) => Ok(RawOperand::Overwritten),
        (Extent::Bytes(bytes, dtype), Some(Space::Bytes(buffer))) => fixed(buffer, bytes, *dtype),
        (Extent::Growable, Some(Space::Growable(storage))) => match &**storage {
            Storage { body: Body::Growable(cell), .. } => Ok(RawOperand::Growable(cell.get())),
            _ => Err(anyhow!("the plan takes {} for a growable value", storage.var_type())),
        },
        _ => Err(anyhow!("the plan has an access that does not match its storage")),
    }
}

pub(super) struct Dispatcher(pub Arc<Calls>);

impl Work for Dispatcher {
    fn run(&self, indices: &[u32]) {
        let calls = &*self.0;
        let Some(events) = &calls.events else {
            if calls.stopwatch.is_on() {
                // SAFETY: as just below.
                return indices.iter().for_each(|&index| unsafe { calls.run_call(index as usize) });
            }
            // SAFETY: the executor hands over each call once, after those that it depends on.
            return indices.iter().for_each(|&index| unsafe { calls.make(index as usize) });
        };
        for index in indices.iter().map(|&index| index as usize) {
            // SAFETY: as above for the host's order; `Events::launch` adds the waits between streams.
            let launch = unsafe { Launch::new(Arc::clone(&self.0) as _, index) };
            let site = &calls.calls[index].site;
            if let Err(error) = guarded(|| events.launch(index, site, &calls.contexts, launch)) {
                calls.fail(site.blame(&calls.graph, error));
            }
        }
    }
}

impl LaunchTarget for Calls {
    #[inline(never)]
    unsafe fn run_call(&self, call: usize) {
        // SAFETY: the caller's promise is `make`'s.
        let make = || unsafe { self.make(call) };
        // SAFETY: only this call uses its action.
        let is_join = || matches!(unsafe { &*self.calls[call].action.get() }, Action::Join);
        let is_timed = self.stopwatch.is_on() && !self.has_failed.load(Ordering::Relaxed);
        if is_timed && !is_join() && self.is_due(call) {
            self.stopwatch.time_call(call, make)
        } else {
            make()
        }
    }
}

impl Calls {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    /// Whether a call has no condition, or a true one. Only from that call, or while none is being made.
    pub fn is_due(&self, call: usize) -> bool {
        self.calls[call].site.condition().is_none_or(|condition| {
            // SAFETY: conditions are in host memory, which only calls write during a run, and by fact 2
            // none does while this one is being made.
            unsafe { Args::new(&self.operands[condition..=condition], &[]) }.input::<u8>(0)[0] != 0
        })
    }

    pub fn blame(&self, call: usize, error: Error) -> Error {
        match self.calls.get(call) {
            Some(call) => call.site.blame(&self.graph, error),
            None => error,
        }
    }

    #[inline]
    pub fn take_error(&self) -> Result<()> {
        if !self.has_failed.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.has_failed.store(false, Ordering::Relaxed);
        self.first_error.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }

    /// # Safety
    ///
    /// During a run, once, and after every call that this one depends on.
    #[inline(always)]
    unsafe fn make(&self, index: usize) {
        if self.has_failed.load(Ordering::Relaxed) {
            return;
        }
        let call = &self.calls[index];
        // SAFETY: the caller's promise is `perform`'s.
        if let Err(error) = guarded(|| unsafe { self.perform(call) }) {
            self.fail(call.site.blame(&self.graph, error));
        }
    }

    /// # Safety
    ///
    /// As for `make`.
    #[inline(always)]
    unsafe fn perform(&self, call @ BoundCall { action, site }: &BoundCall) -> Result<()> {
        // The commonest call needs none of the general case's work, which costs as much as the rest.
        if !(site.has_condition || site.writes_scope || tracing::level_enabled!(tracing::Level::TRACE))
            // SAFETY: only this call uses its action.
            && let Action::Kernel(kernel) = unsafe { &mut *action.get() }
        {
            // SAFETY: as in `perform_any`.
            return kernel(&mut unsafe {
                Args::new(&self.operands[site.inputs()], &self.operands[site.outputs()])
            });
        }
        // SAFETY: the caller's promise.
        unsafe { self.perform_any(call) }
    }

    /// # Safety
    ///
    /// As for `make`.
    #[inline(never)]
    unsafe fn perform_any(&self, BoundCall { action, site }: &BoundCall) -> Result<()> {
        let (inputs, outputs) = (&self.operands[site.inputs()], &self.operands[site.outputs()]);
        if let Some(condition) = site.condition() {
            // SAFETY: the condition is one of the call's reads, so by fact 2 nothing writes it.
            if unsafe { Args::new(&self.operands[condition..=condition], &[]) }.input::<u8>(0)[0] == 0 {
                return Ok(());
            }
        }
        if site.writes_scope && !self.has_changed_scopes.load(Ordering::Relaxed) {
            self.has_changed_scopes.store(true, Ordering::Relaxed);
        }
        let _span = tracing::level_enabled!(tracing::Level::TRACE).then(|| site.span(&self.graph).entered());
        // SAFETY: `resolve` checked bounds and alignment; by fact 2 no other call conflicts, and the
        // checker found no write of this call that overlaps another of its operands.
        let mut args = unsafe { Args::new(inputs, outputs) };
        // SAFETY: only this call uses its action.
        match unsafe { &mut *action.get() } {
            Action::Kernel(kernel) => kernel(&mut args),
            Action::RowWiseKernel(kernel, sequences) => {
                sequences.align(&mut args).and_then(|()| kernel(&mut args))
            }
            Action::Join => Ok(()),
            // SAFETY: the caller's promise is `transfer`'s.
            action => unsafe { self.transfer(action, site, &mut args, inputs.iter().chain(outputs).next()) },
        }
    }

    /// # Safety
    ///
    /// As for `make`; `args` are the call's, and `first` is the first of them.
    #[inline(never)]
    unsafe fn transfer(
        &self,
        action: &Action,
        site: &Call,
        args: &mut Args<'_>,
        first: Option<&RawOperand>,
    ) -> Result<()> {
        let (own, host) = (&**self.contexts[site.place().0].memory(), HostMemory::default());
        let (bytes, memory): (_, &dyn Memory) = match *first.context("a transfer has an operand")? {
            // Conditions and the global scope are in host memory on every device.
            RawOperand::Fixed { bytes, is_host: true, .. } if !own.is_host() => (Some(bytes), &host),
            RawOperand::Fixed { bytes, .. } => (Some(bytes), own),
            _ => (None, own),
        };
        match (action, bytes) {
            (Action::Copy, None) => {
                let source = args.growable_input(0);
                args.growable_output(0).copy_from(source)
            }
            (Action::Copy, Some(bytes)) => {
                let ((from, count), (to, other_count)) = (args.input_address(0), args.output_address(0));
                ensure!(count == other_count, "a copy's operands differ in size");
                // SAFETY: both are this call's operands, of one type and size.
                unsafe { memory.copy(from, to, bytes) }
            }
            (Action::Feed(share), _) => {
                // SAFETY: `start` borrows the feed until every call is over.
                let source = share.source(unsafe { &*self.feed.load(Ordering::Relaxed) })?;
                let Some(bytes) = bytes else { return source.write_sequences(args.growable_output(0)) };
                // SAFETY: the range is this call's output.
                unsafe { memory.upload(args.output_address(0).0, bytes, &mut |to| source.write(to)) }
            }
            (Action::Fetch { slot }, _) => {
                // SAFETY: `start` borrows a slot for each fetch exclusively, and each has its own index.
                let value = unsafe { &mut *self.fetch_slots.load(Ordering::Relaxed).add(*slot) }.fill();
                let Some(bytes) = bytes else { return args.growable_input(0).download(value) };
                // SAFETY: the range is this call's input.
                unsafe {
                    memory.download(args.input_address(0).0, &mut value.parts_mut().1.as_bytes_mut()[..bytes])
                }
            }
            _ => Ok(()),
        }
    }

    #[cold]
    pub fn fail(&self, error: Error) {
        self.first_error.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        self.has_failed.store(true, Ordering::Relaxed);
    }
}

/// Turns a panic into an error.
#[inline(always)]
fn guarded(work: impl FnOnce() -> Result<()>) -> Result<()> {
    #[cold]
    fn describe(payload: Box<dyn Any + Send>) -> Result<()> {
        let text =
            payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Err(anyhow!("panicked: {}", text.unwrap_or("no message")))
    }
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(describe)
}
