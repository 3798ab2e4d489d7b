//! Brings every thread of a runtime into one run.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use oarlock_engine::extend::{Kernel, OpSchema};
use oarlock_engine::{DType, Device, Feed, Graph, Op, Registry, Runtime};

/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

/// Adds the op `meet`, which waits until `threads` of its kind are running and then calls `then`
/// with its attribute `number`.
pub fn add_meeting(
    registry: &mut Registry,
    threads: usize,
    then: impl Fn(usize) -> Result<()> + Clone + Send + Sync + 'static,
) -> Result<()> {
    let meeting = Arc::new((Mutex::new(0usize), Condvar::new()));
    registry.add_op(OpSchema::new("meet", |_| Ok(Vec::new())))?;
    registry.add_kernel("meet", Device::CPU, DType::F32, move |request| {
        let (meeting, then, number) = (Arc::clone(&meeting), then.clone(), request.op().count("number")?);
        Ok(Kernel::new(move |_| {
            let mut arrivals = meeting.0.lock().unwrap();
            *arrivals += 1;
            let full = arrivals.next_multiple_of(threads);
            meeting.1.notify_all();
            let waited = meeting.1.wait_timeout_while(arrivals, PATIENCE, |count| *count < full).unwrap().1;
            ensure!(!waited.timed_out(), "a ready op was left waiting while a thread was idle");
            then(number)
        }))
    })
}

/// Runs one `meet` for each thread, so that each takes exactly one.
pub fn meet(runtime: &mut Runtime) -> Result<()> {
    let mut graph = Graph::new(runtime.places());
    for number in 0..runtime.threads() as i64 {
        graph.add_op(Op::new("meet").with("number", number), &[], &[])?;
    }
    let executable = runtime.load(graph)?;
    runtime.run(&executable, &Feed::new(), &[]).map(drop)
}
