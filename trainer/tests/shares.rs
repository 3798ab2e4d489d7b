//! Ranks that each read a share of the data train as one rank does.

#![cfg(feature = "gloo")]

mod common;

use common::running::{Running, free_port, wait_until};
use common::{Scratch, assert_close, clicks, finish, gzip};
use rustix::process::{Pid, Signal, kill_process};

const CTR: &str = "--model ctr --list-separator | --pass-rows 120";
const SHARED: &str = "ranks reads its share";
/// With blocks so small, a little data is worth sharing.
const SMALL_BLOCKS: (&str, &str) = ("OARLOCK_BLOCK_BYTES", "64");

/// Gives what it said.
fn train(scratch: &Scratch, ranks: usize, options: &str, code: i32) -> String {
    let launch = if ranks > 1 { format!("launch --ranks {ranks} --") } else { String::new() };
    let mut command = scratch.command(&format!("{launch} train --batch 60 --places 1 {options}"));
    finish(command.envs([SMALL_BLOCKS]), code).stderr
}

fn with_logs() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("log.csv", clicks(0..1210));
    std::fs::create_dir(scratch.path("parts")).unwrap();
    scratch.write("parts/0.gz", gzip(clicks(0..700)));
    scratch.write("parts/1.gz", gzip(clicks(700..1210)));
    scratch
}

#[track_caller]
fn assert_same_losses(scratch: &Scratch, run: &str, expected: &str) {
    let [found, expected] = [run, expected].map(|run| scratch.losses(run));
    assert_eq!(found.len(), expected.len());
    found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected));
}

#[test]
fn the_batches_do_not_depend_on_the_number_of_ranks() {
    let scratch = with_logs();
    let jobs = [
        (2, format!("--data log.csv {CTR} --date 2026-03-01")),
        (3, format!("--data parts {CTR} --shuffle-rows 300 --merge-steps 2")),
        (3, format!("--data log.csv {CTR} --no-shuffle")),
        (2, "--data log.csv --model mlp:4 --ignore user,tags".to_owned()),
        (3, "--data parts --model mlp:4 --ignore user,tags --shuffle-rows 500".to_owned()),
    ];
    for (job, (ranks, options)) in jobs.into_iter().enumerate() {
        train(&scratch, 1, &format!("{options} --epochs 2 --out alone{job}"), 0);
        let said = train(&scratch, ranks, &format!("{options} --epochs 2 --out shared{job}"), 0);
        assert!(said.contains(SHARED), "{said}");
        assert_same_losses(&scratch, &format!("shared{job}"), &format!("alone{job}"));
    }
}

#[test]
fn a_run_resumes_on_any_number_of_ranks() {
    let scratch = with_logs();
    for (job, order) in ["--shuffle-rows 300", "--no-shuffle", ""].into_iter().enumerate() {
        let options = format!("--data log.csv {CTR} {order} --epochs 2");
        train(&scratch, 1, &format!("{options} --out whole{job}"), 0);
        for (ranks, steps) in [(3, 8), (1, 12), (2, 42)] {
            train(&scratch, ranks, &format!("{options} --steps {steps} --resume --out parts{job}"), 0);
        }
        assert_same_losses(&scratch, &format!("parts{job}"), &format!("whole{job}"));
    }
}

#[test]
fn a_bad_line_in_a_share_is_named() {
    let scratch = Scratch::new();
    scratch.write("log.csv", clicks(0..1200) + "u1,t1,3,1,7\n");
    let said = train(&scratch, 3, &format!("--data log.csv {CTR}"), 1);
    assert!(said.contains("log.csv: line 1202"), "{said}");
}

fn start_rank(scratch: &Scratch, rank: usize, port: u16, options: &str) -> Running {
    let mut command = scratch.command(&format!("train {CTR} --places 1 {options}"));
    command.envs([SMALL_BLOCKS, ("WORLD_SIZE", "2"), ("MASTER_ADDR", "127.0.0.1")]);
    Running::start(command.env("RANK", rank.to_string()).env("MASTER_PORT", port.to_string()))
}

#[test]
fn a_rank_with_other_data_is_found_out() {
    let scratch = with_logs();
    scratch.write("short.csv", clicks(0..100));
    scratch.write("other.csv", clicks(0..1210).replace("t3", "t8"));
    for other in ["short.csv", "other.csv"] {
        let port = free_port();
        let ranks = [(0, "log.csv"), (1, other)].map(|(rank, data)| {
            start_rank(&scratch, rank, port, &format!("--data {data} --batch 50 --steps 2 --lr 0.01"))
        });
        ranks.into_iter().for_each(|rank| _ = rank.ends(1, &["on rank 1", "digest"]));
    }
}

#[test]
fn a_signal_to_one_rank_ends_both() {
    let signals = [(Signal::TERM, 143, "--resume"), (Signal::KILL, 1, "rank 1"), (Signal::STOP, 1, "rank 1")];
    for (signal, code, part) in signals {
        let (scratch, port) = (with_logs(), free_port());
        let options = "--data log.csv --batch 60 --shuffle-rows 300 --epochs 100000 --timeout 5 --out run";
        let [first, second] = [0, 1].map(|rank| start_rank(&scratch, rank, port, options));
        wait_until("it trains", || scratch.path("run/metrics.jsonl").metadata().is_ok_and(|it| it.len() > 0));
        kill_process(Pid::from_child(&second.0), signal).unwrap();
        first.ends(code, &[SHARED, part]);
    }
}
