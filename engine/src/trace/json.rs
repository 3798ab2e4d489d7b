//! A trace in Chrome's trace event format: the rank is the process, and each lane is a thread.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use super::label::Label;
use super::{Lane, Span, Trace};

pub(super) fn write(trace: &Trace, mut out: impl Write) -> io::Result<()> {
    let spans = || trace.early.iter().chain(&trace.late);
    let uses_workers = trace.devices.iter().any(|&(_, only_enqueues)| !only_enqueues);
    let workers = (0..if uses_workers { trace.workers as u16 } else { 1 }).map(Lane::Worker);
    let lanes: BTreeSet<Lane> = workers.chain([Lane::Runs]).chain(spans().map(|span| span.lane)).collect();
    let lanes = Vec::from_iter(lanes);

    let (pid, unix_time) = (trace.rank, trace.began_at.duration_since(UNIX_EPOCH).unwrap_or_default());
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{{"format":"oarlock-trace","format_version":1,"#)?;
    write!(out, r#""start_unix_us":{},"dropped_runs":{}}},"#, unix_time.as_micros(), trace.dropped_runs)?;
    writeln!(out, r#""traceEvents":["#)?;
    write!(out, r#"{{"ph":"M","name":"process_name","pid":{pid},"tid":0,"args":{{"name":"rank {pid}"}}}}"#)?;
    // Thread 0 has a meaning of its own in some viewers.
    for (tid, &lane) in (1..).zip(&lanes) {
        let head = format_args!(r#"{{"ph":"M","pid":{pid},"tid":{tid}"#);
        let name = lane_name(trace, lane);
        write!(out, ",\n{head},\"name\":\"thread_name\",\"args\":{{\"name\":{}}}}}", Quoted(&name))?;
        write!(out, ",\n{head},\"name\":\"thread_sort_index\",\"args\":{{\"sort_index\":{tid}}}}}")?;
    }
    let labels: Vec<String> = trace.labels.iter().map(|(label, _)| fields(label)).collect();
    let mut spans: Vec<&Span> = spans().collect();
    spans.sort_by_key(|span| span.start);
    for &Span { label, lane, start, end } in spans {
        let tid = 1 + lanes.partition_point(|&other| other < lane);
        let (ts, dur) = (Micros(start.saturating_sub(trace.began)), Micros(end - start));
        let label = &labels[label as usize];
        write!(out, ",\n{{\"ph\":\"X\",\"pid\":{pid},\"tid\":{tid},\"ts\":{ts},\"dur\":{dur},{label}}}")?;
    }
    writeln!(out, "\n]}}")?;
    out.flush()
}

fn lane_name(trace: &Trace, lane: Lane) -> String {
    match lane {
        Lane::Runs => "runs".into(),
        Lane::Worker(index) => format!("worker {index}"),
        Lane::Remote => "communication thread".into(),
        Lane::Stream(place, communicates) => {
            let (device, only_enqueues) = &trace.devices[usize::from(place)];
            let stream = if communicates { "communication" } else { "compute" };
            let caveat = if *only_enqueues { " (host time to enqueue)" } else { "" };
            format!("place {place} on {device}: {stream} stream{caveat}")
        }
    }
}

fn fields(label: &Label) -> String {
    let mut fields = format!(r#""name":{},"cat":"{}""#, Quoted(&label.name), label.category.name());
    if let Some(site) = &label.site {
        let (inputs, outputs) = (Quoted(&site.inputs), Quoted(&site.outputs));
        let remote = if site.is_remote { r#","remote":true"# } else { "" };
        fields += &format!(
            r#","args":{{"op":{},"place":{},"inputs":{inputs},"outputs":{outputs}{remote}}}"#,
            site.op, site.place
        );
    }
    fields
}

/// Nanoseconds, shown exactly in microseconds.
struct Micros(u64);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// A JSON string.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|character| match character {
            '"' | '\\' => write!(f, "\\{character}"),
            ..' ' => write!(f, "\\u{:04x}", character as u32),
            _ => f.write_char(character),
        })?;
        f.write_char('"')
    }
}
