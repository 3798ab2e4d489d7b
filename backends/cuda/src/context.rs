//! The context of a CUDA place. Its kernels only enqueue work, so it runs a launch at once, and its events
//! are CUDA's own.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use oarlock_backend::internal::AcceleratorHandle;
use oarlock_backend::{DeviceContext, Event, Memory, Stream};
use oarlock_ir::Device;

use crate::KIND;
use crate::driver::{Handle, Resource};
use crate::generated::Generated;
use crate::gpus::{Gpus, Owned};
use crate::queue::Queue;
use crate::workspace::Pool;

pub(crate) struct CudaContext {
    pub queue: Queue,
    pub generated: Arc<Mutex<Generated>>,
    pub workspaces: Arc<Mutex<Pool>>,
    device: Device,
    memory: Arc<dyn Memory>,
    accelerator: AcceleratorHandle,
}

impl CudaContext {
    pub fn new(
        gpus: &Arc<Gpus>,
        place: usize,
        memory: Arc<dyn Memory>,
        accelerator: AcceleratorHandle,
    ) -> Self {
        Self {
            queue: Queue::compute(gpus, place),
            generated: Arc::default(),
            workspaces: Arc::default(),
            device: Device::new(KIND, gpus.places[place].gpu),
            memory,
            accelerator,
        }
    }

    pub fn of(context: &Arc<dyn DeviceContext>) -> Result<&Self> {
        let found = (&**context as &dyn Any).downcast_ref();
        found.with_context(|| format!("{} is not a place of the CUDA backend", context.device()))
    }
}

fn stream_of(gpus: &Gpus, place: usize, stream: Stream) -> Handle {
    match stream {
        Stream::Communication => gpus.places[place].communication.stream,
        _ => gpus.places[place].compute.stream,
    }
}

// SAFETY: a launch enqueues its work at once, on a CUDA stream, and waits are CUDA's. An event of an
// earlier stretch needs no wait, since the engine has waited for all of that stretch.
unsafe impl DeviceContext for CudaContext {
    fn device(&self) -> &Device {
        &self.device
    }

    fn memory(&self) -> &Arc<dyn Memory> {
        &self.memory
    }

    fn is_asynchronous(&self) -> bool {
        true
    }

    fn accelerator(&self) -> Option<AcceleratorHandle> {
        Some(self.accelerator.clone())
    }

    fn create_event(&self) -> Result<Box<dyn Event>> {
        let Queue { gpus, place, .. } = &self.queue;
        let event = gpus.own(Resource::Event, gpus.driver.create_event(self.queue.gpu())?);
        Ok(Box::new(CudaEvent { event, place: *place, stretch: AtomicU64::new(u64::MAX) }))
    }

    fn wait(&self, stream: Stream, event: &dyn Event) -> Result<()> {
        let Some(own) = (event as &dyn Any).downcast_ref::<CudaEvent>() else { return event.synchronize() };
        let Queue { gpus, place, .. } = &self.queue;
        // CUDA refuses a wait that crosses the edge of a capture.
        if own.stretch.load(Ordering::Relaxed) != gpus.stretch.load(Ordering::Relaxed) {
            return Ok(());
        }
        gpus.hold(stream_of(gpus, *place, stream), own.event.handle)
    }

    fn synchronize(&self) -> Result<()> {
        let Queue { gpus, place, lane } = &self.queue;
        gpus.drain(*lane).and_then(|()| gpus.drain(gpus.places[*place].communication))?;
        gpus.release_retired()
    }
}

struct CudaEvent {
    event: Owned,
    place: usize,
    /// The stretch in which it was last recorded.
    stretch: AtomicU64,
}

impl Event for CudaEvent {
    fn record(&self, stream: Stream) -> Result<()> {
        let gpus = &self.event.gpus;
        self.stretch.store(gpus.stretch.load(Ordering::Relaxed), Ordering::Relaxed);
        gpus.record(stream_of(gpus, self.place, stream), self.event.handle)
    }

    fn synchronize(&self) -> Result<()> {
        self.event.gpus.wait_for(self.event.handle)
    }
}
