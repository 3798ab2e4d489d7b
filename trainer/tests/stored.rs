//! Run folders and checkpoints that earlier versions wrote. Never change or remove one in `stored/`:
//! a new format version adds a folder beside them.
//!
//! Each case holds a `run` that stopped in mid-epoch after 7 updates, its `data.csv`, the `options`
//! that it must be resumed with, its `predictions.csv`, and `later.jsonl`: the metrics of 12 unbroken updates.
//! A click model's case may also hold the run's `export`.

mod common;

use std::path::Path;
use std::process::Command;

use common::{Scratch, assert_close, finish, number};

/// The amounts, or the probabilities beside each class.
fn numbers(text: &str) -> Vec<f64> {
    let of_line = |line: &str| line.split_once(',').map_or(line, |(_, rest)| rest).to_owned();
    let lines: Vec<_> = text.lines().skip(1).map(of_line).collect();
    lines.iter().flat_map(|line| line.split(',')).map(|cell| cell.parse().unwrap()).collect()
}

#[track_caller]
fn assert_all_close(found: &[f64], expected: &[f64]) {
    assert!(found.len() == expected.len() && !found.is_empty());
    found.iter().zip(expected).for_each(|(&found, &expected)| assert_close(found, expected));
}

#[test]
fn stored_runs_predict_continue_and_resume() {
    let list = |folder: &Path| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = list(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored"))
        .flat_map(|version| list(&version))
        .collect();
    assert!(cases.len() >= 3);
    for case in cases {
        println!("{}", case.display());
        let scratch = Scratch::new();
        finish(Command::new("cp").arg("-r").arg(case.join(".")).arg(scratch.path("")), 0);
        scratch.succeeds("predict run --data data.csv --out found.csv");
        assert_all_close(&numbers(&scratch.text("found.csv")), &numbers(&scratch.text("predictions.csv")));
        if scratch.path("run/table.bin").exists() {
            scratch.succeeds("export run --out exported");
        }
        if scratch.path("export").exists() {
            assert!(scratch.bytes("export/table.bin") == scratch.bytes("exported/table.bin"));
            scratch.fails("export run --out export", 2, &["already holds an export"]);
            scratch.succeeds("export run --out export --overwrite");
        }
        scratch.succeeds("train --data data.csv --init-from run --steps 1");

        scratch.succeeds(&format!(
            "train --data data.csv --out run --resume --steps 12 {}",
            scratch.text("options")
        ));
        let loss = |line: &str| number(&serde_json::from_str::<serde_json::Value>(line).unwrap()["loss"]);
        assert_all_close(
            &scratch.losses("run"),
            &scratch.text("later.jsonl").lines().map(loss).collect::<Vec<_>>(),
        );
    }
}
