//! Traces, read back as a viewer would.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use oarlock_engine::{Optimizer, RuntimeBuilder, Trace, Training};
use serde_json::Value;

use crate::models::Model;

/// The trace of some steps of a small MLP.
pub fn traced_steps(builder: RuntimeBuilder, steps: usize, merge: usize, max_spans: usize) -> Result<Trace> {
    let mut runtime = builder.build()?;
    let mut program = runtime.program();
    let training = Training::new(Model::SMALL_MLP.build(&mut program)?, Optimizer::sgd(0.1));
    let mut step = runtime.compile_training(&program, &training.merge_steps(merge))?;
    let data = Model::SMALL_MLP.data(8)?;
    runtime.start_trace(max_spans);
    for _ in 0..steps {
        step.submit(&mut runtime, &data.feed(), false)?;
    }
    step.finish(&mut runtime)?;
    runtime.finish_trace().context("no trace")
}

/// One event with a duration.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Span {
    pub name: String,
    pub category: String,
    pub lane: String,
    pub place: Option<u64>,
    pub outputs: String,
}

/// A trace's JSON form.
#[derive(Debug)]
pub struct Timeline {
    /// The lanes' names, in order.
    pub lanes: Vec<String>,
    /// In order of time.
    pub spans: Vec<Span>,
}

impl Timeline {
    /// Also asserts that no two spans of a lane overlap.
    pub fn of(trace: &Trace) -> Result<Self> {
        let mut json = Vec::new();
        trace.write_json(&mut json)?;
        let file: Value = serde_json::from_slice(&json)?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let nanoseconds = |value: &Value| value.as_f64().map(|micros| (micros * 1e3).round() as u64);
        let (mut lanes, mut spans) = (BTreeMap::new(), Vec::new());
        for event in file["traceEvents"].as_array().context("no events")? {
            let (thread, args) = (event["tid"].as_u64(), &event["args"]);
            if event["name"] == "thread_name" {
                lanes.insert(thread, (text(&args["name"]), 0));
            }
            let (Some(start), Some(length)) = (nanoseconds(&event["ts"]), nanoseconds(&event["dur"])) else {
                continue;
            };
            let (lane, free_from) = lanes.get_mut(&thread).context("a lane has no name")?;
            assert!(std::mem::replace(free_from, start + length) <= start, "{event} overlaps another");
            let [name, category, outputs] = [&event["name"], &event["cat"], &args["outputs"]].map(text);
            spans.push(Span { name, category, lane: lane.clone(), place: args["place"].as_u64(), outputs });
        }
        Ok(Self { lanes: lanes.into_values().map(|lane| lane.0).collect(), spans })
    }

    /// The number of spans of this name.
    pub fn count(&self, name: &str) -> usize {
        self.spans.iter().filter(|span| span.name == name).count()
    }
}
