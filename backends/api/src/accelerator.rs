#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use anyhow::{Error, Result};
use oarlock_ir::Place;

use crate::{Communicator, DeviceContext, Kernels};

/// All that a backend brings to a runtime: its places, their communicator and its kernels.
#[derive(Clone)]
#[non_exhaustive]
pub struct Devices {
    /// A context for each place.
    pub contexts: Vec<Arc<dyn DeviceContext>>,
    /// What carries out collectives between these places.
    pub communicator: Arc<dyn Communicator>,
    /// The kernels for the contexts' device kind.
    pub kernels: Kernels,
}

impl Devices {
    /// Puts a backend's parts together.
    pub fn new(
        contexts: Vec<Arc<dyn DeviceContext>>,
        communicator: Arc<dyn Communicator>,
        kernels: Kernels,
    ) -> Self {
        Self { contexts, communicator, kernels }
    }
}

impl fmt::Debug for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.contexts.iter().map(|context| context.device())).finish()
    }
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
/// Copies that a place's [`Memory`](crate::Memory) makes after a stretch was enqueued or replayed
/// take effect after all of its work, and `wait` succeeds only once that work is done.
#[doc(hidden)]
pub unsafe trait Accelerator: Send + Sync + 'static {
    /// True only the first time: the places serve one runtime.
    fn claim(&self) -> bool;

    /// Has `calls` enqueue a stretch.
    fn enqueue(&self, calls: &mut dyn FnMut()) -> Result<()>;

    /// Whether stretches may be recorded.
    fn records(&self) -> bool;

    /// Keeps the work that `calls` enqueues, without running it. The same calls have run before.
    fn record(&self, calls: &mut dyn FnMut()) -> Result<Box<dyn Recording>>;

    /// Numbers the call that comes next, for any fault that it raises.
    fn begin_call(&self, call: usize);

    /// Waits for the latest stretch.
    fn wait(&self) -> Result<()>;

    /// After a wait: the first fault and its call, if there was one.
    fn take_fault(&self) -> Option<(usize, Error)>;

    /// Makes room for a feed of this size.
    fn feed_buffer(&self, place: Place, bytes: usize) -> Result<Box<dyn FeedBuffer>>;

    /// Makes room for a fetch of this size.
    fn fetch_buffer(&self, place: Place, bytes: usize) -> Result<Arc<dyn FetchBuffer>>;
}

/// A stretch that can be enqueued again at little cost.
#[doc(hidden)]
pub trait Recording: Send + Sync {
    /// Enqueues the stretch.
    ///
    /// # Safety
    ///
    /// The memory that it used is still live, and nothing else uses it meanwhile.
    unsafe fn replay(&self) -> Result<()>;
}

/// Carries a feed to a place while the place is busy with the step before.
#[doc(hidden)]
pub trait FeedBuffer: Send + Sync {
    /// Has `fill` write the feed, and starts to send it. Later stretches wait for its arrival. No
    /// stretch that reads this buffer may be running.
    fn send(&mut self, fill: &mut dyn FnMut(&mut [u8])) -> Result<()>;

    /// Where the feed arrives, in the place's memory.
    fn address(&self) -> *const u8;
}

/// Carries a fetch to the host without making the host wait.
#[doc(hidden)]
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
