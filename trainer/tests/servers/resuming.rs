//! Checkpoints, signals and restarts.

use std::fs;
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::common::running::{Running, wait_until};
use crate::common::{Scratch, assert_close};
use crate::{CLICKS, command, process_of, wait_for_training, with_clicks};

const JOB: &str = "launch --ranks 2 --servers 2";

fn assert_same_run(scratch: &Scratch, found: &str, expected: &str) {
    for file in ["weights.safetensors", "state.bin", "table.bin", "metrics.jsonl"] {
        assert!(
            scratch.bytes(&format!("{found}/{file}")) == scratch.bytes(&format!("{expected}/{file}")),
            "{file}"
        );
    }
}

fn newest_checkpoint(scratch: &Scratch) -> usize {
    let step = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("step-")?.parse().ok();
    fs::read_dir(scratch.path("run/checkpoints"))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(step)
        .max()
        .unwrap_or(0)
}

fn assert_goes_on_as_if_unbroken(scratch: &Scratch, train: &str) {
    let steps = newest_checkpoint(scratch) + 2;
    scratch.succeeds(&format!("{train} --steps {steps} --out run --resume"));
    scratch.succeeds(&format!("{train} --steps {steps} --out unbroken"));
    assert_same_run(scratch, "run", "unbroken");
}

fn losses(scratch: &Scratch, run: &str) -> Vec<f64> {
    scratch
        .steps(run)
        .iter()
        .filter(|line| line["step"].is_u64())
        .filter_map(|line| line["loss"].as_f64())
        .collect()
}

#[test]
fn a_resumed_job_gives_the_unbroken_ones_bits() {
    let (scratch, train) =
        (with_clicks(), format!("{JOB} -- train {CLICKS} --epochs 2 --lr-schedule cosine"));
    scratch.succeeds(&format!("{train} --steps 20 --out unbroken"));
    scratch.succeeds(&format!("{train} --steps 7 --out run"));
    scratch.succeeds(&format!("{train} --steps 20 --out run --resume"));
    assert_same_run(&scratch, "run", "unbroken");
}

#[test]
fn a_job_resumes_on_other_numbers_of_ranks_and_servers_or_none() {
    let (scratch, train) = (with_clicks(), format!("train {CLICKS} --epochs 2"));
    scratch.succeeds(&format!("{train} --steps 20 --out unbroken"));
    scratch.succeeds(&format!("launch --ranks 4 --servers 2 -- {train} --steps 5 --out run"));
    // A run that starts from this one and makes no update saves what it loaded.
    scratch
        .succeeds(&format!("launch --ranks 3 --servers 5 -- {train} --init-from run --steps 0 --out served"));
    scratch.succeeds(&format!("{train} --init-from run --steps 0 --out local"));
    assert_same_run(&scratch, "served", "local");
    assert!(scratch.bytes("served/state.bin") == scratch.bytes("run/state.bin"));

    for (launch, steps) in
        [("launch --ranks 3 --servers 5 --", 9), ("", 16), ("launch --ranks 1 --servers 1 --", 20)]
    {
        scratch.succeeds(&format!("{launch} {train} --steps {steps} --out run --resume"));
    }
    let (found, expected) = (losses(&scratch, "run"), losses(&scratch, "unbroken"));
    assert_eq!(found.len(), 20);
    found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected));
}

#[test]
fn a_launch_restarts_after_deaths_and_loses_nothing() {
    let (scratch, train) = (with_clicks(), format!("train {CLICKS} --epochs 100000"));
    let words = format!("{JOB} --max-restarts 2 -- {train} --checkpoint-every 3 --out run --overwrite");
    let launcher = Running::start(&mut command(&scratch, &words));
    // With a checkpoint every few steps, a death may well fall within one. The second after it is the next attempt's.
    for (victim, signal) in [("server 1", Signal::KILL), ("rank 0", Signal::KILL), ("rank 1", Signal::TERM)] {
        let step = newest_checkpoint(&scratch) + 6;
        wait_until("it has gone on", || newest_checkpoint(&scratch) >= step);
        kill_process(process_of(&launcher, victim), signal).unwrap();
    }
    launcher
        .ends(143, &["server 1 failed", "rank 0 failed", "restart 2 of at most 2", "Resuming after step"]);
    assert_goes_on_as_if_unbroken(&scratch, &format!("{JOB} -- {train}"));
}

#[test]
fn restarts_are_counted_and_never_take_up_another_run() {
    let scratch = with_clicks();
    let train =
        format!("launch --ranks 1 --servers 1 --max-restarts 2 -- train {CLICKS} --steps 2 --out run");
    scratch.succeeds(&train);
    scratch.fails(&train, 1, &["already holds a run", "restart 2 of at most 2", "error: rank 0 failed"]);
    let refused = crate::common::finish(&mut scratch.command(&format!("{train} --resume --seed 1")), 1);
    assert!(
        refused.stderr.contains("--seed was 0") && !refused.stderr.contains("restart 1"),
        "{}",
        refused.stderr
    );
}

#[test]
fn a_signal_to_any_process_checkpoints_the_job_while_the_servers_stay_up() {
    let (scratch, train) =
        (with_clicks(), format!("{JOB} --max-restarts 1 -- train {CLICKS} --epochs 100000"));
    for (target, signal) in [
        ("group", Signal::INT),
        ("launcher", Signal::TERM),
        ("server 0", Signal::TERM),
        ("rank 1", Signal::INT),
    ] {
        let (before, metrics) = (newest_checkpoint(&scratch), scratch.path("run/metrics.jsonl"));
        let length = metrics.metadata().map_or(0, |file| file.len());
        let launcher =
            Running::start(command(&scratch, &format!("{train} --out run --resume")).process_group(0));
        wait_for_training(&scratch);
        wait_until("it has gone on", || metrics.metadata().is_ok_and(|file| file.len() > length));
        match target {
            "group" => kill_process_group(Pid::from_child(&launcher.0), signal),
            "launcher" => kill_process(Pid::from_child(&launcher.0), signal),
            _ => kill_process(process_of(&launcher, target), signal),
        }
        .unwrap();
        launcher.ends(128 + signal.as_raw(), &["Saved step"]);
        assert!(newest_checkpoint(&scratch) > before, "{target}");
    }
    assert_goes_on_as_if_unbroken(&scratch, &train);
}
