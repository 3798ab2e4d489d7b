//! The executor's cost for each op of a prebuilt graph.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use oarlock_engine::extend::{Kernel, OpSchema};
use oarlock_engine::handles::VarId;
use oarlock_engine::{DType, Device, Executable, Feed, Graph, Op, Registry, Runtime};

use crate::{Workload, spin_until, timed};

/// For each op, the earlier ops that it waits for.
pub type Shape = Vec<Vec<usize>>;

/// 10,000 ops in a line.
pub fn chain() -> Shape {
    (0..10_000).map(|op: usize| op.checked_sub(1).into_iter().collect()).collect()
}

/// One source, 10,000 ops, one sink.
pub fn fan() -> Shape {
    [vec![vec![]], vec![vec![0]; 10_000], vec![(1..=10_000).collect()]].concat()
}

/// 100 layers of 100 ops, each waiting for three of the layer before.
pub fn layered() -> Shape {
    let before = |op: usize| [0, 1, 37].map(|offset| (op / 100 - 1) * 100 + (op + offset) % 100).to_vec();
    (0..10_000).map(|op| if op < 100 { Vec::new() } else { before(op) }).collect()
}

/// One op's number of calls, which it adds to the total when its plan is dropped. A shared counter
/// would cost more than the scheduling that is being measured.
struct Tally {
    calls: u64,
    total: Arc<AtomicU64>,
}

impl Tally {
    fn count(&mut self) {
        self.calls += 1;
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.total.fetch_add(self.calls, Ordering::Relaxed);
    }
}

/// Ops that only count their calls and, if asked, spin.
pub struct Schedule {
    /// Dropped by `verify`, which ends the workload.
    loaded: Option<(Runtime, Executable)>,
    ops: u64,
    runs: u64,
    calls: Arc<AtomicU64>,
}

impl Schedule {
    /// Ops in this shape that each spin for `spin`.
    pub fn new(shape: &Shape, spin: Duration, threads: usize) -> Result<Self> {
        let (mut registry, calls) = (Registry::default(), Arc::<AtomicU64>::default());
        let total = Arc::clone(&calls);
        registry.add_op(OpSchema::new("tick", |_| Ok(Vec::new())))?;
        registry.add_kernel("tick", Device::CPU, DType::F32, move |_| {
            let mut tally = Tally { calls: 0, total: Arc::clone(&total) };
            Ok(Kernel::new(move |_| {
                tally.count();
                if !spin.is_zero() {
                    spin_until(Instant::now() + spin);
                }
                Ok(())
            }))
        })?;

        let mut graph = Graph::new(1);
        let done: Vec<VarId> = shape.iter().map(|_| graph.add_dummy()).collect();
        for (waits_for, &own) in shape.iter().zip(&done) {
            graph.add_op(
                Op::new("tick"),
                &waits_for.iter().map(|&op| done[op]).collect::<Vec<_>>(),
                &[own],
            )?;
        }
        let runtime = Runtime::builder().threads(threads).registry(registry).build()?;
        let executable = runtime.load(graph)?;
        Ok(Self { loaded: Some((runtime, executable)), ops: shape.len() as u64, runs: 0, calls })
    }
}

impl Workload for Schedule {
    fn run(&mut self) -> Result<Duration> {
        let Some((runtime, executable)) = &mut self.loaded else { anyhow::bail!("the workload has ended") };
        self.runs += 1;
        timed(|| runtime.run(executable, &Feed::new(), &[]).map(drop))
    }

    fn verify(&mut self) -> Result<()> {
        self.loaded = None;
        let (calls, expected) = (self.calls.load(Ordering::Relaxed), self.ops * self.runs);
        ensure!(calls == expected, "{calls} calls were made, not {expected}");
        Ok(())
    }
}
