//! The engine enqueues a run in *stretches*, each of which may use every stream of every place. This
//! module brings a stretch to one end, on the *origin*, which is the first place's compute stream. So the
//! host has one event to wait for, and CUDA can capture the stretch as one graph.
//!
//! Fetches, like feeds, pass through buffers at fixed addresses, so that a graph can hold their copies.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use oarlock_backend::Memory;
use oarlock_backend::internal::{Accelerator, Fault, FeedBuffer, FetchBuffer, Recording, Rehearsal, Way};
use oarlock_ir::Place;

use crate::collectives::Agreement;
use crate::driver::{Address, Command, Handle, Resource};
use crate::gpus::{Gpus, Lane, Owned, lock};
use crate::inbox::Inbox;
use crate::memory::Pinned;
use crate::queue::Queue;

/// Above this size a copy engine writes to the host, and not a kernel.
const MAX_KERNEL_FETCH_BYTES: usize = 4096;

pub(crate) struct CudaAccelerator {
    origin: Origin,
    memories: Vec<Arc<dyn Memory>>,
    is_claimed: AtomicBool,
    /// Set in a job of several ranks.
    ranks: Option<Arc<Mutex<Agreement>>>,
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

    /// Brings the feeds and copies that the other places have been given to the origin.
    fn collect(&self) -> Result<()> {
        let Queue { gpus, lane, .. } = &self.queue;
        gpus.places[1..].iter().try_for_each(|place| gpus.follow(place.compute, [*lane]).map(drop))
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
    pub fn new(
        gpus: &Arc<Gpus>,
        memories: Vec<Arc<dyn Memory>>,
        ranks: Option<Arc<Mutex<Agreement>>>,
    ) -> Self {
        Self {
            origin: Origin { queue: Queue::compute(gpus, 0), end: Arc::default() },
            memories,
            is_claimed: AtomicBool::new(false),
            ranks,
        }
    }

    fn gpus(&self) -> &Arc<Gpus> {
        &self.origin.queue.gpus
    }

    fn ranks(&self) -> Option<MutexGuard<'_, Agreement>> {
        self.ranks.as_deref().map(lock)
    }

    fn capture(&self, calls: &mut dyn FnMut()) -> Result<()> {
        let before = self.ranks().map(|ranks| ranks.calls());
        self.origin.fork().map(|()| calls()).and_then(|()| self.origin.join())?;
        let ranks = self.ranks().filter(|ranks| Some(ranks.calls()) != before);
        ranks.map_or(Ok(()), |ranks| ranks.swap_announcements(&self.origin.queue))
    }
}

// SAFETY: a stretch starts from the origin, after `collect`. `join` brings all of a stretch's work to the origin, and `publish` puts every compute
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

    fn rehearse(&self, rehearsal: &mut Rehearsal, calls: &mut dyn FnMut()) {
        if let Some(mut ranks) = self.ranks() {
            ranks.begin_rehearsal(rehearsal.asks_ranks);
        }
        self.gpus().rehearsals.hold(rehearsal, calls);
    }

    fn announce(&self, way: Way) {
        if let Some(mut ranks) = self.ranks() {
            ranks.announce(way);
        }
    }

    fn agree(&self, way: Way) -> Result<Way> {
        self.ranks().map_or(Ok(way), |mut ranks| ranks.agree(way))
    }

    fn enqueue(&self, calls: &mut dyn FnMut()) -> Result<()> {
        self.origin.begin().and_then(|()| self.origin.collect()).and_then(|()| self.origin.fork())?;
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
            let captured = self.capture(calls);
            let graph = gpus.driver.end_capture(stream).map(|graph| gpus.own(Resource::Graph, graph));
            captured.and(graph).context("CUDA cannot capture the graph")
        })?;
        let number = self.ranks().map_or(0, |ranks| ranks.rounds());
        Ok(Box::new(Graph { graph, number, origin: self.origin.clone() }))
    }

    fn begin_call(&self, call: usize) {
        self.gpus().faults.call.store(call, Ordering::Relaxed);
    }

    fn wait(&self) -> Result<()> {
        let (gpus, end) = (self.gpus(), lock(&self.origin.end).take());
        let was_usable = gpus.check_usable().is_ok();
        let waited = end.map_or_else(|| gpus.drain_all(), |end| gpus.wait_for(end));
        let waited = waited.context("the GPUs' work failed").and_then(|()| gpus.check_usable());
        // A replay greets nobody, so this may be the first that is heard of a rank that has gone.
        let ranks = || self.ranks().filter(|_| was_usable && gpus.check_usable().is_err());
        waited.map_err(|error| match ranks() {
            Some(ranks) => ranks.explain(error),
            None => error,
        })?;
        gpus.retire_orphans();
        gpus.release_retired()
    }

    fn take_fault(&self) -> Option<Fault> {
        // SAFETY: it comes after a wait, so no kernel is running.
        unsafe {
            let Fault { call, error } = self.gpus().faults.first()?;
            Some(Fault { call, error: self.gpus().clear_faults().err().unwrap_or(error) })
        }
    }

    fn feed_buffer(&self, place: Place, bytes: usize) -> Result<Box<dyn FeedBuffer>> {
        Ok(Box::new(Inbox::new(&Queue::transfer(self.gpus(), place.0), bytes)?))
    }

    fn fetch_buffer(&self, place: Place, bytes: usize) -> Result<Arc<dyn FetchBuffer>> {
        let queue = Queue::compute(self.gpus(), place.0);
        Ok(Arc::new(Outbox { pinned: Pinned::new(&queue, bytes)?, queue, bytes }))
    }
}

struct Graph {
    graph: Owned,
    number: u64,
    origin: Origin,
}

impl Recording for Graph {
    fn number(&self) -> u64 {
        self.number
    }

    unsafe fn replay(&self) -> Result<()> {
        self.origin.begin().and_then(|()| self.origin.collect())?;
        self.origin.queue.push(Command::Graph(self.graph.handle)).and_then(|()| self.origin.publish())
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
        // SAFETY: by the caller's promise the GPU is done with the block.
        to.copy_from_slice(unsafe { self.pinned.contents() });
    }
}
