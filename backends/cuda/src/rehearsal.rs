//! During a rehearsal, work for the compute and communication streams is written down and not enqueued.
//! Allocations, and whatever uses a transfer stream, go ahead.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use oarlock_backend::internal::Rehearsal;

/// Keeps every byte that it is given, so that scripts are compared exactly.
struct Script(Vec<u8>);

impl Hasher for Script {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

struct Current {
    thread: ThreadId,
    script: Script,
    is_repeatable: bool,
}

#[derive(Default)]
pub(crate) struct Rehearsals {
    current: Mutex<Option<Current>>,
    lane: AtomicUsize,
}

impl Rehearsals {
    pub fn hold(&self, rehearsal: &mut Rehearsal, calls: &mut dyn FnMut()) {
        self.lane.store(rehearsal.lane, Ordering::Relaxed);
        rehearsal.script.clear();
        let script = Script(std::mem::take(&mut rehearsal.script));
        *self.lock() = Some(Current { thread: thread::current().id(), script, is_repeatable: true });
        calls();
        if let Some(Current { script, is_repeatable, .. }) = self.lock().take() {
            (rehearsal.script, rehearsal.is_repeatable) = (script.0, is_repeatable);
        }
    }

    /// The lane of the latest rehearsal, which is also that of the run that follows it.
    pub fn lane(&self) -> usize {
        self.lane.load(Ordering::Relaxed)
    }

    /// Whether this thread is rehearsing.
    pub fn is_on(&self) -> bool {
        self.withholds(())
    }

    /// If this thread is rehearsing, writes the work down, and the caller must leave it undone.
    pub fn withholds(&self, work: impl Hash) -> bool {
        let mut current = self.lock();
        let own = current.as_mut().filter(|current| current.thread == thread::current().id());
        own.map(|current| work.hash(&mut current.script)).is_some()
    }

    /// Notes that no recording could stand in for the calls of this rehearsal, if there is one.
    pub fn spoil(&self) {
        self.lock().iter_mut().for_each(|current| current.is_repeatable = false);
    }

    fn lock(&self) -> MutexGuard<'_, Option<Current>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
