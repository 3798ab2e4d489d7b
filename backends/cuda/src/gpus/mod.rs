//! What the places of one runtime share: their streams and NCCL's communicators.
//!
//! Every wait of the host is made here, and so is every release. A resource whose owner is gone is
//! only *retired*, since enqueued work may still use it. It is released once all streams have been idle.

mod nccl;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock};
use std::thread::ThreadId;
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::driver::{BLAS_WORKSPACE_BYTES, Blas, Command, Driver, Handle, Resource};
use crate::faults::{CLAIM_BYTES, Faults};
use crate::rehearsal::Rehearsals;
use crate::settings::Cuda;
use crate::shelf::{Shelf, has_room_beside_copies};

/// A wait spins for this long, and then naps.
const SPIN: Duration = Duration::from_millis(5);
const NAP: Duration = Duration::from_micros(100);
/// How long aborted work may take to drain, and NCCL to destroy its communicators.
const GRACE: Duration = Duration::from_secs(10);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A stream, with an event by which others can follow it.
#[derive(Clone, Copy)]
pub(crate) struct Lane {
    pub stream: Handle,
    mark: Handle,
}

pub(crate) struct Streams {
    pub gpu: usize,
    pub compute: Lane,
    pub communication: Lane,
    /// Feeds, and the zeroing of new memory.
    pub transfer: Lane,
    blas: Mutex<Option<Blas>>,
}

pub(crate) struct Gpus {
    pub driver: Arc<dyn Driver>,
    pub settings: Cuda,
    pub places: Vec<Streams>,
    pub faults: Faults,
    /// One for each place if they use NCCL among themselves, and then any that reach other ranks.
    pub communicators: Vec<Handle>,
    /// In a job: for each stream that has carried data through NCCL, an event after its last group.
    pub data_ends: Option<Mutex<HashMap<Handle, Handle>>>,
    /// Counts the stretches that were enqueued or recorded.
    pub stretch: AtomicU64,
    /// Counts the uploads of more than one word. The learning rate's is not among them.
    pub large_uploads: AtomicU64,
    pub rehearsals: Rehearsals,
    pub shelf: Mutex<Shelf>,
    /// The thread that is recording a stretch. Copies hold the lock for reading.
    recorder: RwLock<Option<ThreadId>>,
    /// Why NCCL was aborted.
    aborted: OnceLock<String>,
    /// The number of threads that are in a call to NCCL. Its lock is held while `aborted` is set.
    nccl_callers: Mutex<usize>,
    /// The communicators whose group NCCL has yet to put on its streams. After a failure they stay here.
    launching: Mutex<Vec<Handle>>,
    /// Released on drop, last first.
    lasting: Mutex<Vec<(Resource, Handle)>>,
    /// Released when the streams are next idle.
    retired: Mutex<Vec<(Resource, Handle)>>,
}

impl Gpus {
    pub fn open(driver: Arc<dyn Driver>, settings: Cuda) -> Result<Self> {
        settings.validate(driver.gpu_count())?;
        let mut gpus = Self {
            driver,
            settings,
            places: Vec::new(),
            faults: Faults::default(),
            communicators: Vec::new(),
            data_ends: None,
            stretch: AtomicU64::new(0),
            large_uploads: AtomicU64::new(0),
            rehearsals: Rehearsals::default(),
            shelf: Mutex::default(),
            recorder: RwLock::default(),
            aborted: OnceLock::new(),
            nccl_callers: Mutex::default(),
            launching: Mutex::default(),
            lasting: Mutex::default(),
            retired: Mutex::default(),
        };
        for gpu in gpus.settings.ordinals.clone() {
            let streams = gpus.open_place(gpu).with_context(|| format!("cannot open cuda:{gpu}"))?;
            gpus.places.push(streams);
        }
        gpus.faults = gpus.allocate_faults()?;
        // SAFETY: no kernel has been launched yet.
        unsafe { gpus.clear_faults() }?;
        if gpus.settings.uses_nccl() {
            let size = gpus.places.len();
            let joined = gpus.driver.nccl_id().and_then(|id| gpus.join(&id, size, 0..size));
            joined.context("cannot connect the GPUs")?;
        }
        Ok(gpus)
    }

    fn open_place(&self, gpu: usize) -> Result<Streams> {
        self.driver.open(gpu)?;
        let lane = |is_urgent| {
            let stream = self.keep(Resource::Stream, self.driver.create_stream(gpu, is_urgent)?);
            anyhow::Ok(Lane { stream, mark: self.keep(Resource::Event, self.driver.create_event(gpu)?) })
        };
        Ok(Streams {
            gpu,
            compute: lane(false)?,
            communication: lane(true)?,
            transfer: lane(false)?,
            blas: Mutex::default(),
        })
    }

    fn allocate_faults(&self) -> Result<Faults> {
        let pinned = self.allocate_pinned(self.places[0].gpu, Faults::pinned_bytes(self.places.len()))?;
        let pinned = self.keep(Resource::Pinned, pinned).raw;
        let claim =
            |place: &Streams| Ok(self.keep(Resource::Memory, self.allocate(place.gpu, CLAIM_BYTES)?).raw);
        Ok(Faults::new(pinned, self.places.iter().map(claim).collect::<Result<_>>()?))
    }

    /// # Safety
    ///
    /// No kernel is running.
    pub unsafe fn clear_faults(&self) -> Result<()> {
        // SAFETY: the caller's promise; the pinned block and the claims last as long as `self`.
        unsafe {
            self.faults.clear_records();
            for (place, streams) in self.places.iter().enumerate() {
                let zero = Command::Zero { to: self.faults.claim(place), bytes: CLAIM_BYTES };
                self.driver.enqueue(streams.compute.stream, zero)?;
            }
        }
        self.drain_all()
    }

    /// Keeps a resource for as long as the places last.
    pub fn keep(&self, kind: Resource, handle: Handle) -> Handle {
        lock(&self.lasting).push((kind, handle));
        handle
    }

    pub fn own(self: &Arc<Self>, kind: Resource, handle: Handle) -> Owned {
        Owned { gpus: Arc::clone(self), kind, handle }
    }

    pub fn retire(&self, kind: Resource, handle: Handle) {
        // The rehearsal's earlier calls may have used it.
        self.rehearsals.spoil();
        lock(&self.retired).push((kind, handle));
    }

    /// Retires the copies of resident data that the host has dropped.
    pub fn retire_orphans(&self) {
        lock(&self.shelf).take_orphans().for_each(|copy| self.retire(Resource::Memory, copy));
    }

    /// Releases all that the GPU can do without.
    fn make_room(&self, gpu: usize) -> Result<()> {
        lock(&self.shelf).take_copies(gpu).for_each(|copy| self.retire(Resource::Memory, copy));
        self.release_retired()
    }

    /// Waits for all streams and releases what was retired, if anything was.
    pub fn release_retired(&self) -> Result<()> {
        if !lock(&self.launching).is_empty() {
            // Nothing waits for an abort, so NCCL's thread could still launch a group on idle streams.
            self.check_usable()?;
        }
        let retired = std::mem::take(&mut *lock(&self.retired));
        if !retired.is_empty() {
            self.drain_all()?;
        }
        // SAFETY: their owners are gone, and the work that was enqueued before that is done.
        retired.into_iter().for_each(|(kind, handle)| unsafe { self.driver.release(kind, handle) });
        Ok(())
    }

    /// Device memory with undefined contents.
    pub fn allocate(&self, gpu: usize, bytes: usize) -> Result<Handle> {
        if lock(&self.shelf).has_copies(gpu) && !has_room_beside_copies(self.driver.room(gpu)?, bytes) {
            self.make_room(gpu)?;
        }
        let retry = |_| self.make_room(gpu).and_then(|()| self.driver.allocate(gpu, bytes));
        self.driver
            .allocate(gpu, bytes)
            .or_else(retry)
            .with_context(|| format!("cannot allocate {bytes} bytes on cuda:{gpu}"))
    }

    pub fn allocate_pinned(&self, gpu: usize, bytes: usize) -> Result<Handle> {
        self.driver
            .allocate_pinned(gpu, bytes)
            .with_context(|| format!("cannot pin {bytes} bytes of host memory"))
    }

    /// The cuBLAS handle of a place's compute stream, made when first needed.
    pub fn blas(&self, place: usize) -> Result<Blas> {
        let Streams { gpu, compute, blas, .. } = &self.places[place];
        let mut blas = lock(blas);
        if let Some(made) = *blas {
            return Ok(made);
        }
        let workspace = self.allocate(*gpu, BLAS_WORKSPACE_BYTES)?;
        let made = self.driver.create_blas(compute.stream, workspace.raw, self.settings.tf32);
        let handle = made.inspect_err(|_| self.retire(Resource::Memory, workspace))?;
        self.keep(Resource::Memory, workspace);
        let handle = self.keep(Resource::Blas, handle);
        Ok(*blas.insert(Blas { handle, workspace: workspace.raw, tf32: self.settings.tf32 }))
    }

    /// Runs `capture` while other threads' copies are refused. A graph would repeat them at each replay,
    /// even after their memory was freed.
    pub fn record_alone<T>(&self, capture: impl FnOnce() -> T) -> T {
        let set = |thread| *self.recorder.write().unwrap_or_else(PoisonError::into_inner) = thread;
        set(Some(thread::current().id()));
        let captured = capture();
        set(None);
        captured
    }

    /// Has `copy` enqueue its work, unless another thread is recording.
    pub fn unless_recording(&self, copy: impl FnOnce() -> Result<()>) -> Result<()> {
        let recorder = self.recorder.read().unwrap_or_else(PoisonError::into_inner);
        ensure!(
            recorder.is_none_or(|thread| thread == thread::current().id()),
            "the place's memory cannot be copied while its runtime records a CUDA graph"
        );
        copy()
    }

    /// Adds work to one of a place's streams, or to the script of a rehearsal.
    ///
    /// # Safety
    ///
    /// As for `Driver::enqueue`.
    pub unsafe fn enqueue(&self, place: usize, stream: Handle, command: Command<'_>) -> Result<()> {
        if stream != self.places[place].transfer.stream && self.rehearsals.withholds((stream, command)) {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.driver.enqueue(stream, command) }
    }

    pub fn record(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: it touches no memory.
        unsafe { self.driver.enqueue(stream, Command::Record(event)) }
    }

    pub fn hold(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: it touches no memory.
        unsafe { self.driver.enqueue(stream, Command::Wait(event)) }
    }

    /// Makes each follower's later work wait for the leader's work so far. Returns the event that
    /// marks that point.
    pub fn follow(&self, leader: Lane, followers: impl IntoIterator<Item = Lane>) -> Result<Handle> {
        self.record(leader.stream, leader.mark)?;
        followers.into_iter().try_for_each(|follower| self.hold(follower.stream, leader.mark))?;
        Ok(leader.mark)
    }

    pub fn wait_for(&self, event: Handle) -> Result<()> {
        self.poll(|| self.driver.is_reached(event))
    }

    pub fn drain(&self, lane: Lane) -> Result<()> {
        self.poll(|| self.driver.is_idle(lane.stream))
    }

    pub fn drain_all(&self) -> Result<()> {
        let mut lanes =
            self.places.iter().flat_map(|place| [place.compute, place.communication, place.transfer]);
        lanes.try_for_each(|lane| self.drain(lane))
    }

    pub fn check_usable(&self) -> Result<()> {
        self.aborted
            .get()
            .map_or(Ok(()), |reason| bail!("these GPUs' communicator was aborted earlier: {reason}"))
    }

    /// Polls, because a blocking wait could not notice that NCCL is stuck.
    fn poll(&self, is_done: impl Fn() -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !is_done()? {
            let waited = start.elapsed();
            if waited < SPIN {
                hint::spin_loop();
                continue;
            }
            if self.aborted.get().is_none() {
                self.check_nccl(waited).map_err(|error| self.abort(error))?;
            } else if waited > GRACE {
                return self.check_usable();
            }
            thread::sleep(NAP);
        }
        Ok(())
    }
}

impl Drop for Gpus {
    fn drop(&mut self) {
        // What stuck or failed work may still use is leaked.
        if self
            .drain_all()
            .and_then(|()| self.places.iter().try_for_each(|place| self.make_room(place.gpu)))
            .is_err()
        {
            return;
        }
        if self.aborted.get().is_none() && !self.destroy_communicators() {
            return;
        }
        // SAFETY: the streams are idle, and nothing is left to use these.
        lock(&self.lasting)
            .drain(..)
            .rev()
            .for_each(|(kind, handle)| unsafe { self.driver.release(kind, handle) });
    }
}

/// A resource that is released once it has been dropped and the streams have been idle.
pub(crate) struct Owned {
    pub gpus: Arc<Gpus>,
    kind: Resource,
    pub handle: Handle,
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.gpus.retire(self.kind, self.handle);
    }
}
