//! The daily job: retries, dates, and counts that must not hold a row's own label.

mod common;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::{Scratch, clicks, finish, gzip};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const TRAIN: &str = "train --model ctr:4 --batch 16 --places 1";

/// With `run`, which has trained on `1.csv` for 2026-03-02.
fn after_first_day(options: &str) -> Scratch {
    let scratch = Scratch::new();
    for day in 1..5 {
        scratch.write(&format!("{day}.csv"), clicks(200 * day..200 * (day + 1)));
    }
    scratch.succeeds(&format!("{TRAIN} --data 1.csv --date 2026-03-02 --out run {options}"));
    scratch
}

fn result(scratch: &Scratch, run: &str) -> [Vec<u8>; 2] {
    ["weights.safetensors", "table.bin"].map(|name| scratch.bytes(&format!("{run}/{name}")))
}

fn reversed(table: &str) -> String {
    let (header, rows) = table.split_once('\n').unwrap();
    [header].into_iter().chain(rows.lines().rev()).map(|line| format!("{line}\n")).collect()
}

#[test]
fn a_days_rows_are_trained_once() {
    let scratch = after_first_day("");
    let job = format!("{TRAIN} --init-from run --date 2026-03-03 --out ./run --overwrite");
    scratch.succeeds(&format!("{job} --data 2.csv"));
    let summary = scratch.summary(&format!("{job} --data 3.csv"));
    let before = result(&scratch, "run");
    scratch.write("2.csv.gz", gzip(scratch.text("2.csv").replace('\n', "\r\n")));
    scratch.write("reversed.csv", reversed(&scratch.text("2.csv")));
    for data in ["3.csv", "2.csv", "2.csv.gz", "reversed.csv"] {
        assert_eq!(scratch.summary(&format!("{job} --data {data}"))["table"], summary["table"]);
    }
    scratch.succeeds(&format!("{job} --data 1.csv --date 2026-03-02"));
    scratch.succeeds(&format!("launch --ranks 2 --servers 1 -- {job} --data 2.csv"));
    scratch.write("grown.csv", clicks(700..1000));
    scratch.fails(&format!("{job} --data grown.csv"), 2, &["already trained on for 2026-03-03"]);
    scratch.fails(&format!("{job} --data 2.csv --out other"), 2, &["already trained on 2.csv"]);
    assert!(result(&scratch, "run") == before && !scratch.path("other").exists());

    for deliberate in ["--out undated", "--date 2026-03-04 --out later"] {
        scratch.succeeds(&format!("{TRAIN} --init-from run --data 3.csv {deliberate}"));
    }
    assert!(result(&scratch, "undated") != before);
    scratch.succeeds(&format!("{job} --data 4.csv --steps 2"));
    scratch.fails(&format!("{job} --data 4.csv"), 2, &["--resume"]);
}

#[test]
fn a_job_that_always_resumes_goes_from_day_to_day_in_one_folder() {
    let scratch = after_first_day("");
    let day = |day: u32| format!("{TRAIN} --data {day}.csv --date 2026-03-0{} --shrink", day + 1);
    scratch.succeeds(&format!("{} --init-from run --out second", day(2)));
    scratch.succeeds(&format!("{} --init-from second --out third", day(3)));
    let job = "--init-from run --out run --resume";
    for steps in ["--steps 5", "", ""] {
        scratch.succeeds(&format!("{} {job} {steps}", day(2)));
    }
    assert!(result(&scratch, "run") == result(&scratch, "second"));
    fs::remove_dir_all(scratch.path("run/checkpoints")).unwrap();
    for number in [2, 3, 2, 3] {
        scratch.succeeds(&format!("{} {job}", day(number)));
    }
    assert!(result(&scratch, "run") == result(&scratch, "third"));
}

#[test]
fn a_date_that_is_probably_a_slip_is_refused() {
    let scratch = after_first_day("");
    let (first, next) = (format!("{TRAIN} --data 2.csv"), format!("{TRAIN} --data 2.csv --init-from run"));
    for typed in ["260303", "20620303", "2062-03-03", "2026033", "2027-03-03"] {
        scratch.fails(&format!("{next} --date {typed}"), 2, &[typed]);
    }
    scratch.fails(&format!("{next} --date 0303"), 1, &["0303", "2026-03-02"]);
    for typed in ["260303", "2206-03-03"] {
        scratch.fails(&format!("{first} --date {typed}"), 2, &[typed, "--trust-date"]);
    }
    for typed in ["20515", "2026/03/02", "20261224", "2028-01-01 --trust-date"] {
        scratch.succeeds(&format!("{next} --date {typed}"));
    }
    scratch.succeeds(&format!("{first} --date 7 --out counted"));
    scratch.fails(&format!("{TRAIN} --data 3.csv --init-from counted --date 2026-03-03"), 2, &["day 7"]);
    scratch.succeeds(&format!("{first} --date 2206-03-03 --trust-date --out future"));
    scratch.succeeds(&format!("{TRAIN} --data 3.csv --init-from future --date 2206-03-04"));
}

#[test]
fn cvm_refuses_rows_that_its_counts_hold() {
    let scratch = after_first_day("--cvm");
    scratch.succeeds(&format!("{TRAIN} --data 2.csv --init-from run --eval-data 3.csv --out next"));
    for (name, from) in
        [("log/1.csv", "1.csv"), ("log/3.csv", "3.csv"), ("two/a.csv", "3.csv"), ("two/b.csv", "3.csv")]
    {
        scratch.write(name, scratch.text(from));
    }
    scratch.write("reversed.csv", reversed(&scratch.text("1.csv")));
    scratch.write("large.csv", clicks(0..30_000));
    scratch.write("part.csv", clicks(5000..5080));
    scratch.succeeds(&format!("{TRAIN} --data 2.csv --init-from next --steps 0 --out idle"));
    for words in [
        "--data 1.csv --cvm --epochs 2",
        "--data 1.csv --cvm --steps 14",
        "--data 1.csv --cvm --date 2026-03-02 --out run --resume --epochs 2",
        "--data 2.csv --init-from next --out idle --resume",
        "--data 2.csv --init-from next",
        "--data 1.csv --init-from next --date 2026-03-09",
        "--data reversed.csv --init-from next",
        "--data log --init-from next",
        "--data two --cvm",
        "--data 3.csv --init-from next --eval-data 1.csv",
        "--data log --cvm --eval-data 3.csv",
        "--data large.csv --cvm --eval-data part.csv",
    ] {
        scratch.fails(&format!("{TRAIN} {words}"), 2, &["--cvm", "its own label"]);
    }
}

#[test]
fn rows_are_known_among_others_though_sorted_by_label_and_alike_rows_are_no_repeat() {
    let (scratch, mut random) = (Scratch::new(), ChaCha8Rng::seed_from_u64(0));
    for day in 1..3 {
        let sorted = (0..40).map(|row| format!("u{},{}\n", random.random_range(0..9), row / 20));
        scratch.write(&format!("sorted/{day}.csv"), format!("user,label\n{}", sorted.collect::<String>()));
        // The same users come in the same order every day, and few of them click.
        let panel = (0..3000).map(|row| format!("u{row},{}\n", u8::from(random.random_bool(0.02))));
        scratch.write(&format!("panel/{day}.csv"), format!("user,label\n{}", panel.collect::<String>()));
    }
    for kind in ["sorted", "panel"] {
        let train = format!("{TRAIN} --cvm --sparse user --date 5");
        scratch.succeeds(&format!("{train} --data {kind}/2.csv --out run --overwrite"));
        scratch.succeeds(&format!("{train} --data {kind}/1.csv --init-from run"));
        scratch.fails(&format!("{train} --data {kind} --init-from run"), 2, &["already trained"]);
    }
    // An amount has no clicks, so the counts hold no label.
    scratch.succeeds(&format!("{TRAIN} --cvm --data sorted --loss mse --epochs 2"));
}

#[test]
fn a_part_that_was_drawn_at_random_is_known() {
    let (scratch, mut random) = (Scratch::new(), ChaCha8Rng::seed_from_u64(0));
    let rows: Vec<_> = (0..3000).map(|row| format!("u{row},{}\n", random.random_range(0..2))).collect();
    let part: String = rows.iter().filter(|_| random.random_bool(0.1)).cloned().collect();
    scratch.write("all.csv", format!("user,label\n{}", rows.concat()));
    scratch.write("part.csv", format!("user,label\n{part}"));
    scratch.succeeds(&format!("{TRAIN} --cvm --sparse user --data all.csv --out run"));
    scratch.fails(&format!("{TRAIN} --data part.csv --init-from run"), 2, &["already trained"]);
}

#[test]
fn rows_are_known_again_once_a_constant_column_varies() {
    let scratch = Scratch::new();
    for day in 1..3 {
        let rows = clicks(200 * day..200 * (day + 1)).replace("\nu", &format!("\n{day}.5,u"));
        scratch.write(&format!("log/{day}.csv"), format!("weekday,{rows}"));
    }
    scratch.succeeds(&format!("{TRAIN} --cvm --data log/1.csv --out run"));
    scratch.fails(&format!("{TRAIN} --data log --init-from run"), 2, &["its own label"]);
}

#[test]
fn a_day_that_is_killed_at_any_point_and_retried_counts_once() {
    let scratch = after_first_day("");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults.c");
    let mut compile = Command::new("cc");
    finish(compile.args(["-shared", "-fPIC", "-w", "-o"]).arg(scratch.path("faults.so")).arg(source), 0);
    let day = format!("{TRAIN} --data 2.csv --date 2026-03-03 --batch 100 --shrink");
    scratch.succeeds(&format!("{day} --init-from run --out whole"));
    scratch.succeeds("export whole --delta --out expected");
    let job = format!("{day} --init-from model --out model --resume");
    let points = (1..).take_while(|point| {
        let _ = fs::remove_dir_all(scratch.path("model"));
        finish(Command::new("cp").arg("-a").args([scratch.path("run"), scratch.path("model")]), 0);
        let mut command = scratch.command(&job);
        command.env("LD_PRELOAD", scratch.path("faults.so")).env("FAULT_AT", point.to_string());
        let was_killed = !command.output().unwrap().status.success();
        scratch.succeeds(&job);
        scratch.succeeds("export model --delta --out found --overwrite");
        assert!(result(&scratch, "model") == result(&scratch, "whole"), "point {point}");
        assert_eq!(scratch.text("found/export.json"), scratch.text("expected/export.json"), "point {point}");
        was_killed
    });
    assert!(points.count() >= 25);
}

#[test]
fn within_an_epoch_no_row_sees_its_own_count() {
    let (scratch, mut random) = (Scratch::new(), ChaCha8Rng::seed_from_u64(0));
    let rows: String = (0..3000).map(|row| format!("u{row},{}\n", random.random_range(0..2))).collect();
    scratch.write("noise.csv", format!("user,label\n{rows}"));
    let train =
        "train --data noise.csv --sparse user --model ctr:8 --cvm --lr 0.02 --batch 20 --out run --overwrite";
    for words in [
        format!("{train} --places 2 --merge-steps 2 --pass-rows 200"),
        format!("launch --ranks 2 --servers 1 -- {train} --places 1 --sync-mode async"),
    ] {
        scratch.succeeds(&words);
        let late = scratch.losses("run").into_iter().rev().take(25).sum::<f64>() / 25.0;
        assert!(late > 0.67, "{words}: {late}");
    }
}

#[test]
fn runs_of_format_1_resume_as_they_did_and_know_their_own_day() {
    let scratch = Scratch::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored-days/format-1");
    finish(Command::new("cp").arg("-aT").arg(stored).arg(scratch.path("")), 0);
    scratch.succeeds("train --data monday.csv --epochs 2 --places 1 --out stopped --resume");
    assert_eq!(scratch.losses("stopped").len(), 16);
    common::assert_close(scratch.losses("stopped")[15], 0.697916);
    let (again, before) = ("train --data tuesday.csv --init-from tuesday", result(&scratch, "tuesday"));
    scratch.succeeds(&format!("{again} --date 2026-03-03 --out tuesday --overwrite"));
    assert!(result(&scratch, "tuesday") == before);
    scratch.fails(again, 2, &["its own label"]);
}

#[test]
fn the_optimizer_keeps_its_state_when_compression_is_added() {
    let scratch = Scratch::new();
    let train = "train --model mlp:300 --optimizer sgd --momentum 0.9 --places 2";
    scratch.succeeds(&format!("{train} --steps 3 --out first"));
    scratch.succeeds(&format!("{train} --init-from first --steps 0 --dgc 0.9 --out second"));
    let states = ["first", "second"].map(|run| scratch.bytes(&format!("{run}/state.bin")));
    let [first, second] = states.map(|bytes| oarlock_engine::Snapshot::read(&bytes[..]).unwrap());
    let kept = first.iter().filter(|(name, _)| name.contains("bias@"));
    assert!(
        kept.map(|(name, tensor)| assert_eq!(second.get(name).unwrap().as_bytes(), tensor.as_bytes()))
            .count()
            > 0
    );
}

#[test]
fn a_dated_run_keeps_ids_that_its_first_day_has_only_once() {
    let scratch = Scratch::new();
    let row = |row: usize| format!("{},{},{}\n", 1000 + row, (row % 7) as f64 / 4.0, row % 2);
    scratch.write("day.csv", format!("user_id,price,label\n{}", (0..200).map(row).collect::<String>()));
    assert!(scratch.summary("train --data day.csv --steps 1")["table"].is_null());
    assert_eq!(scratch.summary("train --data day.csv --date 2026-03-02")["table"]["keys"], 200);
}
