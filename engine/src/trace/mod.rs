//! Where the time of a runtime's runs goes.

mod json;
mod label;
mod profile;
mod recorder;
mod stopwatch;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

use oarlock_backend::DeviceContext;
use oarlock_ir::Device;
use rustc_hash::FxHashMap;

pub(crate) use self::label::Activity;
use self::label::Label;
pub(crate) use self::recorder::{Recorder, TracedPlan};
pub(crate) use self::stopwatch::{Stopwatch, WORKER, now};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Runs,
    Worker(u16),
    /// The communication thread.
    Remote,
    /// An asynchronous place, and whether the stream is the one for communication.
    Stream(u16, bool),
}

#[derive(Clone, Copy)]
struct Span {
    label: u32,
    lane: Lane,
    start: u64,
    end: u64,
}

struct TracedDevice {
    device: Device,
    /// Whether a call returns before its work is done, as on a GPU.
    only_enqueues: bool,
}

#[derive(Clone, Copy, Default)]
struct Total {
    count: u64,
    nanoseconds: u64,
}

/// When and where each op ran, from [`Runtime::start_trace`](crate::Runtime::start_trace) to
/// [`Runtime::finish_trace`](crate::Runtime::finish_trace).
///
/// All times are the host's. On a GPU, whose kernels only enqueue work, an op's span is the time
/// to enqueue it, and the GPU's own time shows as the caller's wait for it.
///
/// ```
/// use oarlock_engine::{DType, Feed, Ops, Runtime, Tensor, VarType};
///
/// let mut runtime = Runtime::builder().cpu_places(2).build()?;
/// let mut program = runtime.program();
/// let x = program.input("x", VarType::rows(DType::F32, []))?;
/// let square = program.mul(x, x)?;
/// program.name(square, "square")?;
/// let executable = runtime.compile(&program)?;
///
/// runtime.start_trace(100_000);
/// let xs = Tensor::vector(vec![1f32, 2., 3.]);
/// runtime.run(&executable, &Feed::new().with("x", &xs), &["square"])?;
/// let trace = runtime.finish_trace().expect("a trace was started");
///
/// assert!(trace.profile().contains("mul"));
/// let mut timeline = Vec::new();
/// trace.write_json(&mut timeline)?;
/// # anyhow::Ok(())
/// ```
pub struct Trace {
    rank: usize,
    workers: usize,
    /// One for each place.
    devices: Vec<TracedDevice>,
    began_at: SystemTime,
    began: u64,
    ended: u64,
    labels: Vec<(Label, Total)>,
    label_ids: FxHashMap<Label, u32>,
    /// The time in runs when a worker had no call to make, over all workers.
    idle: u64,
    max_spans: usize,
    early: Vec<Span>,
    /// The spans of the latest runs, and how many each of those runs has.
    late: VecDeque<Span>,
    late_runs: VecDeque<usize>,
    /// How many spans at the end of `late` belong to the run that is being added.
    open: usize,
    dropped_runs: u64,
}

impl Trace {
    pub(crate) fn new(
        rank: usize,
        workers: usize,
        contexts: &[Arc<dyn DeviceContext>],
        max_spans: usize,
    ) -> Self {
        let device = |context: &Arc<dyn DeviceContext>| TracedDevice {
            device: context.device().clone(),
            only_enqueues: context.accelerator().is_some(),
        };
        Self {
            rank,
            workers,
            devices: contexts.iter().map(device).collect(),
            began_at: SystemTime::now(),
            began: now(),
            ended: 0,
            labels: Label::of_activities().map(|label| (label, Total::default())).into(),
            label_ids: FxHashMap::default(),
            idle: 0,
            max_spans,
            early: Vec::new(),
            late: VecDeque::new(),
            late_runs: VecDeque::new(),
            open: 0,
            dropped_runs: 0,
        }
    }

    /// Writes the timeline in Chrome's trace event format, which Perfetto opens. It has a lane for
    /// each worker, the communication thread and each stream of an asynchronous place.
    pub fn write_json(&self, out: impl io::Write) -> io::Result<()> {
        json::write(self, io::BufWriter::new(out))
    }

    /// A table of the time per op, in communication and in waiting, over all runs. It is for people
    /// to read, and its layout may change.
    pub fn profile(&self) -> String {
        profile::Profile(self).to_string()
    }

    /// How many runs the timeline leaves out, between the first and the last ones.
    pub fn dropped_runs(&self) -> u64 {
        self.dropped_runs
    }

    fn label_id(&mut self, label: Label) -> u32 {
        *self.label_ids.entry(label).or_insert_with_key(|label| {
            self.labels.push((label.clone(), Total::default()));
            self.labels.len() as u32 - 1
        })
    }

    /// Adds to the profile, but not to the timeline.
    fn count(&mut self, label: u32, nanoseconds: u64) {
        let total = &mut self.labels[label as usize].1;
        total.count += 1;
        total.nanoseconds += nanoseconds;
    }

    fn add(&mut self, label: u32, lane: Lane, Range { start, end }: Range<u64>) {
        self.count(label, end - start);
        self.late.push_back(Span { label, lane, start, end });
        self.open += 1;
    }

    /// Half of the room goes to the first runs, and the rest to the latest. Runs stay whole.
    fn close_run(&mut self) {
        let spans = std::mem::take(&mut self.open);
        if self.late_runs.is_empty() && self.early.len() + spans <= self.max_spans / 2 {
            return self.early.extend(self.late.drain(..));
        }
        self.late_runs.push_back(spans);
        while self.late_runs.len() > 1 && self.early.len() + self.late.len() > self.max_spans {
            self.late.drain(..self.late_runs.pop_front().unwrap_or(0));
            self.dropped_runs += 1;
        }
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").field("spans", &(self.early.len() + self.late.len())).finish_non_exhaustive()
    }
}
