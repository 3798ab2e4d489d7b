//! A trace in Chrome's trace event format: the rank is the process, and each lane is a thread.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::label::Label;
use super::{Lane, Span, Trace, TracedDevice};

pub(super) fn write(trace: &Trace, mut out: impl Write) -> io::Result<()> {
    let mut spans: Vec<&Span> = trace.early.iter().chain(&trace.late).collect();
    spans.sort_by_key(|span| span.start);
    let uses_workers = trace.devices.iter().any(|device| !device.only_enqueues);
    let workers = (0..if uses_workers { trace.workers as u16 } else { 1 }).map(Lane::Worker);
    let lanes: BTreeSet<Lane> =
        workers.chain([Lane::Runs]).chain(spans.iter().map(|span| span.lane)).collect();
    let lanes = Vec::from_iter(lanes);
    // Thread 0 has a meaning of its own in some viewers.
    let thread_of = |lane: Lane| 1 + lanes.partition_point(|&other| other < lane);

    let pid = trace.rank;
    let describe = |tid, name, args| json!({"ph": "M", "pid": pid, "tid": tid, "name": name, "args": args});
    let threads = lanes.iter().flat_map(|&lane| {
        let tid = thread_of(lane);
        let name = describe(tid, "thread_name", json!({"name": lane_name(trace, lane)}));
        [name, describe(tid, "thread_sort_index", json!({"sort_index": tid}))]
    });
    let timed = spans.iter().map(|&&Span { label, lane, start, end }| {
        let Label { name, category, site } = &trace.labels[label as usize].0;
        let [ts, dur] = [start.saturating_sub(trace.began), end - start].map(|nanos| nanos as f64 / 1000.0);
        let (tid, category) = (thread_of(lane), category.name());
        let mut event =
            json!({"ph": "X", "pid": pid, "tid": tid, "ts": ts, "dur": dur, "name": name, "cat": category});
        if let Some(site) = site {
            event["args"] =
                json!({"op": site.op, "place": site.place, "inputs": site.inputs, "outputs": site.outputs});
            if site.is_remote {
                event["args"]["remote"] = Value::Bool(true);
            }
        }
        event
    });

    let start = trace.began_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
    let about = json!({
        "format": "oarlock-trace",
        "format_version": 1,
        "start_unix_us": start,
        "dropped_runs": trace.dropped_runs,
    });
    // The events go out one by one, as a long trace would not fit in memory as one JSON value.
    writeln!(out, r#"{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":["#)?;
    write!(out, "{}", describe(0, "process_name", json!({"name": format!("rank {pid}")})))?;
    threads.chain(timed).try_for_each(|event| write!(out, ",\n{event}"))?;
    writeln!(out, "\n]}}")?;
    out.flush()
}

fn lane_name(trace: &Trace, lane: Lane) -> String {
    match lane {
        Lane::Runs => "runs".into(),
        Lane::Worker(index) => format!("worker {index}"),
        Lane::Remote => "communication thread".into(),
        Lane::Stream(place, communicates) => {
            let TracedDevice { device, only_enqueues } = &trace.devices[usize::from(place)];
            let stream = if communicates { "communication" } else { "compute" };
            let caveat = if *only_enqueues { " (host time to enqueue)" } else { "" };
            format!("place {place} on {device}: {stream} stream{caveat}")
        }
    }
}
