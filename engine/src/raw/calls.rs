//! The calls of a checked plan, with their operands resolved to addresses. Whoever runs the plan, the
//! executor or an accelerator, only says which call is next. The first failure is kept, and later calls
//! do nothing.

use std::any::Any;
use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Error, Result, anyhow, ensure};
use oarlock_backend::internal::{LaunchTarget, RawOperand};
use oarlock_backend::{Args, Buffer, DeviceContext, Launch, Memory};
use oarlock_cpu::HostMemory;
use oarlock_ir::{Graph, Place};

use crate::executor::Work;
use crate::feed::Feed;
use crate::fetch::FetchSlot;
use crate::plan::{Access, Action, Call, Events, Extent, Plan, Space, Tasks};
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
    /// Set while an accelerator rehearses or records the calls, when not even a subscriber's code may run
    /// among them.
    is_dry: AtomicBool,
    first_error: Mutex<Option<Error>>,
    pub stopwatch: Stopwatch,
}

// SAFETY: the pointers lead into `_spaces`, which is `Send` and `Sync`, or to what `begin_run` was lent.
unsafe impl Send for Calls {}
// SAFETY: each action is used by its one call in a run, and fact 2 keeps the operands from conflicting.
unsafe impl Sync for Calls {}

/// Each of a plan's accesses as an operand.
pub(super) fn operands_of(plan: &Plan) -> Result<Box<[RawOperand]>> {
    plan.accesses.iter().map(|access| resolve(access, &plan.spaces)).collect()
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
        (Extent::Growable, Some(Space::Growable(storage))) => {
            let misuse = || format!("the plan takes {} for a growable value", storage.var_type());
            storage.growable().map(RawOperand::Growable).with_context(misuse)
        }
        (&Extent::Stripe { number, count }, Some(Space::Growable(storage))) => Ok(RawOperand::Stripe {
            growable: storage.growable().context("a stripe is of a growable value")?,
            number,
            count,
        }),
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
    /// `operands` are those of [`operands_of`]. The plan's tasks are left over, for the executor.
    pub fn new(
        plan: Plan,
        operands: Box<[RawOperand]>,
        contexts: &Arc<[Arc<dyn DeviceContext>]>,
    ) -> (Self, Tasks) {
        let bind = |(site, action): (Call, Action)| BoundCall { site, action: action.into() };
        let calls = Self {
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
            is_dry: AtomicBool::new(false),
            first_error: Mutex::default(),
            stopwatch: Stopwatch::new(plan.step_clocks),
        };
        (calls, plan.tasks)
    }

    /// Has the calls of the runs to come timed for a recorder, or for none.
    pub fn trace(&self, recorder: Option<&Recorder>) -> Option<TracedPlan> {
        self.stopwatch.switch_off();
        let sites = self.calls.iter().map(|call| &call.site);
        recorder?.attach(&self.stopwatch, &self.graph, sites, &self.contexts)
    }

    /// # Safety
    ///
    /// There is a slot for each fetch, and both borrows last until the run's calls have been made.
    #[inline]
    pub unsafe fn begin_run(&self, feed: &Feed<'_>, fetch_slots: &mut [FetchSlot]) {
        self.feed.store(ptr::from_ref(feed).cast_mut().cast(), Ordering::Relaxed);
        self.fetch_slots.store(fetch_slots.as_mut_ptr(), Ordering::Relaxed);
        self.has_changed_scopes.store(false, Ordering::Relaxed);
    }

    /// Waits for the calls that asynchronous places have only been handed.
    #[inline]
    pub fn synchronize(&self) {
        if self.events.is_none() {
            return;
        }
        for (place, context) in Place::all(self.contexts.len()).zip(self.contexts.iter()) {
            if let Err(error) =
                guarded(|| self.stopwatch.time(Activity::WaitForDevices, || context.synchronize()))
            {
                self.has_changed_scopes.store(true, Ordering::Relaxed);
                self.fail(error.context(format!("{} failed on {place}", context.device())));
            }
        }
    }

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

    /// Has `work` make calls whose work is not run, and returns their first failure. No other failure may
    /// be waiting.
    pub fn dry<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let had_changed_scopes = self.has_changed_scopes.load(Ordering::Relaxed);
        self.is_dry.store(true, Ordering::Relaxed);
        let outcome = work();
        self.is_dry.store(false, Ordering::Relaxed);
        self.has_changed_scopes.store(had_changed_scopes, Ordering::Relaxed);
        self.take_error().map(|()| outcome)
    }

    /// # Safety
    ///
    /// An accelerator is rehearsing, the call needs neither the feed nor a fetch slot, and no other is being made.
    pub unsafe fn rehearse(&self, call: usize) {
        // SAFETY: a call that enqueues nothing need not follow the work of any other.
        unsafe { self.make(call) }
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
            return unsafe {
                kernel.call(&mut Args::new(&self.operands[site.inputs()], &self.operands[site.outputs()]))
            };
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
        let is_traced =
            tracing::level_enabled!(tracing::Level::TRACE) && !self.is_dry.load(Ordering::Relaxed);
        let _span = is_traced.then(|| site.span(&self.graph).entered());
        // SAFETY: `resolve` checked bounds and alignment; by fact 2 no other call conflicts, and the
        // checker found no write of this call that overlaps another of its operands.
        let mut args = unsafe { Args::new(inputs, outputs) };
        // SAFETY: only this call uses its action.
        match unsafe { &mut *action.get() } {
            // SAFETY: by fact 3 these are the kernel's own operands.
            Action::Kernel(kernel) => unsafe { kernel.call(&mut args) },
            Action::RowWiseKernel(kernel, sequences) => {
                // SAFETY: as just above.
                sequences.align(&mut args).and_then(|()| unsafe { kernel.call(&mut args) })
            }
            Action::Join => Ok(()),
            // SAFETY: the caller's promise is `transfer`'s.
            action => unsafe { self.transfer(action, site, &mut args) },
        }
    }

    /// # Safety
    ///
    /// As for `make`; `args` are the call's.
    #[inline(never)]
    unsafe fn transfer(&self, action: &Action, site: &Call, args: &mut Args<'_>) -> Result<()> {
        let operands = &self.operands[site.inputs().start..site.outputs().end];
        let (own, host) = (&**self.contexts[site.place().0].memory(), HostMemory::default());
        let (bytes, memory): (_, &dyn Memory) =
            match *operands.first().context("a transfer has an operand")? {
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
                // SAFETY: both are this call's operands, of one type and size. What is not in host memory
                // is in the place's own.
                unsafe {
                    match [0, 1].map(|index| operands[index].is_in_host_memory()) {
                        [true, false] => {
                            let from = args.input_bytes(0);
                            own.upload(to, bytes, &mut |to| to.copy_from_slice(from))
                        }
                        [false, true] => own.download(from, args.output_bytes(0)),
                        _ => memory.copy(from, to, bytes),
                    }
                }
            }
            (Action::Feed(share), _) => {
                // SAFETY: `begin_run` was lent the feed until every call is over.
                let source = share.source(unsafe { &*self.feed.load(Ordering::Relaxed) })?;
                let Some(bytes) = bytes else { return source.write_sequences(args.growable_output(0)) };
                // SAFETY: the range is this call's output.
                unsafe { memory.upload(args.output_address(0).0, bytes, &mut |to| source.write(to)) }
            }
            (Action::Fetch { slot }, _) => {
                // SAFETY: `begin_run` was lent a slot for each fetch, and each has its own index.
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
