//! Parking idle workers without losing a wake-up.
//!
//! A sleeper announces itself, then looks for a reason to stay awake. A waker publishes its reason
//! (a queued task, the end of the run, shutdown), then looks for a sleeper. Each has a sequentially
//! consistent fence between its two steps, so at least one sees the other.
//!
//! The file takes its primitives from `super::sync`, so that loom can model this very code.

use super::sync::{AtomicBool, AtomicUsize, Condvar, Mutex, Ordering, fence};

#[derive(Default)]
struct Bed {
    occupied: AtomicBool,
    lock: Mutex<()>,
    bell: Condvar,
}

pub(crate) struct Sleep {
    beds: Box<[Bed]>,
    sleepers: AtomicUsize,
    shutting_down: AtomicBool,
}

impl Sleep {
    pub fn new(workers: usize) -> Self {
        let beds = (0..workers).map(|_| Bed::default()).collect();
        Self { beds, sleepers: AtomicUsize::new(0), shutting_down: AtomicBool::new(false) }
    }

    /// Parks `worker` until it is woken, unless it `has_reason` to stay awake.
    pub fn park(&self, worker: usize, has_reason: impl FnOnce() -> bool) {
        let bed = &self.beds[worker];
        bed.occupied.store(true, Ordering::Relaxed);
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if self.is_shutting_down() || has_reason() {
            // A swap, to see the reason of any waker that has just counted on this worker.
            bed.occupied.swap(false, Ordering::Acquire);
        } else {
            let mut guard = bed.lock.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
            while bed.occupied.load(Ordering::Acquire) {
                guard = bed.bell.wait(guard).unwrap_or_else(|poisoned| poisoned.into_inner());
            }
        }
        self.sleepers.fetch_sub(1, Ordering::Relaxed);
    }

    /// After queuing a task: wakes the worker that it is meant for, or else any that could steal it.
    pub fn wake_one(&self, preferred: usize) {
        fence(Ordering::SeqCst);
        if self.sleepers.load(Ordering::Relaxed) > 0 && !self.ring(preferred) {
            (0..self.beds.len()).any(|worker| self.ring(worker));
        }
    }

    /// After publishing a reason that only `worker` cares about.
    pub fn wake(&self, worker: usize) {
        fence(Ordering::SeqCst);
        self.ring(worker);
    }

    /// Wakes everyone, and keeps them from parking again.
    pub fn shut_down(&self) {
        self.shutting_down.store(true, Ordering::Relaxed);
        (0..self.beds.len()).for_each(|worker| self.wake(worker));
    }

    pub fn is_shutting_down(&self) -> bool {
        self.shutting_down.load(Ordering::Relaxed)
    }

    fn ring(&self, worker: usize) -> bool {
        let bed = &self.beds[worker];
        let was_asleep = bed.occupied.load(Ordering::Relaxed) && bed.occupied.swap(false, Ordering::Release);
        if was_asleep {
            // Once the lock is ours, the sleeper has either not yet checked or is already waiting.
            drop(bed.lock.lock());
            bed.bell.notify_one();
        }
        was_asleep
    }
}
