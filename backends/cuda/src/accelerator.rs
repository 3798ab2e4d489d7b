//! The engine enqueues a run in *stretches*, each of which may use every stream of every place. This
//! module brings a stretch to one end, on the *origin*, which is the first place's compute stream. So the
//! host has one event to wait for, and CUDA can capture the stretch as one graph.
//!
//! Feeds and fetches pass through buffers at fixed addresses, so that a graph can hold their copies.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use oarlock_backend::Memory;
use oarlock_backend::internal::{Accelerator, Fault, FeedBuffer, FetchBuffer, Recording};
use oarlock_ir::Place;

use crate::driver::{Address, Command, Handle, Resource};
use crate::gpus::{Gpus, Lane, Owned, lock};
use crate::memory::Pinned;
use crate::queue::Queue;

/// Above this size a copy engine writes to the host, and not a kernel.
const MAX_KERNEL_FETCH_BYTES: usize = 4096;

pub(crate) struct CudaAccelerator {
    origin: Origin,
    memories: Vec<Arc<dyn Memory>>,
    is_claimed: AtomicBool,
}

#[derive(Clone)]
struct Origin {
    queue: Queue,
    /// The event at the end of the stretch that is running.
    end: Arc<Mutex<Option<Handle>>>,
}

impl Origin {
    fn other_lanes(&self) -> impl Iterator<Item = Lane> {
        self.queue.gpus.places.iter().flat_map(|place| [place.compute, place.communication]).skip(1)
    }

    fn begin(&self) -> Result<()> {
        self.queue.gpus.stretch.fetch_add(1, Ordering::Relaxed);
        self.queue.gpus.check_usable()
    }

    fn fork(&self) -> Result<()> {
        self.queue.gpus.follow(self.queue.lane, self.other_lanes()).map(drop)
    }

    fn join(&self) -> Result<()> {
        self.other_lanes().try_for_each(|lane| self.queue.gpus.follow(lane, [self.queue.lane]).map(drop))
    }

    /// Marks the stretch's end for the host, and for the copies of the other places.
    fn publish(&self) -> Result<()> {
        let Queue { gpus, lane, .. } = &self.queue;
        *lock(&self.end) = Some(gpus.follow(*lane, gpus.places[1..].iter().map(|place| place.compute))?);
        Ok(())
    }
}

impl CudaAccelerator {
    pub fn new(gpus: &Arc<Gpus>, memories: Vec<Arc<dyn Memory>>) -> Self {
        Self {
            origin: Origin { queue: Queue::compute(gpus, 0), end: Arc::default() },
            memories,
            is_claimed: AtomicBool::new(false),
        }
    }

    fn gpus(&self) -> &Arc<Gpus> {
        &self.origin.queue.gpus
    }
}

// SAFETY: `join` brings all of a stretch's work to the origin, and `publish` puts every compute
// stream and the event that `wait` polls behind it. Without that event, `wait` drains every stream.
unsafe impl Accelerator for CudaAccelerator {
    fn claim(&self, memories: &[&Arc<dyn Memory>]) -> Result<()> {
        for (place, memory) in memories.iter().enumerate() {
            ensure!(
                self.memories.get(place).is_some_and(|own| Arc::ptr_eq(own, memory)),
                "place {place} was not opened as place {place}: CUDA places keep their order, and none repeats"
            );
        }
        let was_claimed = self.is_claimed.swap(true, Ordering::Relaxed);
        ensure!(!was_claimed, "these devices already serve another runtime: open them again");
        Ok(())
    }

    fn enqueue(&self, calls: &mut dyn FnMut()) -> Result<()> {
        self.origin.begin()?;
        calls();
        self.origin.join().and_then(|()| self.origin.publish())
    }

    fn records(&self) -> bool {
        self.gpus().settings.uses_graphs()
    }

    fn record(&self, calls: &mut dyn FnMut()) -> Result<Box<dyn Recording>> {
        let (gpus, stream) = (self.gpus(), self.origin.queue.lane.stream);
        let graph = gpus.record_alone(|| {
            self.origin.begin().and_then(|()| gpus.driver.begin_capture(stream))?;
            let captured = self.origin.fork().map(|()| calls()).and_then(|()| self.origin.join());
            let graph = gpus.driver.end_capture(stream).map(|graph| gpus.own(Resource::Graph, graph));
            captured.and(graph).context("CUDA cannot capture the graph")
        })?;
        Ok(Box::new(Graph { graph, origin: self.origin.clone() }))
    }

    fn begin_call(&self, call: usize) {
        self.gpus().faults.call.store(call, Ordering::Relaxed);
    }

    fn wait(&self) -> Result<()> {
        let (gpus, end) = (self.gpus(), lock(&self.origin.end).take());
        end.map_or_else(|| gpus.drain_all(), |end| gpus.wait_for(end)).context("the GPUs' work failed")?;
        gpus.check_usable().and_then(|()| gpus.release_retired())
    }

    fn take_fault(&self) -> Option<Fault> {
        // SAFETY: it comes after a wait, so no kernel is running.
        unsafe {
            let Fault { call, error } = self.gpus().faults.first()?;
            Some(Fault { call, error: self.gpus().clear_faults().err().unwrap_or(error) })
        }
    }

    fn feed_buffer(&self, place: Place, bytes: usize) -> Result<Box<dyn FeedBuffer>> {
        let (gpus, queue) = (self.gpus(), Queue::transfer(self.gpus(), place.0));
        let arrival = gpus.own(Resource::Memory, gpus.allocate(queue.gpu(), bytes)?);
        Ok(Box::new(Inbox { pinned: Pinned::new(&queue, bytes)?, queue, arrival, bytes }))
    }

    fn fetch_buffer(&self, place: Place, bytes: usize) -> Result<Arc<dyn FetchBuffer>> {
        let queue = Queue::compute(self.gpus(), place.0);
        Ok(Arc::new(Outbox { pinned: Pinned::new(&queue, bytes)?, queue, bytes }))
    }
}

struct Graph {
    graph: Owned,
    origin: Origin,
}

impl Recording for Graph {
    unsafe fn replay(&self) -> Result<()> {
        self.origin.begin()?;
        self.origin.queue.push(Command::Graph(self.graph.handle)).and_then(|()| self.origin.publish())
    }
}

struct Inbox {
    queue: Queue,
    pinned: Pinned,
    arrival: Owned,
    bytes: usize,
}

impl FeedBuffer for Inbox {
    fn send(&mut self, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        let sent = self.pinned.upload(&self.queue, self.arrival.handle.raw, self.bytes, fill)?;
        // The place's own stream reads the feed, unless a graph does, which starts on the origin.
        let Queue { gpus, place, .. } = &self.queue;
        gpus.hold(gpus.places[0].compute.stream, sent)?;
        if *place == 0 { Ok(()) } else { gpus.hold(gpus.places[*place].compute.stream, sent) }
    }

    fn address(&self) -> *const u8 {
        self.arrival.handle.raw as _
    }
}

struct Outbox {
    queue: Queue,
    pinned: Pinned,
    bytes: usize,
}

impl FetchBuffer for Outbox {
    unsafe fn receive(&self, from: *const u8) -> Result<()> {
        let copy = if self.bytes > MAX_KERNEL_FETCH_BYTES { Queue::copy } else { Queue::copy_nearby };
        copy(&self.queue, from as Address, self.pinned.address(), self.bytes)
    }

    unsafe fn read(&self, to: &mut [u8]) {
        // SAFETY: the block is initialised, and by the caller's promise the GPU is done with it.
        to.copy_from_slice(unsafe {
            std::slice::from_raw_parts(self.pinned.address() as *const u8, self.bytes)
        });
    }
}
