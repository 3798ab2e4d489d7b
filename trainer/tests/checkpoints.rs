//! Saving and resuming: interrupted, damaged, on other places, and from earlier versions.

mod common;

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use common::running::{Running, wait_until};
use common::{Scratch, assert_close, clicks, finish, number};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::{Pid, Signal, kill_process};

/// Adam and shuffling, with 5 updates an epoch of which the last is short.
const CTR: &str = "train --data clicks.csv --model ctr:4 --batch 16 --places 2 --threads 1";
const MLP: &str = "train --data data.csv --model mlp:4 --batch 13 --places 2 --threads 1";

fn scratch() -> Scratch {
    let scratch = Scratch::with_points();
    scratch.write("clicks.csv", clicks(0..75));
    scratch
}

/// All that two runs with the same result share.
fn result(scratch: &Scratch, run: &str) -> Vec<Option<Vec<u8>>> {
    let read = |name| fs::read(scratch.path(&format!("{run}/{name}"))).ok();
    assert!(read("run.json").is_some());
    ["weights.safetensors", "state.bin", "table.bin", "metrics.jsonl"].map(read).into()
}

fn checkpoints(scratch: &Scratch, run: &str) -> Vec<String> {
    let entries = fs::read_dir(scratch.path(&format!("{run}/checkpoints"))).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-r").args([from, to]).status().unwrap().success());
}

/// Starts a run, and waits until it has a checkpoint that it did not have.
fn start_until_saved(scratch: &Scratch, words: &str) -> Child {
    let newest = || checkpoints(scratch, "run").into_iter().rfind(|name| !name.contains('.'));
    let (before, deadline) = (newest(), Instant::now() + Duration::from_secs(60));
    // If the tests themselves run under `nohup`, the run would inherit its deafness to hangups.
    let mut command = Command::new("env");
    command.args(["--default-signal=HUP", env!("CARGO_BIN_EXE_oarlock")]).args(words.split_whitespace());
    let child =
        command.current_dir(scratch.path("")).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    while newest() == before {
        assert!(Instant::now() < deadline, "no checkpoint came");
        std::thread::sleep(Duration::from_millis(1));
    }
    child
}

#[test]
fn a_resumed_run_gives_the_unbroken_runs_bits() {
    let scratch = scratch();
    let variants = [
        format!("{MLP} --eval-data data.csv"),
        format!("{MLP} --merge-steps 2 --strategy reduce --shuffle-rows 26 --clip-norm 0.1"),
        format!("{CTR} --eval-data clicks.csv --date 5 --shrink"),
        format!("{CTR} --shuffle-rows 32 --pass-rows 16 --table-memory 1KiB"),
        "train --model mlp:300 --optimizer sgd --momentum 0.9 --dgc 0.9 --places 2".into(),
    ];
    for train in variants {
        let whole = scratch.summary(&format!("{train} --steps 20 --out whole --overwrite"));
        scratch.succeeds(&format!("{train} --steps 7 --out parts --overwrite"));
        let parts = scratch.summary(&format!("{train} --steps 20 --out parts --resume --checkpoint-every 4"));
        assert!(result(&scratch, "parts") == result(&scratch, "whole"), "{train}");
        assert_eq!(
            [&parts["steps"], &parts["rows"], &parts["eval"]],
            [&whole["steps"], &whole["rows"], &whole["eval"]]
        );
        assert_eq!(checkpoints(&scratch, "parts"), ["step-00000012", "step-00000016", "step-00000020"]);
        scratch.succeeds(&format!("{train} --steps 20 --out parts --resume"));
        assert!(result(&scratch, "parts") == result(&scratch, "whole"), "{train}");
    }
}

#[test]
fn a_run_resumes_on_other_places_and_ranks() {
    let scratch = scratch();
    let train = format!("{CTR} --steps 14 --out run --resume");
    scratch.succeeds(&format!("{CTR} --steps 14 --out whole"));
    let said = scratch.succeeds(&format!("{train} --steps 3 --places 4 --strategy reduce")).stderr;
    assert!(said.contains("starts afresh"), "{said}");
    let launch = if cfg!(feature = "gloo") { "launch --ranks 3 --" } else { "" };
    scratch.succeeds(&format!("{launch} {train} --steps 9 --places 1"));
    scratch.succeeds(&format!("{train} --places 1 --batch 8 --merge-steps 2"));
    assert_eq!(scratch.losses("run").len(), 14);
    scratch
        .losses("run")
        .iter()
        .zip(scratch.losses("whole"))
        .for_each(|(&found, expected)| assert_close(found, expected));
}

#[test]
fn resuming_with_other_settings_or_data_is_refused() {
    let scratch = scratch();
    scratch.write("other.csv", clicks(1..76));
    let train = format!("{CTR} --steps 3 --out run");
    scratch.succeeds(&train);
    let before = result(&scratch, "run");
    for (options, part) in [
        ("--lr 0.5", "--lr was 0.001, and is now 0.5"),
        ("--seed 1", "--seed was 0"),
        ("--batch 8", "--batch"),
        ("--no-shuffle", "--no-shuffle"),
        ("--model ctr:5", "ctr:4"),
        ("--overwrite", "--overwrite"),
    ] {
        scratch.fails(&format!("{train} --resume {options}"), 2, &[part]);
    }
    scratch.fails(&format!("{} --resume", train.replace("clicks.csv", "other.csv")), 2, &["training data"]);
    scratch.fails(&train, 1, &["--resume", "--overwrite"]);
    fs::remove_dir_all(scratch.path("run/checkpoints")).unwrap();
    scratch.fails(&format!("{train} --resume"), 1, &["checkpoints are missing"]);
    assert!(result(&scratch, "run") == before);
    scratch.succeeds("train --data other.csv --init-from run");
}

#[test]
fn a_damaged_checkpoint_is_named_and_never_passed_over() {
    let scratch = scratch();
    scratch.succeeds(&format!("{CTR} --steps 4 --checkpoint-every 2 --out run"));
    let (resume, mut random) = (format!("{CTR} --steps 6 --out run --resume"), ChaCha8Rng::seed_from_u64(0));
    for name in ["checkpoint.json", "state.bin", "table.bin"] {
        let path = format!("run/checkpoints/step-00000004/{name}");
        let (good, older) =
            (scratch.bytes(&path), scratch.bytes(&format!("run/checkpoints/step-00000002/{name}")));
        let mut damages = vec![Vec::new(), good[..good.len() / 2].to_vec(), good[..good.len() - 1].to_vec()];
        damages.extend((name != "checkpoint.json").then_some(older));
        for at in
            [0, 20, good.len() - 1].into_iter().chain((0..5).map(|_| random.random_range(0..good.len())))
        {
            damages.push(good.clone());
            damages.last_mut().unwrap()[at] ^= 1 << (at % 8);
        }
        for damaged in damages {
            scratch.write(&path, damaged);
            scratch.fails(&resume, 1, &[&path]);
        }
        fs::remove_file(scratch.path(&path)).unwrap();
        scratch.fails(&resume, 1, &[&path, "the one before"]);
        scratch.write(&path, good);
    }
    fs::remove_dir_all(scratch.path("run/checkpoints/step-00000004")).unwrap();
    assert!(scratch.succeeds(&resume).stderr.contains("after step 2"));
    assert_eq!(scratch.losses("run").len(), 6);
}

#[test]
fn a_kill_or_a_full_disk_at_every_point_of_a_save_loses_nothing() {
    let scratch = scratch();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults.c");
    finish(
        Command::new("cc").args(["-shared", "-fPIC", "-w", "-o"]).arg(scratch.path("faults.so")).arg(source),
        0,
    );
    scratch.succeeds(&format!("{CTR} --steps 4 --out whole"));
    scratch.succeeds(&format!("{CTR} --steps 2 --out start"));
    let resume = format!("{CTR} --steps 4 --out run --resume --keep-checkpoints 1");
    for is_full in [false, true] {
        let points = (1..).take_while(|point| {
            copy(&scratch.path("start"), &scratch.path("run"));
            let mut command = scratch.command(&resume);
            command.env("LD_PRELOAD", scratch.path("faults.so")).env("FAULT_AT", point.to_string());
            let output = command.envs(is_full.then_some(("FAULT_FULL", "1"))).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            if !output.status.success() {
                assert_eq!(output.status.code(), is_full.then_some(1), "point {point}: {said}");
                assert!(
                    !is_full || said.contains("No space left") && said.contains("run"),
                    "point {point}: {said}"
                );
                assert!(scratch.succeeds(&resume).stderr.contains("Resuming after step"), "point {point}");
            }
            assert!(result(&scratch, "run") == result(&scratch, "whole"), "point {point}: {said}");
            !output.status.success()
        });
        assert!(points.count() >= 25);
    }
}

#[test]
fn kills_at_random_moments_lose_nothing() {
    let (scratch, mut random) = (scratch(), ChaCha8Rng::seed_from_u64(0));
    let resume = format!("{CTR} --out run --resume --eval-data clicks.csv");
    for _ in 0..12 {
        let mut child =
            start_until_saved(&scratch, &format!("{resume} --steps 1000000 --checkpoint-every 3"));
        std::thread::sleep(Duration::from_micros(random.random_range(0..20_000)));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    let steps = number(&scratch.summary(&format!("{resume} --steps 1"))["steps"]) + 2.0;
    scratch.succeeds(&format!("{resume} --steps {steps}"));
    scratch.succeeds(&format!("{CTR} --out whole --eval-data clicks.csv --steps {steps}"));
    assert!(steps >= 38.0 && result(&scratch, "run") == result(&scratch, "whole"));
}

#[test]
fn a_signal_saves_the_run_and_ends_it() {
    for (train, signal, code) in [(CTR, Signal::INT, 130), (MLP, Signal::TERM, 143), (MLP, Signal::HUP, 129)]
    {
        let scratch = scratch();
        let child = start_until_saved(
            &scratch,
            &format!("{train} --steps 1000000000 --checkpoint-every 0.05s --out run"),
        );
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        let (said, steps) = (String::from_utf8(output.stderr).unwrap(), scratch.losses("run").len());
        assert!(
            output.status.code() == Some(code) && said.contains(&format!("Saved step {steps}:")),
            "{said}"
        );
        scratch.fails("eval run --data clicks.csv", 1, &["--resume"]);
        scratch.succeeds(&format!("{train} --steps {} --out run --resume", steps + 3));
        scratch.succeeds(&format!("{train} --steps {} --out whole", steps + 3));
        assert!(result(&scratch, "run") == result(&scratch, "whole"));
    }
}

#[test]
fn a_disk_that_really_fills_is_reported_and_the_run_goes_on_elsewhere() {
    let scratch = scratch();
    let train = format!("{CTR} --steps 60 --checkpoint-every 1 --keep-checkpoints 99");
    let script = format!(
        "mkdir disk && mount -t tmpfs -o size=256k none disk && {{ \"$0\" {train} --out disk/run; code=$?; cp -r disk/run run; exit $code; }}"
    );
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-c", &script, env!("CARGO_BIN_EXE_oarlock")]).current_dir(scratch.path(""));
    assert!(finish(&mut command, 1).stderr.contains("No space left"));
    assert!(scratch.succeeds(&format!("{train} --out run --resume")).stderr.contains("Resuming after step"));
    scratch.succeeds(&format!("{CTR} --steps 60 --out whole"));
    assert!(result(&scratch, "run") == result(&scratch, "whole"));
}

#[test]
fn a_hangup_saves_a_launch_whose_terminal_is_gone() {
    let scratch = scratch();
    let words = format!("launch --ranks 1 -- {MLP} --steps 1000000000 --checkpoint-every 0.05s --out run");
    let mut child = start_until_saved(&scratch, &words);
    drop(child.stderr.take());
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(129));
    assert_eq!(checkpoints(&scratch, "run").pop(), Some(format!("step-{:08}", scratch.losses("run").len())));
}

#[test]
fn under_nohup_a_hangup_is_ignored() {
    let scratch = scratch();
    let words = format!("launch --ranks 1 -- {MLP} --steps 1000000000 --checkpoint-every 0.05s --out run");
    let mut nohup = Command::new("nohup");
    nohup.arg(env!("CARGO_BIN_EXE_oarlock")).args(words.split(' ')).current_dir(scratch.path(""));
    let launch = Running::start(&mut nohup);
    let wait_for_more = || {
        let newest = || checkpoints(&scratch, "run").into_iter().rfind(|name| !name.contains('.'));
        let before = newest();
        wait_until("another checkpoint comes", || newest() > before);
    };
    wait_for_more();
    for process in launch.children().into_iter().chain([Pid::from_child(&launch.0)]) {
        kill_process(process, Signal::HUP).unwrap();
    }
    (0..3).for_each(|_| wait_for_more());
    kill_process(Pid::from_child(&launch.0), Signal::TERM).unwrap();
    launch.ends(143, &["Saved step"]);
}

#[test]
fn a_failed_evaluation_does_not_cost_the_training() {
    let scratch = scratch();
    scratch.write("huge.csv", "a,b,label\n3e38,3e38,1\n-3e38,-3e38,0\n3e38,-3e38,1\n-3e38,3e38,0\n");
    let train = format!("{MLP} --model mlp:64 --lr 1 --scale none --epochs 1 --out run");
    scratch.fails(&format!("{train} --eval-data huge.csv"), 1, &["saved step 5", "not finite"]);
    assert!(scratch.succeeds(&format!("{train} --resume")).stderr.contains("after step 5"));
}

#[test]
fn a_resumed_run_may_not_name_another_start() {
    let scratch = scratch();
    for (run, steps) in [("one", 1), ("two", 2)] {
        scratch.succeeds(&format!("{CTR} --steps {steps} --out {run}"));
    }
    let resume = format!("{CTR} --steps 3 --out run --resume");
    scratch.succeeds(&format!("{resume} --init-from one"));
    scratch.fails(&format!("{resume} --init-from two"), 2, &["did not begin from"]);
    scratch.fails(&format!("{CTR} --out two --resume --init absent.safetensors"), 2, &["did not begin from"]);
    fs::remove_dir_all(scratch.path("one")).unwrap();
    assert!(
        scratch.succeeds(&format!("{resume} --init-from one --steps 2")).stderr.contains("already at step 3")
    );
}

#[test]
fn a_signal_without_a_run_still_writes_the_trace_and_clears_the_table_away() {
    let scratch = scratch();
    let words =
        format!("{CTR} --steps 1000000000 --trace trace.json --table-memory 1KiB --table-folder rows");
    fs::create_dir(scratch.path("rows")).unwrap();
    let mut child = scratch.command(&words).stderr(Stdio::piped()).spawn().unwrap();
    // The first report of progress shows that training has begun.
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap()));
    assert!(lines.any(|line| line.unwrap().contains("mean loss")));
    assert_eq!(scratch.path("rows").read_dir().unwrap().count(), 1);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(scratch.text("trace.json").contains("push_sparse"));
    assert_eq!(scratch.path("rows").read_dir().unwrap().count(), 0);
}

#[test]
fn another_programs_checkpoints_are_never_removed() {
    let scratch = scratch();
    scratch.write("run/checkpoints/step-100/model.pt", "theirs");
    scratch.fails(
        &format!("{MLP} --steps 1 --out run --overwrite"),
        1,
        &["step-100 is not from an Oarlock run"],
    );
    assert_eq!(scratch.text("run/checkpoints/step-100/model.pt"), "theirs");
}
