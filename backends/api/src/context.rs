//! A device context runs one place. A synchronous one only names the place's memory. An asynchronous one
//! also has streams, in which it runs the engine's calls later, and events that order those streams.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, bail};
use oarlock_ir::Device;

use crate::accelerator::AcceleratorHandle;
use crate::memory::Memory;

/// One of a place's queues. Work on a stream runs in order; events order work between streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stream {
    /// Kernels, feeds, fetches and copies.
    Compute,
    /// Collectives.
    Communication,
}

/// A marker in one of a context's streams.
pub trait Event: Any + Send + Sync {
    /// Moves the marker to the end of the stream's work so far.
    fn record(&self, stream: Stream) -> Result<()>;

    /// Blocks the calling thread until the work before the marker is done.
    fn synchronize(&self) -> Result<()>;
}

/// The numbered calls that a [`Launch`] makes one of.
pub trait LaunchTarget: Send + Sync {
    /// Makes a call.
    ///
    /// # Safety
    ///
    /// The call is due in the current run, and is made only once in it.
    unsafe fn run_call(&self, call: usize);
}

/// One call of a kernel, for a context to run in its stream's order. It reports its own failure.
pub struct Launch {
    target: Arc<dyn LaunchTarget>,
    call: usize,
}

impl Launch {
    /// # Safety
    ///
    /// `target.run_call(call)` must be sound once the stream's earlier work and waits are done.
    #[doc(hidden)]
    pub unsafe fn new(target: Arc<dyn LaunchTarget>, call: usize) -> Self {
        Self { target, call }
    }

    /// Calls the kernel.
    pub fn run(self) {
        // SAFETY: only a `DeviceContext` is handed a launch, and promises to run it when it is due.
        unsafe { self.target.run_call(self.call) }
    }
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Launch({})", self.call)
    }
}

/// What runs one place: its memory and its streams. Each place has a context of its own, even
/// where several share a device.
///
/// The provided methods describe a synchronous device, whose work is done when a kernel returns.
///
/// # Safety
///
/// The engine hands kernels unshared access to memory on the strength of these promises:
///
/// - a launch takes effect after the earlier launches and waits of its stream;
/// - a wait holds its stream until the work before the event's latest `record` is done;
/// - `synchronize` returns, with or without an error, only when no launch is left to run.
pub unsafe trait DeviceContext: Any + Send + Sync {
    /// The hardware behind the place.
    fn device(&self) -> &Device;

    /// The device kind whose kernels run here. A device with host memory may borrow the CPU's.
    fn kernel_kind(&self) -> &str {
        self.device().kind()
    }

    /// Where the place's values live.
    fn memory(&self) -> &Arc<dyn Memory>;

    /// Whether work may still be running after `launch` returns. If not, the engine calls kernels
    /// directly and uses no events of this context.
    fn is_asynchronous(&self) -> bool {
        false
    }

    /// What drives this place together with all others of its runtime, if its kernels only enqueue
    /// work.
    #[doc(hidden)]
    fn accelerator(&self) -> Option<AcceleratorHandle> {
        None
    }

    /// Enqueues a call. Where the kernels themselves only enqueue work, run it at once.
    fn launch(&self, stream: Stream, launch: Launch) -> Result<()> {
        let _ = stream;
        launch.run();
        Ok(())
    }

    /// Makes an event for this context's streams.
    fn create_event(&self) -> Result<Box<dyn Event>> {
        bail!("{} has no events", self.device())
    }

    /// Makes the stream's later work wait for an event, which may be another context's.
    fn wait(&self, stream: Stream, event: &dyn Event) -> Result<()> {
        let _ = stream;
        event.synchronize()
    }

    /// Waits for all streams, and reports any failure of their work.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
