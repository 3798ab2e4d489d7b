//! A run's folder never loses an earlier run or someone else's files.

mod common;

use std::process::Stdio;
use std::time::{Duration, Instant};

use common::Scratch;

const TRAIN: &str = "train --data data.csv --model mlp:4 --out run";
const DIVERGE: &str = "--loss mse --optimizer sgd --lr 1e20";

fn contents(scratch: &Scratch) -> [Vec<u8>; 3] {
    ["run.json", "weights.safetensors", "metrics.jsonl"].map(|name| scratch.bytes(&format!("run/{name}")))
}

#[test]
fn a_run_is_replaced_only_on_request_and_only_by_a_finished_one() {
    let scratch = Scratch::with_points();
    scratch.write("run/notes.txt", "mine");
    scratch.succeeds(TRAIN);
    let first = contents(&scratch);
    scratch.fails(TRAIN, 1, &["--overwrite"]);
    scratch.fails(&format!("{TRAIN} --overwrite {DIVERGE}"), 1, &["training stopped"]);
    assert_eq!(contents(&scratch), first);
    scratch.succeeds("eval run --data data.csv");

    scratch.succeeds(&format!("{TRAIN} --overwrite --steps 3"));
    assert_eq!(scratch.steps("run").len(), 3);
    assert_eq!(scratch.text("run/notes.txt"), "mine");
    let names = scratch.path("run").read_dir().unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(names.filter(|path| path.extension().is_some_and(|end| end == "partial")).count(), 0);
}

#[test]
fn a_failed_run_does_not_look_finished() {
    let scratch = Scratch::with_points();
    scratch.fails(&format!("{TRAIN} {DIVERGE}"), 1, &["training stopped"]);
    assert!(!scratch.path("run/weights.safetensors").exists());
    scratch.fails("eval run --data data.csv", 1, &["has not finished"]);
    scratch.succeeds(TRAIN);
}

#[test]
fn files_that_only_share_our_names_are_kept() {
    for name in ["run/run.json", "run/weights.safetensors", "run/metrics.jsonl", "run"] {
        let scratch = Scratch::with_points();
        scratch.write(name, "{}");
        scratch.fails(&format!("{TRAIN} --overwrite"), 1, &[name]);
        assert_eq!(scratch.text(name), "{}");
    }
}

#[test]
fn two_runs_cannot_share_a_folder() {
    let scratch = Scratch::with_points();
    let endless = format!("{TRAIN} --steps 1000000000 --threads 1");
    let mut first = scratch.command(&endless).stderr(Stdio::null()).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    while !scratch.path("run/metrics.jsonl").exists() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    let second = scratch.command(TRAIN).output();
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(String::from_utf8_lossy(&second.unwrap().stderr).contains("another run is writing"));
    scratch.succeeds(TRAIN);
}

#[test]
fn a_newer_or_damaged_run_is_refused() {
    let scratch = Scratch::with_points();
    scratch.succeeds(TRAIN);
    let (eval, description) = ("eval run --data data.csv", scratch.text("run/run.json"));
    scratch.write("run/weights.safetensors", &scratch.bytes("run/weights.safetensors")[..100]);
    scratch.fails(eval, 1, &["weights.safetensors", "truncated"]);
    scratch.write("run/run.json", description.replace("\"format_version\": 2", "\"format_version\": 3"));
    scratch.fails(eval, 1, &["format version 3", "newer"]);
    scratch.write("run/run.json", description.replace("\"label\": 2", "\"label\": 9"));
    scratch.fails(eval, 1, &["run.json is damaged"]);
    scratch.write("run/run.json", &description[..50]);
    scratch.fails(eval, 1, &["run.json is damaged"]);
    scratch.fails("eval elsewhere --data data.csv", 1, &["elsewhere", "no run.json"]);
}
