//! A run's folder never loses an earlier run or someone else's files.

mod common;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use common::{Scratch, clicks, finish};

const TRAIN: &str = "train --data data.csv --model mlp:4 --out run";
const CTR: &str = "train --data clicks.csv --model ctr:4 --batch 16 --out run";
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
    for name in [
        "run/run.json",
        "run/weights.safetensors",
        "run/metrics.jsonl",
        "run/model.onnx",
        "run/run.json.partial",
        "run/metrics.jsonl.partial",
        "run/checkpoints",
        "run",
    ] {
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

fn tree(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| [tree(&path), vec![path]].concat()).collect()
}

#[test]
fn others_files_outlive_resuming_pruning_and_overwriting() {
    let scratch = Scratch::with_points();
    scratch.write("clicks.csv", clicks(0..75));
    scratch.succeeds(&format!("{CTR} --steps 2"));
    let theirs = [
        "model.onnx",
        "model.onnx.data",
        "model.onnx.partial",
        "weights.safetensors.partial",
        "metrics.jsonl.copy",
        "tensorboard/events.out.tfevents.1798218175.oarlock",
        "checkpoints/step-1/model.pt",
        "checkpoints/step-900/checkpoint.json",
        "checkpoints/step-00000002/notes.txt",
        "checkpoints/step-00000003/state.bin",
        "checkpoints/step-00000004.partial/state.bin",
        "checkpoints/step-00000900/checkpoint.json",
    ]
    .map(|name| format!("run/{name}"));
    theirs.iter().for_each(|name| scratch.write(name, "theirs"));
    let often = "--checkpoint-every 1 --keep-checkpoints 1";
    assert!(scratch.succeeds(&format!("{CTR} --steps 3 --resume {often}")).stderr.contains("after step 2"));
    assert!(scratch.succeeds(&format!("{CTR} --steps 5 --resume {often}")).stderr.contains("after step 3"));
    scratch.succeeds(&format!("{CTR} --steps 4 --overwrite {often}"));
    scratch.fails(&format!("{TRAIN} --overwrite"), 1, &["run/model.onnx is not from"]);
    theirs.iter().for_each(|name| assert_eq!(scratch.text(name), "theirs", "{name}"));
    let states =
        tree(&scratch.path("run/checkpoints")).into_iter().filter(|path| path.ends_with("table.bin"));
    assert_eq!(Vec::from_iter(states), [scratch.path("run/checkpoints/step-00000004/table.bin")]);
}

#[test]
fn a_file_put_in_the_place_of_a_result_is_kept() {
    let scratch = Scratch::with_points();
    scratch.write("clicks.csv", clicks(0..75));
    scratch.succeeds(&format!("{TRAIN} --steps 1"));
    scratch.write("run/model.onnx", "theirs");
    scratch.fails(&format!("{TRAIN} --overwrite"), 1, &["run/model.onnx", "changed"]);
    scratch.succeeds(&format!("{CTR} --steps 1 --overwrite"));
    assert_eq!(scratch.text("run/model.onnx"), "theirs");
    fs::remove_file(scratch.path("run/model.onnx")).unwrap();
    scratch.succeeds(&format!("{TRAIN} --steps 1 --overwrite"));
    assert!(!scratch.path("run/table.bin").exists());
}

#[test]
fn a_run_of_format_1_is_overwritten_without_others_files() {
    for (kind, theirs) in
        [("ctr", "run/model.onnx.data"), ("mlp", "run/table.bin"), ("onnx", "run/model.onnx.data")]
    {
        let scratch = Scratch::with_points();
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stored/format-1/{kind}/run"));
        finish(Command::new("cp").arg("-r").arg(stored).arg(scratch.path("run")), 0);
        scratch.write(theirs, "theirs");
        scratch.succeeds(&format!("{TRAIN} --steps 2 --overwrite"));
        assert_eq!(scratch.text(theirs), "theirs");
        assert_eq!(scratch.path("run/table.bin").exists(), kind == "mlp");
        assert!(!scratch.path("run/checkpoints/step-00000007").exists());
        assert_eq!(scratch.path("run/tensorboard").read_dir().unwrap().count(), 1);
    }
}

#[test]
fn a_private_run_stays_private() {
    let scratch = Scratch::with_points();
    scratch.write("clicks.csv", clicks(0..75));
    scratch.succeeds(&format!("{TRAIN} --steps 1"));
    let files = || tree(&scratch.path("run")).into_iter().filter(|path| path.is_file());
    files().for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap());
    fs::set_permissions(scratch.path("run/report.html"), Permissions::from_mode(0o664)).unwrap();
    let check = || {
        for path in files() {
            let expected = if path.ends_with("report.html") { 0o664 } else { 0o600 };
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, expected, "{}", path.display());
        }
    };
    scratch.succeeds(&format!("{TRAIN} --steps 3 --resume --checkpoint-every 1"));
    check();
    scratch.fails(&format!("{TRAIN} --overwrite {DIVERGE}"), 1, &["training stopped"]);
    scratch.succeeds(&format!("{CTR} --steps 2 --overwrite --shrink"));
    check();
}

#[test]
fn damaged_or_exchanged_weights_are_refused() {
    let scratch = Scratch::with_points();
    scratch.succeeds(&format!("{TRAIN} --steps 1"));
    let other = scratch.trained_weights("--data data.csv --model mlp:4 --steps 2");
    let mut damaged = scratch.bytes("run/weights.safetensors");
    let at = damaged.len() - 4;
    damaged[at] ^= 1;
    scratch.write("copy.safetensors", &damaged);
    scratch.fails(
        "train --data data.csv --model mlp:4 --init copy.safetensors",
        1,
        &["copy.safetensors", "damaged"],
    );
    for weights in [other, damaged] {
        scratch.write("run/weights.safetensors", weights);
        scratch.fails("eval run --data data.csv", 1, &["weights.safetensors", "damaged"]);
    }
    scratch.succeeds(&format!("{TRAIN} --steps 1 --resume"));
    scratch.succeeds("eval run --data data.csv");
}

#[test]
fn no_file_of_a_run_shows_an_absolute_path() {
    let scratch = Scratch::with_points();
    let here = scratch.path("").display().to_string();
    scratch.succeeds(&format!(
        "train --data {here}data.csv --eval-data={here}data.csv --steps 2 --out {here}run --trace={here}run/trace.json"
    ));
    assert!(scratch.text("run/report.html").contains("--eval-data=…/data.csv"));
    for path in tree(&scratch.path("run")).iter().filter(|path| path.is_file()) {
        assert!(!String::from_utf8_lossy(&fs::read(path).unwrap()).contains(&here), "{}", path.display());
    }
}
