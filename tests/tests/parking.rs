//! loom models of the executor's own parking code. A lost wake-up shows as a deadlock.
//!
//! loom cannot see inside the real queues, so a relaxed counter, which promises less, stands in.

#[rustfmt::skip]
#[path = "../../engine/src/executor/sleep.rs"]
mod sleep;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
    pub use loom::sync::{Condvar, Mutex};
}

use std::sync::Arc;

use loom::thread::{self, JoinHandle};
use sleep::Sleep;
use sync::AtomicUsize;
use sync::Ordering::Relaxed;

struct Pool {
    sleep: Sleep,
    queued: AtomicUsize,
    done: AtomicUsize,
}

impl Pool {
    fn queue(&self, preferred: usize) {
        self.queued.fetch_add(1, Relaxed);
        self.sleep.wake_one(preferred);
    }

    fn take(&self) -> bool {
        self.queued.fetch_update(Relaxed, Relaxed, |queued| queued.checked_sub(1)).is_ok()
    }

    fn wait_for_task(&self, worker: usize) {
        while !self.take() {
            self.sleep.park(worker, || self.queued.load(Relaxed) > 0);
        }
    }

    fn finish_task(&self) {
        self.done.fetch_add(1, Relaxed);
        self.sleep.wake(0);
    }

    fn wait_until_done(&self, tasks: usize) {
        while self.done.load(Relaxed) < tasks {
            self.sleep.park(0, || self.done.load(Relaxed) == tasks);
        }
    }

    fn serve(&self, worker: usize) {
        while !self.sleep.is_shutting_down() {
            if self.take() {
                self.finish_task();
            } else {
                self.sleep.park(worker, || self.queued.load(Relaxed) > 0);
            }
        }
    }
}

/// Worker 0 leads, and every other one of `workers` runs `serve`.
fn model(workers: usize, preemptions: usize, serve: fn(&Pool, usize), lead: fn(&Pool)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || {
        let (queued, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let pool = Arc::new(Pool { sleep: Sleep::new(workers), queued, done });
        let spawn = |worker| {
            let pool = Arc::clone(&pool);
            thread::spawn(move || serve(&pool, worker))
        };
        let threads: Vec<JoinHandle<()>> = (1..workers).map(spawn).collect();
        lead(&pool);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_queued_task_wakes_its_worker() {
    model(2, 5, Pool::wait_for_task, |pool| pool.queue(1));
}

#[test]
fn tasks_for_a_busy_worker_wake_others_to_steal_them() {
    model(3, 2, Pool::wait_for_task, |pool| (0..2).for_each(|_| pool.queue(0)));
}

#[test]
fn the_end_of_a_run_wakes_the_caller() {
    model(2, 5, |pool, _| pool.finish_task(), |pool| pool.wait_until_done(1));
}

#[test]
fn shutdown_ends_every_worker() {
    model(3, 2, Pool::serve, |pool| pool.sleep.shut_down());
}

#[test]
fn a_worker_parks_between_runs_and_then_shuts_down() {
    model(2, 2, Pool::serve, |pool| {
        for run in 1..=2 {
            pool.queue(1);
            pool.wait_until_done(run);
        }
        pool.sleep.shut_down();
    });
}
