//! One run replaces another, and is killed at every point of that.

mod common;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::{Scratch, clicks, finish};

const SMALL: &str = "--batch 16 --places 1 --threads 1";
const MLP: &str = "train --data data.csv --model mlp:4 --places 1 --threads 1 --out run";

fn scratch() -> Scratch {
    let scratch = Scratch::with_points();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults.c");
    finish(
        Command::new("cc").args(["-shared", "-fPIC", "-w", "-o"]).arg(scratch.path("faults.so")).arg(source),
        0,
    );
    scratch
}

fn faulty(scratch: &Scratch, words: &str, point: usize) -> Command {
    let mut command = scratch.command(words);
    command.env("LD_PRELOAD", scratch.path("faults.so")).env("FAULT_AT", point.to_string());
    command
}

/// Whether the command had that many points to be killed at.
fn is_killed(scratch: &Scratch, words: &str, point: usize) -> bool {
    let output = faulty(scratch, words, point).output().unwrap();
    assert!(matches!(output.status.code(), None | Some(0)), "{}", String::from_utf8_lossy(&output.stderr));
    !output.status.success()
}

fn copy(scratch: &Scratch, from: &str, to: &str) {
    let _ = fs::remove_dir_all(scratch.path(to));
    finish(Command::new("cp").arg("-r").args([from, to].map(|name| scratch.path(name))), 0);
}

fn result(scratch: &Scratch) -> [Option<Vec<u8>>; 4] {
    assert!(scratch.path("run/run.json").exists());
    ["weights.safetensors", "state.bin", "table.bin", "metrics.jsonl"]
        .map(|name| fs::read(scratch.path("run").join(name)).ok())
}

fn names(scratch: &Scratch, folder: &str) -> Vec<String> {
    let entries = scratch.path(folder).read_dir().unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn a_daily_job_can_be_resumed_or_retried_after_a_kill_at_any_point() {
    let scratch = scratch();
    scratch.write("monday.csv", clicks(0..32));
    scratch.write("tuesday.csv", clicks(32..64));
    let predictions = || {
        scratch.succeeds("predict run --data monday.csv --out scores.csv --places 1");
        scratch.text("scores.csv")
    };
    scratch.succeeds(&format!(
        "train --data monday.csv --model ctr:4 --date 2026-03-02 --steps 2 --out run {SMALL}"
    ));
    let monday = predictions();
    copy(&scratch, "run", "start");
    let job = format!(
        "train --data tuesday.csv --init-from run --date 2026-03-03 --steps 2 --shrink --out run {SMALL}"
    );
    scratch.succeeds(&format!("{job} --overwrite"));
    let (tuesday, whole) = (predictions(), result(&scratch));
    let points = (1..).take_while(|&point| {
        copy(&scratch, "start", "run");
        let was_killed = is_killed(&scratch, &format!("{job} --overwrite"), point);
        assert!([&monday, &tuesday].contains(&&predictions()), "point {point}");
        copy(&scratch, "run", "killed");
        for again in ["--resume", "--overwrite"] {
            copy(&scratch, "killed", "run");
            scratch.succeeds(&format!("{job} {again}"));
            assert!(result(&scratch) == whole, "{again} at point {point}");
        }
        was_killed
    });
    assert!(points.count() >= 40);
}

#[test]
fn one_run_or_the_other_can_be_resumed_after_a_kill_at_any_point() {
    let scratch = scratch();
    let (old, new) = (format!("{MLP} --checkpoint-every 2"), format!("{MLP} --seed 1 --steps 2"));
    let [new_whole, old_whole] = [&new, &format!("{old} --steps 5")].map(|train| {
        scratch.succeeds(&format!("{train} --overwrite"));
        result(&scratch)
    });
    scratch.succeeds(&format!("{old} --steps 4 --overwrite"));
    copy(&scratch, "run", "start");
    let mut outcomes = Vec::new();
    for point in 1.. {
        copy(&scratch, "start", "run");
        if !is_killed(&scratch, &format!("{new} --overwrite"), point) {
            break;
        }
        copy(&scratch, "run", "killed");
        let resumes =
            [(format!("{old} --steps 5"), &old_whole), (new.clone(), &new_whole)].map(|(train, whole)| {
                copy(&scratch, "killed", "run");
                let output = scratch.command(&format!("{train} --resume")).output().unwrap();
                assert!(
                    output.status.code() == Some(2) || result(&scratch) == *whole,
                    "{train} at point {point}"
                );
                output.status.success()
            });
        if resumes[1] {
            assert_eq!(names(&scratch, "run/checkpoints").len(), 1, "point {point}");
            assert!(
                !names(&scratch, "run").iter().any(|name| name.contains("partial") || name.starts_with('.'))
            );
        }
        outcomes.push(resumes);
    }
    outcomes.dedup();
    assert_eq!(outcomes, [[true, false], [true, true], [false, true]]);
    assert_eq!(names(&scratch, "run/checkpoints"), ["step-00000002"]);
}

#[test]
fn a_checkpoint_that_cannot_be_removed_does_not_end_the_training() {
    let scratch = scratch();
    let train = format!("{MLP} --steps 4 --checkpoint-every 1 --keep-checkpoints 1");
    for again in ["", "--resume", "--overwrite"] {
        let mut command = faulty(&scratch, &format!("{train} {again}"), 1 << 30);
        let said = finish(command.env("FAULT_KEEP", "step-00000001"), 0).stderr;
        assert!(said.contains("cannot remove the old checkpoint"), "{said}");
    }
    scratch.succeeds(&format!("{train} --resume"));
    assert_eq!(names(&scratch, "run/checkpoints"), ["step-00000004"]);
}

#[test]
fn killed_predictions_leave_a_whole_file_and_no_pile() {
    let scratch = scratch();
    scratch.succeeds(&format!("{MLP} --steps 1"));
    scratch.write("out/scores.csv", "earlier");
    let predict = "predict run --data data.csv --out out/scores.csv";
    let mut contents = Vec::new();
    for _ in (1..).take_while(|&point| is_killed(&scratch, predict, point)) {
        contents.push(scratch.text("out/scores.csv"));
    }
    contents.dedup();
    assert_eq!(contents, ["earlier".to_owned(), scratch.text("out/scores.csv")]);
    assert_eq!(names(&scratch, "out"), ["scores.csv"]);
}
