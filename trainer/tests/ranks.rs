//! Training with several processes: `launch`, and ranks that others start.

#![cfg(feature = "gloo")]

mod common;

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};

use common::running::{Running, about, all_end, free_port, wait_until};
use common::{Scratch, assert_close, finish, number};
use rustix::process::{Pid, Signal, kill_process};

const SHORT: &str = "train --model mlp:8 --steps 6 --places 1";
const ENDLESS: &str = "train --model mlp:8 --steps 1000000000 --places 1 --out run";

fn with_variables(scratch: &Scratch, variables: &str, words: &str) -> Running {
    let mut command = scratch.command(words);
    command.env("XDG_STATE_HOME", scratch.path("state")).env("TMPDIR", scratch.path(""));
    Running::start(command.envs(variables.split(' ').filter_map(|pair| pair.split_once('='))))
}

fn as_rank(scratch: &Scratch, rank: usize, port: u16, words: &str) -> Running {
    with_variables(
        scratch,
        &format!("RANK={rank} WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT={port}"),
        words,
    )
}

/// A launcher whose three ranks have begun to train, and their process ids.
fn launch_endless(scratch: &Scratch, options: &str) -> (Running, Vec<Pid>) {
    let mut command = scratch.command(&format!("launch --ranks 3 -- {ENDLESS} {options}"));
    let launcher = Running::start(command.env("TMPDIR", scratch.path("")));
    wait_until("it trains", || {
        fs::metadata(scratch.path("run/metrics.jsonl")).is_ok_and(|file| file.len() > 0)
    });
    let mut ranks = launcher.children();
    ranks.sort_by_key(|&id| {
        (0..3).position(|rank| about(id, "environ").contains(&format!("LOCAL_RANK={rank}\0")))
    });
    assert_eq!(ranks.len(), 3);
    (launcher, ranks)
}

#[test]
fn ranks_share_out_training_and_evaluation_exactly() {
    let scratch = Scratch::with_points();
    // The last batch has 2 rows for 3 ranks.
    let train = "train --data data.csv --eval-data data.csv --model mlp:8 --batch 29 --epochs 3 --lr 0.05";
    let alone = scratch.summary(&format!("{train} --places 1"));
    let output = scratch.succeeds(&format!("launch --ranks 3 -- {train} --places 2 --json"));
    let together: serde_json::Value = serde_json::from_str(&output.stdout).expect("one summary");
    for field in ["/steps", "/rows", "/eval/rows", "/eval/loss", "/eval/accuracy", "/eval/auc"] {
        assert_close(number(together.pointer(field).unwrap()), number(alone.pointer(field).unwrap()));
    }
    assert_eq!(output.stderr.matches("2 places in each of 3 ranks").count(), 1, "{}", output.stderr);
}

#[test]
fn compression_learns_and_ranks_compress_as_places_do() {
    let scratch = Scratch::new();
    let train = "train --optimizer sgd --lr 0.05 --momentum 0.9 --epochs 8 --dgc 0.99 --dgc-ramp-steps 20";
    let ranks = scratch.summary(&format!("launch --ranks 2 -- {train} --places 1 --out ranks"));
    assert!(number(&ranks["eval"]["accuracy"]) > 0.9, "{ranks}");
    scratch.succeeds(&format!("{train} --places 2 --steps 10 --out places"));
    let pairs = scratch.losses("ranks").into_iter().zip(scratch.losses("places"));
    pairs.for_each(|(found, expected)| assert_close(found, expected));
}

#[test]
fn two_jobs_started_together_each_get_their_own_result() {
    let scratch = Scratch::new();
    let start = |seed, out| {
        Running::start(
            &mut scratch.command(&format!("launch --ranks 2 -- {SHORT} --seed {seed} --out {out}")),
        )
    };
    for job in [start(1, "a"), start(2, "b"), start(1, "again")] {
        job.ends(0, &[]);
    }
    assert_eq!(scratch.bytes("a/weights.safetensors"), scratch.bytes("again/weights.safetensors"));
    assert_ne!(scratch.bytes("a/weights.safetensors"), scratch.bytes("b/weights.safetensors"));
}

#[test]
fn each_launcher_s_variables_start_a_job_with_rank_0_last() {
    let scratch = Scratch::new();
    let (port, other_port) = (free_port(), free_port());
    let jobs = [
        (format!("RANK=# WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT={port}"), ""),
        (format!("PADDLE_TRAINER_ID=# PADDLE_TRAINER_ENDPOINTS=127.0.0.1:{other_port},127.0.0.1:1"), ""),
        ("PMI_RANK=# PMI_SIZE=2 MPI_LOCALRANKID=# MPI_LOCALNRANKS=2".to_owned(), ""),
        ("SLURM_PROCID=# SLURM_NTASKS=2 SLURM_NNODES=1 SLURM_JOB_ID=7 SLURM_STEP_ID=0".to_owned(), ""),
        ("SLURM_PROCID=# SLURM_NTASKS=2".to_owned(), "--rendezvous meet --bind 127.0.0.1"),
    ];
    for (variables, options) in jobs {
        let words = format!("{SHORT} --json {options}");
        let [second, first] =
            ["1", "0"].map(|rank| with_variables(&scratch, &variables.replace('#', rank), &words));
        assert!(first.ends(0, &["2 ranks"]).contains("\"steps\":6"));
        assert_eq!(second.ends(0, &[]), "");
    }
}

#[test]
fn a_batch_script_trains_alone() {
    let variables = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_NNODES=1";
    assert!(with_variables(&Scratch::new(), variables, SHORT).ends(0, &[]).contains("Trained 6 steps"));
}

#[test]
fn mpirun_starts_a_job() {
    let scratch = Scratch::new();
    // mpirun listens on every interface, so it gets a network namespace with only loopback.
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"]);
    command.args("mpirun --allow-run-as-root -n 2 --host localhost:2 --mca oob_tcp_if_include lo".split(' '));
    command
        .args(["--bind-to", "none", env!("CARGO_BIN_EXE_oarlock")])
        .args(SHORT.split(' '))
        .args(["--timeout", "30"]);
    let output = finish(command.env("TMPDIR", scratch.path("")).stdin(Stdio::null()), 0);
    assert!(output.stderr.contains("in each of 2 ranks"), "{}", output.stderr);
    assert_eq!(output.stdout.matches("Trained 6 steps").count(), 1);
}

#[test]
fn a_job_trains_across_network_namespaces_and_ends_when_a_link_is_cut() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/three-hosts");
    let output = finish(Command::new(script).arg(env!("CARGO_BIN_EXE_oarlock")), 0);
    assert_eq!(output.stdout.matches("exited with 1").count(), 3, "{}", output.stdout);
}

#[test]
fn a_port_in_use_is_an_immediate_error() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    as_rank(&Scratch::new(), 0, address.port(), SHORT).ends(1, &[&address.to_string(), "in use"]);
}

#[test]
fn a_stranger_and_a_double_are_refused_while_the_job_goes_on() {
    let (scratch, port) = (Scratch::new(), free_port());
    scratch.write("token", "sesame\n");
    scratch.write("other", "barley\n");
    let start = |rank, token| as_rank(&scratch, rank, port, &format!("{ENDLESS} --token-file {token}"));
    let mut job = [start(0, "token"), start(1, "token")];
    wait_until("it trains", || scratch.path("run/metrics.jsonl").exists());
    start(1, "other").ends(1, &["refused", "token is not this job's"]);
    start(1, "token").ends(1, &["refused", "already joined as rank 1"]);
    assert!(job.iter_mut().all(|rank| rank.0.try_wait().unwrap().is_none()));
}

#[test]
fn ranks_that_differ_or_cannot_start_fail_together() {
    let scratch = Scratch::with_points();
    scratch.write("other.csv", common::points() + "1,2,0\n");
    let cases = [
        ("--data data.csv --lr 0.5", &["on rank 0 --lr is 0.001, but on rank 1 --lr is 0.5"][..]),
        ("--data other.csv", &["training data", "60 rows", "61 rows"]),
        ("--data absent.csv", &["absent.csv"]),
    ];
    for (difference, parts) in cases {
        let port = free_port();
        let start = |rank, more| as_rank(&scratch, rank, port, &format!("{SHORT} {more}"));
        for rank in [start(0, "--data data.csv"), start(1, difference)] {
            rank.ends(1, parts);
        }
    }
}

#[test]
fn ranks_compare_the_places_that_they_have_settled_on() {
    let scratch = Scratch::with_points();
    // By default, a batch this small gets one place on any machine.
    for (given, code, part) in [(1, 0, ""), (2, 1, "on rank 0 --places is 1 on CPUs")] {
        let (port, train) = (free_port(), "train --data data.csv --model mlp:8 --steps 6 --batch 8");
        let first = as_rank(&scratch, 0, port, train);
        let second = as_rank(&scratch, 1, port, &format!("{train} --places {given}"));
        for rank in [first, second] {
            rank.ends(code, &[part]);
        }
    }
}

#[test]
fn a_killed_or_suspended_rank_ends_the_launch() {
    for (signal, options) in [(Signal::KILL, ""), (Signal::STOP, "--timeout 4")] {
        let scratch = Scratch::new();
        let (launcher, ranks) = launch_endless(&scratch, options);
        kill_process(ranks[2], signal).unwrap();
        launcher.ends(1, &["rank 2 is dead, frozen", "rank 0 failed in step", "rank 1 failed in step"]);
        all_end(&ranks);
    }
}

#[test]
fn no_rank_outlives_its_launcher() {
    for signal in [Signal::TERM, Signal::KILL] {
        let scratch = Scratch::new();
        let (launcher, ranks) = launch_endless(&scratch, "");
        kill_process(Pid::from_child(&launcher.0), signal).unwrap();
        all_end(&ranks);
        if signal == Signal::TERM {
            launcher.ends(143, &["signal 15"]);
        }
    }
}
