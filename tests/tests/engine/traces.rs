//! Timelines and profiles.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use oarlock_engine::{Optimizer, Runtime, RuntimeBuilder, Training};
use oarlock_tests::Outcome;
use oarlock_tests::models::Model;
use oarlock_tests::traces::{Timeline, traced_steps};

use crate::device::queued_places;

/// Without fusion, each op of the model has spans of its own.
fn two_workers() -> RuntimeBuilder {
    Runtime::builder().fuse_ops(false).cpu_places(2).threads(2).always_parallel(true)
}

fn calls_by_op(timeline: &Timeline) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for span in timeline.spans.iter().filter(|span| span.place.is_some()) {
        *counts.entry(span.name.as_str()).or_default() += 1;
    }
    counts
}

/// The count in the profile's row of this name.
fn count_in(profile: &str, name: &str) -> Result<usize> {
    let row = profile.lines().find_map(|line| line.trim_start().strip_prefix(&format!("{name}  ")));
    Ok(row.and_then(|row| row.split_whitespace().next()).context("no such row")?.parse()?)
}

#[test]
fn every_call_is_on_a_lane_of_its_worker_or_stream() -> Outcome {
    let on_workers = Timeline::of(&traced_steps(two_workers(), 5, 1, usize::MAX)?)?;
    assert_eq!(on_workers.lanes, ["runs", "worker 0", "worker 1"]);
    assert_eq!((on_workers.count("training step"), on_workers.count("plan")), (5, 1));
    // Two hidden layers on each of two places.
    assert_eq!(on_workers.count("tanh"), 5 * 2 * 2);
    assert_eq!(
        on_workers.spans.iter().filter(|span| span.name == "tanh" && span.place == Some(1)).count(),
        10
    );

    let on_streams = Timeline::of(&traced_steps(queued_places(2).fuse_ops(false), 5, 1, usize::MAX)?)?;
    // Places with streams share nothing, so each makes its own update.
    let (streams, workers) = (calls_by_op(&on_streams), calls_by_op(&on_workers));
    assert_eq!((streams["matmul"], streams["tanh"]), (workers["matmul"], workers["tanh"]));
    assert_eq!((streams["sgd"], workers["sgd"]), (10, 5));
    for span in on_streams.spans.iter().filter(|span| span.place.is_some()) {
        assert!(span.lane.ends_with(&format!(": {} stream", span.category)), "{span:?}");
    }
    Ok(())
}

#[test]
fn calls_whose_condition_is_false_are_left_out() -> Outcome {
    let merged = Timeline::of(&traced_steps(two_workers(), 6, 3, usize::MAX)?)?;
    assert_eq!((merged.count("tanh"), merged.count("fused_grad_merge_all_reduce")), (6 * 2 * 2, 2));
    Ok(())
}

#[test]
fn a_long_timeline_keeps_its_ends_and_the_profile_counts_everything() -> Outcome {
    for limit in [0, 1000] {
        let trace = traced_steps(two_workers(), 100, 1, limit)?;
        let timeline = Timeline::of(&trace)?;
        let kept = timeline.count("training step");
        assert_eq!((kept as u64 + trace.dropped_runs(), timeline.count("tanh")), (100, kept * 4));
        assert!(if limit == 0 { kept == 1 } else { (limit * 3 / 4..=limit).contains(&timeline.spans.len()) });
        assert_eq!(timeline.count("plan"), usize::from(limit > 0));
        let profile = trace.profile();
        assert_eq!((count_in(&profile, "training steps")?, count_in(&profile, "tanh")?), (100, 400));
    }
    Ok(())
}

#[test]
fn a_trace_covers_only_its_own_runs_and_names_stay_text() -> Outcome {
    const NAME: &str = "a \"name\"\\\n\u{1}é";
    let mut runtime = two_workers().build()?;
    assert!(runtime.finish_trace().is_none());
    let mut program = runtime.program();
    let loss = Model::SMALL_MLP.build(&mut program)?;
    program.name(loss, NAME)?;
    let mut step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.1)))?;
    let data = Model::SMALL_MLP.data(8)?;
    for steps in [2, 3] {
        step.submit(&mut runtime, &data.feed(), false)?;
        runtime.start_trace(usize::MAX);
        (0..steps).try_for_each(|_| step.submit(&mut runtime, &data.feed(), false).map(drop))?;
        let timeline = Timeline::of(&runtime.finish_trace().context("no trace")?)?;
        assert_eq!((timeline.count("training step"), timeline.count("tanh")), (steps, steps * 4));
        assert!(timeline.spans.iter().any(|span| span.outputs.contains(NAME)));
    }
    Ok(())
}
