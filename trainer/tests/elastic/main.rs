//! `--min-ranks`, with real processes that are killed, frozen and started again.

#![cfg(feature = "gloo")]

mod chaos;
#[path = "../common/mod.rs"]
mod common;
mod endings;
mod job;
mod launching;

use common::{Scratch, clicks, number, read_weights};
use serde_json::Value;

const DENSE: &str = "--data clicks.csv --ignore user,tags --model mlp:4 --lr 0.003 --batch 12 --places 1";
const CTR: &str = "--data clicks.csv --list-separator | --model ctr:4 --lr 0.003 --batch 12 --places 1";
const ENDLESS: &str = "--steps 1000000000";

fn with_clicks() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("clicks.csv", clicks(3000..3500));
    scratch.write("later.csv", clicks(3500..3560));
    scratch
}

/// Numbers may differ by rounding, and times by any amount.
#[track_caller]
fn assert_alike(found: &Value, expected: &Value, at: &str) {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => {
            assert!(found.keys().eq(expected.keys()), "{at}: {found:?} is not like {expected:?}");
            // Ranking scores jump when two rows swap places.
            let is_compared =
                |name: &str| !["seconds", "samples_per_second", "auc", "importances"].contains(&name);
            for (name, value) in found.iter().filter(|(name, _)| is_compared(name)) {
                assert_alike(value, &expected[name], &format!("{at}, {name}"));
            }
        }
        (Value::Number(_), Value::Number(exact)) if exact.is_f64() => {
            assert!((number(found) - number(expected)).abs() < 2e-4, "{at}: {found} is not {expected}");
        }
        _ => assert_eq!(found, expected, "{at}"),
    }
}

/// The run has every line of the unbroken one's metrics, once and in order, and its summary and weights.
#[track_caller]
fn assert_same_run(scratch: &Scratch, run: &str, unbroken: &str) {
    let lines = |run: &str| -> Vec<Value> {
        let text = scratch.text(&format!("{run}/metrics.jsonl"));
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let (found, expected) = (lines(run), lines(unbroken));
    for (line, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert_alike(found, expected, &format!("line {line}"));
    }
    assert_eq!(found.len(), expected.len());
    let summary = |run| serde_json::from_slice::<Value>(&scratch.bytes(&format!("{run}/run.json"))).unwrap();
    assert_alike(&summary(run)["summary"], &summary(unbroken)["summary"], "the summary");
    let [found, expected] =
        [run, unbroken].map(|run| read_weights(&scratch.path(run).join("weights.safetensors")));
    let mut pairs = found.values().flatten().zip(expected.values().flatten());
    assert!(pairs.all(|(found, expected)| (found - expected).abs() < 2e-3), "{found:?} is not {expected:?}");
    let names = |folder: String| {
        let mut names =
            Vec::from_iter(scratch.path(&folder).read_dir().unwrap().map(|it| it.unwrap().file_name()));
        names.sort();
        names
    };
    for part in ["", "/checkpoints"] {
        assert_eq!(names(format!("{run}{part}")), names(format!("{unbroken}{part}")));
    }
    assert_eq!(names(format!("{run}/tensorboard")).len(), 1);
}
