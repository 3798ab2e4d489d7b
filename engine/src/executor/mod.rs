//! The dependency-counting threaded executor.
//!
//! Each task has an atomic count of unfinished predecessors. Whoever takes it to zero re-arms it for
//! the next run, and either continues with the task or queues it for the worker that its place
//! prefers. The caller is worker 0. A run is over when every task without successors is done.
//!
//! A remote task may wait for other processes. The plan chains such tasks, so at most one is ready
//! at a time. It goes to the communication thread, unless its finder has nothing else to do.
//!
//! Tasks never wait for each other and never fail (a failed run's tasks do nothing), so every run
//! drains, on any number of threads, and leaves the counters as it found them.

mod pace;
mod sleep;
mod worker;

mod sync {
    pub use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
    pub use std::sync::{Condvar, Mutex};
}

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;

use self::pace::Pace;
use self::sleep::Sleep;
use self::worker::Worker;
use crate::plan::Tasks;

/// What the tasks of a job do.
pub(crate) trait Work: Send + Sync {
    /// Makes these calls, in order. Never panics.
    fn run(&self, calls: &[u32]);
}

struct Graph {
    id: usize,
    tasks: Tasks,
    work: Box<dyn Work>,
    waiting_for: Box<[AtomicU32]>,
    unfinished_sinks: CachePadded<AtomicUsize>,
}

impl Graph {
    #[cold]
    fn time_tasks(&self) -> Vec<TimedTask> {
        let time = |task: u32| {
            let start = Instant::now();
            self.work.run(self.tasks.calls(task));
            let duration = start.elapsed();
            TimedTask {
                duration,
                successors: self.tasks.successors(task).iter().map(|&next| next as usize).collect(),
            }
        };
        self.tasks.ids().map(time).collect()
    }
}

/// Tasks with their counters, ready to run any number of times.
pub(crate) struct Job {
    graph: Arc<Graph>,
    /// Every call, in an order that suits one thread.
    in_order: Box<[u32]>,
    pace: Pace,
}

impl Job {
    pub fn new(tasks: Tasks, work: Box<dyn Work>) -> Self {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(1);
        Self {
            in_order: (0..tasks.call_count() as u32).collect(),
            pace: Pace::new(tasks.len()),
            graph: Arc::new(Graph {
                id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
                waiting_for: tasks.ids().map(|task| tasks.predecessor_count(task).into()).collect(),
                unfinished_sinks: CachePadded::default(),
                work,
                tasks,
            }),
        }
    }
}

struct Shared {
    /// One for each worker, each with room for every task.
    queues: Box<[ArrayQueue<u32>]>,
    sleep: Sleep,
    remote_queue: ArrayQueue<u32>,
    remote_sleep: Sleep,
    /// Workers keep their own reference, and take the lock only when the id has changed.
    current: Mutex<Option<Arc<Graph>>>,
    current_id: CachePadded<AtomicUsize>,
}

struct Pool {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Pool {
    /// The communication thread, if there is one, has the index after the workers'.
    fn start(workers: usize, capacity: usize, has_remote: bool) -> Result<Self> {
        let shared = Arc::new(Shared {
            queues: (0..workers).map(|_| ArrayQueue::new(capacity)).collect(),
            sleep: Sleep::new(workers),
            remote_queue: ArrayQueue::new(1),
            remote_sleep: Sleep::new(1),
            current: Mutex::default(),
            current_id: CachePadded::default(),
        });
        let mut pool = Self { shared, threads: Vec::new() };
        let (starting, all_started) = mpsc::channel::<()>();
        for index in 1..workers + usize::from(has_remote) {
            let (shared, starting) = (Arc::clone(&pool.shared), starting.clone());
            let thread = thread::Builder::new().name(format!("oarlock-{index}"));
            let thread = thread.spawn(move || {
                crate::blocks::prepare_thread();
                crate::trace::WORKER.set(index);
                drop(starting);
                Worker { shared: &shared, index }.serve();
            });
            pool.threads.push(thread.context("cannot start a worker thread")?);
        }
        // Threads allocate as they start, which must not spill into later runs.
        crate::blocks::prepare_thread();
        drop(starting);
        let _ = all_started.recv();
        Ok(pool)
    }

    fn set_current(&self, graph: Option<&Arc<Graph>>) {
        *self.shared.current.lock().unwrap_or_else(PoisonError::into_inner) = graph.cloned();
        self.shared.current_id.store(graph.map_or(0, |graph| graph.id), Ordering::Relaxed);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.sleep.shut_down();
        self.shared.remote_sleep.shut_down();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

pub(crate) struct Executor {
    threads: usize,
    always_parallel: bool,
    /// Started when first needed, and replaced when a job outgrows its queues.
    pool: Option<Pool>,
    /// While this is set, the caller runs the tasks alone, and leaves here how long each took.
    pub timed_tasks: Option<Vec<TimedTask>>,
}

/// One task of a plan, as it ran on a single thread.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TimedTask {
    /// How long its calls took.
    pub duration: Duration,
    /// The positions of the tasks that wait for it, all of which come later.
    pub successors: Vec<usize>,
}

impl Executor {
    pub fn new(threads: usize, always_parallel: bool) -> Self {
        Self { threads, always_parallel, pool: None, timed_tasks: None }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Runs every task once. An error means that none has run.
    pub fn run(&mut self, job: &mut Job) -> Result<()> {
        if let Some(timed) = &mut self.timed_tasks {
            *timed = job.graph.time_tasks();
            return Ok(());
        }
        let (needed, has_remote) = (job.graph.tasks.len(), job.graph.tasks.has_remote());
        if needed <= 1 || (self.threads == 1 && !has_remote) {
            job.graph.work.run(&job.in_order);
            return Ok(());
        }
        let (capacity, had_remote) = self.pool.as_ref().map_or((0, false), |pool| {
            (pool.shared.queues[0].capacity(), pool.threads.len() == self.threads)
        });
        let pool = match &mut self.pool {
            Some(pool) if capacity >= needed && (had_remote || !has_remote) => pool,
            pool => {
                let capacity = needed.next_power_of_two().max(capacity).max(256);
                pool.insert(Pool::start(self.threads, capacity, had_remote || has_remote)?)
            }
        };
        let start = Instant::now();
        if job.pace.is_serial() && !self.always_parallel {
            job.graph.work.run(&job.in_order);
        } else {
            if pool.shared.current_id.load(Ordering::Relaxed) != job.graph.id {
                pool.set_current(Some(&job.graph));
            }
            Worker { shared: &pool.shared, index: 0 }.lead(&job.graph);
        }
        job.pace.observe(start.elapsed());
        Ok(())
    }

    /// Lets go of the last job, so that dropping it frees its memory.
    pub fn forget_job(&mut self) {
        if let Some(pool) = &self.pool {
            pool.set_current(None);
        }
    }
}
