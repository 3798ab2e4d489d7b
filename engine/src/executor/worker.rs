//! What one worker does: run tasks, look for more, spin, yield, park.

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::{Graph, Shared};

/// Looks at its own queue before a worker steals, which leaves the owner time to take a task whose
/// data is in its cache.
const SPINS_BEFORE_STEALING: u32 = 32;
/// Looks, about 5 microseconds' worth, before a worker starts to offer its core to other threads.
const SPINS_BEFORE_YIELDING: u32 = 200;
/// Longer than the usual gaps within and between steps, since waking a thread takes tens of
/// microseconds.
const YIELDING_TIME: Duration = Duration::from_micros(500);

pub(super) struct Worker<'a> {
    pub shared: &'a Shared,
    pub index: usize,
}

impl Worker<'_> {
    /// The caller's part: starts the run, and works until it is over.
    pub fn lead(&self, graph: &Graph) {
        graph.unfinished_sinks.store(graph.tasks.sink_count(), Ordering::Relaxed);
        let mut next = None;
        for &root in graph.tasks.roots() {
            self.keep_or_queue(graph, root, &mut next);
        }
        // Acquire pairs with the decrement in `run_from`, after which every task's writes are visible.
        let is_over = || graph.unfinished_sinks.load(Ordering::Acquire) == 0;
        while let Some(task) = next.take().or_else(|| self.wait_for_task(is_over, || {})) {
            self.run_from(graph, task);
        }
    }

    /// A pool thread's life.
    pub fn serve(&self) {
        let mut held: Option<Arc<Graph>> = None;
        while let Some(task) = self.wait_for_task(|| self.shared.sleep.is_shutting_down(), || held = None) {
            // The run cannot end before this task does, so the current job is the task's.
            let id = self.shared.current_id.load(Ordering::Relaxed);
            if held.as_ref().is_none_or(|graph| graph.id != id) {
                held.clone_from(&self.shared.current.lock().unwrap_or_else(PoisonError::into_inner));
            }
            if let Some(graph) = &held {
                self.run_from(graph, task);
            }
        }
    }

    /// Runs a task, and then one ready successor after another.
    fn run_from(&self, graph: &Graph, first: u32) {
        let mut next = Some(first);
        while let Some(task) = next.take() {
            graph.work.run(graph.tasks.calls(task));
            let successors = graph.tasks.successors(task);
            for &successor in successors {
                if Self::count_down(graph, successor) {
                    self.keep_or_queue(graph, successor, &mut next);
                }
            }
            if successors.is_empty()
                && graph.unfinished_sinks.fetch_sub(1, Ordering::AcqRel) == 1
                && self.index != 0
            {
                self.shared.sleep.wake(0);
            }
        }
    }

    /// Whether the last of a task's predecessors has now finished.
    fn count_down(graph: &Graph, task: u32) -> bool {
        let (total, counter) = (graph.tasks.predecessor_count(task), &graph.waiting_for[task as usize]);
        if total == 1 {
            return true;
        }
        // AcqRel hands each predecessor's writes to whoever runs the task.
        let is_ready = counter.fetch_sub(1, Ordering::AcqRel) == 1;
        if is_ready {
            counter.store(total, Ordering::Relaxed);
        }
        is_ready
    }

    fn keep_or_queue(&self, graph: &Graph, task: u32, next: &mut Option<u32>) {
        let queues = &self.shared.queues;
        // A worker that no place prefers keeps what it makes ready, until someone steals it.
        let is_spare = self.index >= graph.tasks.places();
        let home = if is_spare { self.index } else { graph.tasks.place(task) % queues.len() };
        if home == self.index && next.is_none() {
            *next = Some(task);
            return;
        }
        queues[home].push(task).expect("a queue has room for every task");
        self.shared.sleep.wake_one(home);
    }

    /// The next task, or `None` once `should_stop` holds.
    fn wait_for_task(&self, should_stop: impl Fn() -> bool, mut before_parking: impl FnMut()) -> Option<u32> {
        let queues = &self.shared.queues;
        let (mut spins, mut yielding_since) = (0, None);
        loop {
            let reach = if spins < SPINS_BEFORE_STEALING { 1 } else { queues.len() };
            let mut nearest_first = (self.index..queues.len()).chain(0..self.index).take(reach);
            if let Some(task) = nearest_first.find_map(|worker| queues[worker].pop()) {
                return Some(task);
            }
            if should_stop() {
                return None;
            }
            if spins < SPINS_BEFORE_YIELDING {
                spins += 1;
                hint::spin_loop();
            } else if yielding_since.get_or_insert_with(Instant::now).elapsed() < YIELDING_TIME {
                thread::yield_now();
            } else {
                before_parking();
                self.shared
                    .sleep
                    .park(self.index, || should_stop() || queues.iter().any(|queue| !queue.is_empty()));
                yielding_since = None;
            }
        }
    }
}
