//! Exports: their chains must predict as `predict` does, and replacing one must lose nothing.

mod common;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use common::{Scratch, clicks, finish, number, python};
use serde_json::Value;

const TRAIN: &str = "train --model ctr:4 --batch 16 --epochs 1 --lr 0.05 --places 1 --list-separator |";

/// The last day has few rows, so that most keys stay as they were.
fn with_days() -> Scratch {
    let scratch = Scratch::new();
    for (day, rows) in [("1", 0..600), ("2", 600..800), ("3", 800..840), ("all", 0..840)] {
        scratch.write(&format!("{day}.csv"), clicks(rows));
    }
    scratch
}

fn serving(scratch: &Scratch, words: &str) -> Command {
    let mut command = python();
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/reference/serve_export.py"));
    command.args(words.split(' ')).current_dir(scratch.path(""));
    command
}

fn last_column<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<f64> {
    lines.map(|line| line.rsplit(',').next().unwrap().parse().unwrap()).collect()
}

fn served(scratch: &Scratch, words: &str) -> Vec<f64> {
    last_column(finish(&mut serving(scratch, words), 0).stdout.lines())
}

#[track_caller]
fn assert_alike(found: &[f64], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    found.iter().zip(expected).for_each(|(found, expected)| common::assert_close(*found, *expected));
}

#[track_caller]
fn assert_serves(scratch: &Scratch, data: &str, chain: &str, run: &str) {
    scratch.succeeds(&format!("predict {run} --data {data} --out expected.csv"));
    let expected = last_column(scratch.text("expected.csv").lines().skip(1));
    assert_alike(&served(scratch, &format!("{data} {chain}")), &expected);
}

#[track_caller]
fn assert_refused(scratch: &Scratch, words: &str, part: &str) {
    let said = finish(&mut serving(scratch, words), 1).stderr;
    assert!(said.contains(part), "{said}");
}

fn manifest(scratch: &Scratch, export: &str) -> Value {
    serde_json::from_slice(&scratch.bytes(&format!("{export}/export.json"))).unwrap()
}

fn names(scratch: &Scratch, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(scratch.path(folder)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn copy(from: &Path, to: &Path) {
    finish(Command::new("cp").arg("-aT").args([from, to]), 0);
}

#[test]
fn a_chain_follows_eviction_and_decay_though_each_run_replaces_its_parent() {
    let scratch = with_days();
    let later = format!("{TRAIN} --init-from run --out run --overwrite");
    scratch.succeeds(&format!("{TRAIN} --data 1.csv --cvm --table-decay 0.8 --date 2026-03-01 --out run"));
    scratch.succeeds("export run --out first");
    scratch.succeeds(&format!("{later} --data 2.csv --date 2026-03-04 --shrink --shrink-score 2"));
    scratch.succeeds("export run --delta --out second");
    scratch.succeeds("export run --out second-base");
    let limited = "--data 3.csv --date 2026-03-05 --table-max-keys 50";
    scratch.succeeds(&format!("launch --ranks 1 --servers 2 -- {later} {limited}"));
    scratch.succeeds("export run --delta --out third --table-memory 2KiB");
    for delta in ["second", "third"].map(|export| manifest(&scratch, export)) {
        assert!(number(&delta["removed"]) > 0.0 && delta["complete"] == false, "{delta}");
    }
    assert_eq!(names(&scratch, "run").iter().filter(|name| name.ends_with(".keys")).count(), 1);
    assert_serves(&scratch, "all.csv", "first second third", "run");
    assert_serves(&scratch, "all.csv", "second-base third", "run");
    assert_refused(&scratch, "all.csv first third", "chain is broken");
    assert_refused(&scratch, "all.csv first second second", "chain is broken");
    assert_refused(&scratch, "all.csv second third", "start with a base");
    for needed in ["first", "second", "second-base"] {
        scratch.fails(&format!("export run --delta --out {needed} --overwrite"), 2, &["never replaces"]);
    }
    scratch.succeeds("export run --delta --out third --overwrite");
    scratch.succeeds("export run --out third --overwrite");
    assert_eq!(names(&scratch, "third"), names(&scratch, "first"));
}

#[test]
fn a_delta_follows_a_first_date_a_new_decay_and_an_extended_run() {
    let scratch = with_days();
    scratch.succeeds(&format!("{TRAIN} --data 1.csv --cvm --steps 20 --out a"));
    scratch.fails("export a --delta --out x", 2, &["no parent"]);
    scratch.succeeds("export a --out early");
    scratch.succeeds(&format!("{TRAIN} --data 1.csv --cvm --out a --resume"));
    scratch.succeeds("export a --out base");
    let second = format!("{TRAIN} --data 2.csv --init-from a --date 100 --out b");
    scratch.succeeds(&format!("{second} --steps 3"));
    fs::remove_dir_all(scratch.path("a")).unwrap();
    scratch.succeeds(&format!("{second} --resume --shrink"));
    scratch.succeeds("export b --delta --out to-b");
    assert_refused(&scratch, "all.csv early to-b", "chain is broken");
    scratch.succeeds(&format!("{TRAIN} --data 3.csv --init-from b --date 130 --out c"));
    scratch.succeeds("export c --delta --out to-c");
    assert_serves(&scratch, "all.csv", "base to-b to-c", "c");
    scratch.succeeds(&format!("{TRAIN} --data 3.csv --steps 0 --init-from c --table-decay 0.9 --out d"));
    scratch.succeeds("export d --delta --out to-d");
    assert_serves(&scratch, "all.csv", "base to-b to-c to-d", "d");
}

#[test]
fn filtered_deltas_add_up_to_the_filtered_base() {
    let (scratch, filter) = (with_days(), "--min-score 3 --max-unseen-days 40");
    scratch.succeeds(&format!("{TRAIN} --data 1.csv --date 10 --out a"));
    scratch.succeeds(&format!("{TRAIN} --data 3.csv --init-from a --date 40 --out b"));
    for words in ["a --out base", "b --delta --out delta", "b --out whole"] {
        scratch.succeeds(&format!("export {words} {filter}"));
    }
    assert!(number(&manifest(&scratch, "delta")["removed"]) > 0.0);
    assert_alike(&served(&scratch, "all.csv base delta"), &served(&scratch, "all.csv whole"));
}

#[test]
fn runs_and_exports_of_format_1_start_a_chain() {
    let scratch = Scratch::new();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored-days/format-1"), &scratch.path(""));
    assert_serves(&scratch, "monday.csv", "base delta", "tuesday");
    scratch.succeeds("train --data wednesday.csv --init-from tuesday --date 2026-03-09 --shrink --out new");
    scratch.succeeds("export new --delta --out newest");
    assert_serves(&scratch, "monday.csv", "base delta newest", "new");
    assert_refused(&scratch, "monday.csv base newest", "chain is broken");
    scratch.fails("export tuesday --delta --out base --overwrite", 2, &["never replaces"]);
    scratch.succeeds("export monday --out base --overwrite");
    scratch.succeeds("export tuesday --delta --out delta --overwrite");
    assert_serves(&scratch, "monday.csv", "base delta newest", "new");
}

#[test]
fn the_documented_keys_are_the_trainers() {
    let scratch = Scratch::new();
    let table = |values: &[&str]| {
        let rows = (0..160).map(|row| format!("{},{}\n", values[row % values.len()], row % 2));
        format!("word,label\n{}", rows.collect::<String>())
    };
    let cases: [[&[&str]; 2]; 2] = [
        [
            &["ﬁne", "ＡＢ", "x²", "107", "true", "8"],
            &["ﬁne", "fine", "AB", "ＡＢ", "x²", "107.0", "True", "NA"],
        ],
        [&["02134", "00501"], &["2134", "501.0", "02134"]],
    ];
    for [trained, new] in cases {
        scratch.write("train.csv", table(trained));
        scratch.write("new.csv", table(new));
        scratch.succeeds(&format!("{TRAIN} --data train.csv --sparse word --out run --overwrite"));
        scratch.succeeds("export run --out base --overwrite");
        assert_serves(&scratch, "new.csv", "base", "run");
    }
}

#[test]
fn a_kill_or_a_full_disk_at_every_point_leaves_one_whole_export() {
    let scratch = with_days();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults.c");
    let mut compile = Command::new("cc");
    finish(compile.args(["-shared", "-fPIC", "-w", "-o"]).arg(scratch.path("faults.so")).arg(source), 0);
    scratch.succeeds(&format!("{TRAIN} --data 2.csv --out a"));
    scratch.succeeds(&format!("{TRAIN} --data 3.csv --init-from a --out b"));
    scratch.succeeds("export b --delta --out old");
    scratch.succeeds("export a --out new");
    let contents = |folder: &str| {
        ["export.json", "table.bin", "removed.bin", "model.onnx", "weights.safetensors"]
            .map(|name| fs::read(scratch.path(&format!("{folder}/{name}"))).ok())
    };
    for is_full in [false, true] {
        let points = (1..).take_while(|point| {
            let _ = fs::remove_dir_all(scratch.path("out"));
            copy(&scratch.path("old"), &scratch.path("out"));
            let mut command = scratch.command("export a --out out --overwrite");
            command.env("LD_PRELOAD", scratch.path("faults.so")).env("FAULT_AT", point.to_string());
            let output = command.envs(is_full.then_some(("FAULT_FULL", "1"))).output().unwrap();
            assert!([contents("old"), contents("new")].contains(&contents("out")), "point {point}");
            scratch.succeeds("export a --out out --overwrite");
            assert!(contents("out") == contents("new") && names(&scratch, "out") == names(&scratch, "new"));
            !output.status.success()
        });
        assert!(points.count() >= 25);
    }
}

#[test]
fn the_folder_keeps_its_place_its_modes_and_other_files() {
    let scratch = with_days();
    scratch.succeeds(&format!("{TRAIN} --data 2.csv --out a"));
    scratch.succeeds(&format!("{TRAIN} --data 3.csv --init-from a --out b"));
    symlink("real", scratch.path("link")).unwrap();
    scratch.succeeds("export b --out link");
    scratch.write("real/notes/today.txt", "mine");
    scratch.write("real/removed.bin", "mine");
    fs::set_permissions(scratch.path("real/table.bin"), Permissions::from_mode(0o640)).unwrap();
    scratch.fails("export b --delta --out link --overwrite", 1, &["removed.bin"]);
    finish(scratch.command("export ../a --out . --overwrite").current_dir(scratch.path("real")), 0);
    scratch.succeeds("export a --out link/ --overwrite");
    assert!(scratch.path("link").is_symlink());
    assert_eq!([scratch.text("real/notes/today.txt"), scratch.text("real/removed.bin")], ["mine"; 2]);
    assert_eq!(scratch.path("real/table.bin").symlink_metadata().unwrap().permissions().mode(), 0o100_640);

    let script = "mkdir -p disk && mount -t tmpfs -o size=128k none disk && mkdir disk/lost+found \
        && \"$0\" export a --out disk && \"$0\" export b --out disk --overwrite && cp -r disk before \
        && ! cat /dev/zero > disk/lost+found/filler; \"$0\" export a --out disk --overwrite; code=$?; \
        rm disk/lost+found/filler; diff -r disk before && exit $code; exit 9";
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_oarlock")]).current_dir(scratch.path(""));
    assert!(finish(&mut command, 1).stderr.contains("cannot write disk/table.bin"));
}
