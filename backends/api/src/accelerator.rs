//! On a GPU a kernel only enqueues work. An accelerator lets the engine drive all such places together:
//! it enqueues a run from one thread, records it once it is steady, and waits for it once.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Error, Result};
use oarlock_ir::{Place, Tensor};

use crate::memory::Memory;

/// How a context shows its accelerator. Anyone may hold one, but only one runtime may drive it.
#[derive(Clone)]
pub struct AcceleratorHandle(pub(crate) Arc<dyn Accelerator>);

impl AcceleratorHandle {
    /// Hides an accelerator from safe code.
    pub fn new(accelerator: impl Accelerator) -> Self {
        Self(Arc::new(accelerator))
    }

    /// The accelerator itself.
    ///
    /// # Safety
    ///
    /// The caller is the runtime that has claimed it, and calls its methods and those of its buffers only
    /// when their descriptions allow.
    pub unsafe fn drive(self) -> Arc<dyn Accelerator> {
        self.0
    }
}

/// Bad data that a kernel has found.
#[derive(Debug)]
pub struct Fault {
    /// The number that [`Accelerator::begin_call`] gave the kernel's call.
    pub call: usize,
    /// What is wrong with the data.
    pub error: Error,
}

/// How a run is made. NCCL needs all ranks to choose alike, so they take the earliest way that any offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Way {
    /// With no rehearsal. Each collective asks the other ranks as it is made.
    Unrehearsed,
    /// After another rehearsal, in which each collective asks the other ranks.
    Ask,
    /// Call by call, as rehearsed.
    Enqueue,
    /// From a new recording.
    Record,
    /// From the recording that has this [number](Recording::number).
    Replay(u64),
}

/// What a rehearsal is told, and what it leaves.
#[derive(Debug, Default)]
pub struct Rehearsal {
    /// The set of buffers, 0 or 1, that carries the run's data from the host. No running stretch reads it.
    pub lane: usize,
    /// Whether collectives ask the other ranks for their sizes. Otherwise they assume the last ones.
    pub asks_ranks: bool,
    /// The work that the calls would enqueue. Equal scripts mean the same work on the same memory.
    pub script: Vec<u8>,
    /// Whether a recording of that work could stand in for the calls.
    pub is_repeatable: bool,
}

/// Drives all places of a runtime whose kernels only enqueue work, as those of a GPU do.
///
/// The engine makes such a plan's calls from one thread, in stretches, and waits for each stretch
/// before it begins the next.
///
/// A kernel that finds bad data cannot return an error, so it raises a *fault*. From then until the
/// fault is taken, the kernels of fence ops and the optimizers, on every place, change no state.
///
/// # Safety
///
/// Copies that a place's [`Memory`] makes after a stretch was enqueued or replayed
/// take effect after all of its work, and before any of the next stretch's. `wait` succeeds only once
/// that work is done.
pub unsafe trait Accelerator: Send + Sync + 'static {
    /// Succeeds only once, and only if these are the memories of its own first places, in their order.
    fn claim(&self, memories: &[&Arc<dyn Memory>]) -> Result<()>;

    /// Has `calls` do all but enqueue their work: they size their results, allocate, and send ahead what
    /// their kernels need from the host. None runs any code but the engine's and the backend's. Unless
    /// it asks the ranks, a stretch may be running.
    fn rehearse(&self, rehearsal: &mut Rehearsal, calls: &mut dyn FnMut());

    /// Tells the other ranks, through the stretch that is running, how the run that was just rehearsed
    /// would be made. That may spare `agree` its wait.
    fn announce(&self, way: Way);

    /// Settles with the other ranks how to make a run in which they take part. It is [`Way::Ask`], at best,
    /// unless their latest rehearsals fit each other. No stretch may be running.
    fn agree(&self, way: Way) -> Result<Way>;

    /// Has `calls` enqueue a stretch.
    fn enqueue(&self, calls: &mut dyn FnMut()) -> Result<()>;

    /// Whether stretches may be recorded.
    fn records(&self) -> bool;

    /// Keeps the work that `calls` enqueues, without running it. The same calls have run before,
    /// and none runs any code but the engine's and the backend's.
    fn record(&self, calls: &mut dyn FnMut()) -> Result<Box<dyn Recording>>;

    /// Numbers the call that comes next, for any fault that it raises.
    fn begin_call(&self, call: usize);

    /// Waits for the latest stretch.
    fn wait(&self) -> Result<()>;

    /// After a wait: the fault of the earliest call, if there was one.
    fn take_fault(&self) -> Option<Fault>;

    /// Makes room for a feed of this size.
    fn feed_buffer(&self, place: Place, bytes: usize) -> Result<Box<dyn FeedBuffer>>;

    /// Makes room for a fetch of this size.
    fn fetch_buffer(&self, place: Place, bytes: usize) -> Result<Arc<dyn FetchBuffer>>;
}

/// A stretch that can be enqueued again at little cost.
pub trait Recording: Send + Sync {
    /// Recordings that the ranks made together have the same number.
    fn number(&self) -> u64;

    /// Enqueues the stretch.
    ///
    /// # Safety
    ///
    /// The memory that it used is still live, and nothing else uses it meanwhile.
    unsafe fn replay(&self) -> Result<()>;
}

/// Some rows of a tensor.
#[derive(Clone, Debug)]
pub enum Picked<'a> {
    /// Rows that follow each other.
    Run(Range<usize>),
    /// Any rows, in this order.
    Listed(&'a [usize]),
}

/// Carries a feed to a place while the place is busy with the step before.
pub trait FeedBuffer: Send + Sync {
    /// Has `fill` write the feed's first `bytes` bytes, and starts to send them. Later stretches wait for
    /// their arrival. No stretch that reads this buffer may be running.
    fn send(&mut self, bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<()>;

    /// Like `send`, but takes the rows from a copy of `data` that stays on the device for as long as there is
    /// room. If there is none, it does nothing and returns false.
    fn gather(&mut self, data: &Arc<Tensor>, row_bytes: usize, rows: Picked<'_>) -> Result<bool>;

    /// Where the feed arrives, in the place's memory.
    fn address(&self) -> *const u8;
}

/// Carries a fetch to the host without making the host wait.
pub trait FetchBuffer: Send + Sync {
    /// Enqueues the copy on the place's compute stream.
    ///
    /// # Safety
    ///
    /// `from` holds as many bytes as the buffer, which nothing writes meanwhile.
    unsafe fn receive(&self, from: *const u8) -> Result<()>;

    /// Copies out what was received.
    ///
    /// # Safety
    ///
    /// Every stretch that writes this buffer has been waited for.
    unsafe fn read(&self, to: &mut [u8]);
}
