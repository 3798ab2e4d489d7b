//! What one worker does: run tasks, look for more, spin, yield, park.

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, thread};

use oarlock_cpu::prefetch;

use super::{Graph, Shared};

/// Looks at its own queue before a worker steals, which leaves the owner time to take a task whose
/// data is in its cache.
const SPINS_BEFORE_STEALING: u32 = 32;
/// Looks, about 5 microseconds' worth, before a worker starts to offer its core to other threads.
const SPINS_BEFORE_YIELDING: u32 = 200;
/// Longer than the usual gaps within and between steps, since waking a thread takes tens of
/// microseconds.
const YIELDING_TIME: Duration = Duration::from_micros(500);

/// About as many cache misses as a core keeps under way.
const CLAIMED_COUNTERS: usize = 8;

pub(super) struct Worker<'a> {
    pub shared: &'a Shared,
    pub index: usize,
}

impl Worker<'_> {
    /// The caller's part: starts the run, and works until it is over.
    pub fn lead(&self, graph: &Graph) {
        graph.unfinished_sinks.store(graph.tasks.sink_count(), Ordering::Relaxed);
        let mut next = self.keep_one(graph, graph.tasks.roots().iter().copied());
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
            let successors = graph.tasks.successors(task);
            // The counters then travel here while the task runs, and not afterwards.
            for &successor in successors.iter().take(CLAIMED_COUNTERS) {
                prefetch::claim_one(&graph.waiting_for[successor as usize]);
            }
            graph.work.run(graph.tasks.calls(task));
            next = self.keep_one(
                graph,
                successors.iter().copied().filter(|&successor| Self::count_down(graph, successor)),
            );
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

    /// Queues the ready tasks, except for one that this worker should continue with.
    fn keep_one(&self, graph: &Graph, ready: impl Iterator<Item = u32>) -> Option<u32> {
        let queues = &self.shared.queues;
        // A worker that no place prefers keeps what it makes ready, until someone steals it.
        let is_spare = (graph.tasks.places()..queues.len()).contains(&self.index);
        let (mut kept, mut remote) = (None, None);
        for task in ready {
            match graph
                .tasks
                .place(task)
                .map(|place| if is_spare { self.index } else { place % queues.len() })
            {
                None => remote = Some(task),
                Some(home) if home == self.index && kept.is_none() => kept = Some(task),
                Some(home) => {
                    queues[home].push(task).expect("a queue has room for every task");
                    self.shared.sleep.wake_one(home);
                }
            }
        }
        let Some(remote) = remote else { return kept };
        if kept.is_none() && queues.get(self.index).is_none_or(|own| own.is_empty()) {
            return Some(remote);
        }
        self.shared.remote_queue.push(remote).expect("one remote task is ready at a time");
        self.shared.remote_sleep.wake(0);
        kept
    }

    /// The communication thread never spins, as it has no core of its own.
    fn wait_for_remote_task(&self, mut before_parking: impl FnMut()) -> Option<u32> {
        let Shared { remote_queue, remote_sleep, .. } = self.shared;
        while !remote_sleep.is_shutting_down() {
            if let Some(task) = remote_queue.pop() {
                return Some(task);
            }
            before_parking();
            remote_sleep.park(0, || !remote_queue.is_empty());
        }
        None
    }

    /// The next task, or `None` once `should_stop` holds.
    fn wait_for_task(&self, should_stop: impl Fn() -> bool, mut before_parking: impl FnMut()) -> Option<u32> {
        let queues = &self.shared.queues;
        if self.index == queues.len() {
            return self.wait_for_remote_task(before_parking);
        }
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
