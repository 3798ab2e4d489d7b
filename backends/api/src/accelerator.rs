//! On a GPU a kernel only enqueues work. An accelerator lets the engine drive all such places together:
//! it enqueues a run from one thread, records it once it is steady, and waits for it once.
#![allow(unsafe_code)]

use std::sync::Arc;

use anyhow::{Error, Result};
use oarlock_ir::Place;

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
/// take effect after all of its work, and `wait` succeeds only once that work is done.
pub unsafe trait Accelerator: Send + Sync + 'static {
    /// Succeeds only once, and only if these are the memories of its own first places, in their order.
    fn claim(&self, memories: &[&Arc<dyn Memory>]) -> Result<()>;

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
    /// Enqueues the stretch.
    ///
    /// # Safety
    ///
    /// The memory that it used is still live, and nothing else uses it meanwhile.
    unsafe fn replay(&self) -> Result<()>;
}

/// Carries a feed to a place while the place is busy with the step before.
pub trait FeedBuffer: Send + Sync {
    /// Has `fill` write the feed, and starts to send it. Later stretches wait for its arrival. No
    /// stretch that reads this buffer may be running.
    fn send(&mut self, fill: &mut dyn FnMut(&mut [u8])) -> Result<()>;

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
