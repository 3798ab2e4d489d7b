//! An asynchronous device: a thread for each stream, random delays, and events between streams.
#![allow(unsafe_code)]

use std::any::Any;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use oarlock_engine::extend::{DeviceContext, Event, HostMemory, Launch, Memory, Stream};
use oarlock_engine::{Device, Runtime, RuntimeBuilder};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// A point in a stream that others can wait for.
#[derive(Default)]
pub struct Milestone(Mutex<bool>, Condvar);

impl Milestone {
    pub fn reach(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_all();
    }

    pub fn wait(&self) {
        drop(self.1.wait_while(self.0.lock().unwrap(), |reached| !*reached));
    }
}

enum Work {
    Launch(Launch),
    Reach(Arc<Milestone>),
    Wait(Arc<Milestone>),
}

/// The two queues of a place. Their threads end when the last sender goes.
#[derive(Clone)]
struct Streams([Sender<Work>; 2]);

impl Streams {
    fn start(seed: u64) -> Self {
        Self([0, 1].map(|stream| {
            let (sender, queue) = mpsc::channel();
            let mut random = ChaCha8Rng::seed_from_u64(2 * seed + stream);
            thread::spawn(move || {
                for work in queue {
                    match work {
                        Work::Launch(launch) => {
                            if random.random_ratio(1, 4) {
                                thread::sleep(Duration::from_micros(random.random_range(0..200)));
                            }
                            launch.run();
                        }
                        Work::Reach(milestone) => milestone.reach(),
                        Work::Wait(milestone) => milestone.wait(),
                    }
                }
            });
            sender
        }))
    }

    fn send(&self, stream: Stream, work: Work) {
        self.0[usize::from(stream == Stream::Communication)].send(work).expect("the stream is running");
    }

    fn mark(&self, stream: Stream) -> Arc<Milestone> {
        let milestone = Arc::<Milestone>::default();
        self.send(stream, Work::Reach(Arc::clone(&milestone)));
        milestone
    }
}

struct QueuedEvent {
    streams: Streams,
    latest: Mutex<Option<Arc<Milestone>>>,
}

impl QueuedEvent {
    fn latest(&self) -> Result<Arc<Milestone>> {
        self.latest.lock().unwrap().clone().context("the event was waited for before it was recorded")
    }
}

impl Event for QueuedEvent {
    fn record(&self, stream: Stream) -> Result<()> {
        *self.latest.lock().unwrap() = Some(self.streams.mark(stream));
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        self.latest().map(|milestone| milestone.wait())
    }
}

/// A way in which the device misbehaves.
pub enum Fault {
    None,
    /// Breaks the trait's promises. A test must itself keep the streams from touching memory at once.
    DropsWaits {
        after_collective: Arc<Milestone>,
    },
    FailsToSynchronize,
}

pub struct QueuedContext {
    fault: Fault,
    device: Device,
    memory: Arc<dyn Memory>,
    streams: Streams,
}

impl QueuedContext {
    pub fn new(ordinal: usize) -> Self {
        let (device, memory) = (Device::new("queued", ordinal), Arc::new(HostMemory::default()));
        Self { fault: Fault::None, device, memory, streams: Streams::start(ordinal as u64) }
    }

    pub fn with_fault(self, fault: Fault) -> Self {
        Self { fault, ..self }
    }
}

// SAFETY: one thread takes each stream's launches and waits in order, a wait blocks that thread until
// the event's latest milestone, and `synchronize` waits for the end of both streams. The one
// exception is `Fault::DropsWaits`, whose user orders the launches.
unsafe impl DeviceContext for QueuedContext {
    fn device(&self) -> &Device {
        &self.device
    }

    fn kernel_kind(&self) -> &str {
        Device::CPU
    }

    fn memory(&self) -> &Arc<dyn Memory> {
        &self.memory
    }

    fn is_asynchronous(&self) -> bool {
        true
    }

    fn launch(&self, stream: Stream, launch: Launch) -> Result<()> {
        self.streams.send(stream, Work::Launch(launch));
        if let (Fault::DropsWaits { after_collective }, Stream::Communication) = (&self.fault, stream) {
            self.streams.send(stream, Work::Reach(Arc::clone(after_collective)));
        }
        Ok(())
    }

    fn create_event(&self) -> Result<Box<dyn Event>> {
        Ok(Box::new(QueuedEvent { streams: self.streams.clone(), latest: Mutex::default() }))
    }

    fn wait(&self, stream: Stream, event: &dyn Event) -> Result<()> {
        let event = (event as &dyn Any).downcast_ref::<QueuedEvent>().context("a foreign event")?;
        if !matches!(self.fault, Fault::DropsWaits { .. }) {
            self.streams.send(stream, Work::Wait(event.latest()?));
        }
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        for milestone in [Stream::Compute, Stream::Communication].map(|stream| self.streams.mark(stream)) {
            milestone.wait();
        }
        ensure!(!matches!(self.fault, Fault::FailsToSynchronize), "the device's trouble");
        Ok(())
    }
}

pub fn queued_places(places: usize) -> RuntimeBuilder {
    (0..places).fold(Runtime::builder(), |builder, place| builder.place(Arc::new(QueuedContext::new(place))))
}
