//! `--validation` and `--patience`.

mod common;

use common::{Scratch, clicks, number};
use serde_json::Value;

/// Both soon learn their rows by heart.
const MLP: &str =
    "--data clicks.csv --ignore user,tags --model mlp:64,64 --lr 0.05 --batch 8 --validation 0.25";
const CTR: &str = "--data clicks.csv --list-separator | --model ctr:16 --lr 0.03 --sparse-lr 1 --batch 16 --validation 0.25";

fn with_clicks() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("clicks.csv", clicks(3000..3240));
    scratch
}

fn validation_losses(scratch: &Scratch, run: &str) -> Vec<f64> {
    let metrics = scratch.text(&format!("{run}/metrics.jsonl"));
    let lines = metrics.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter_map(|line| line["validation"]["loss"].as_f64()).collect()
}

fn predictions(scratch: &Scratch, run: &str) -> String {
    scratch.succeeds(&format!("predict {run} --data clicks.csv --out guess.csv"));
    scratch.text("guess.csv")
}

#[test]
fn the_best_epochs_weights_and_table_are_kept() {
    for options in [MLP, CTR] {
        let scratch = with_clicks();
        let summary = scratch.summary(&format!("train {options} --epochs 12 --out long"));
        let losses = validation_losses(&scratch, "long");
        let best = (0..12).min_by(|&one, &other| losses[one].total_cmp(&losses[other])).unwrap();
        assert!(best < 11 && summary["kept"]["epoch"] == best + 1, "{summary}");
        assert_eq!(number(&summary["validation"]["loss"]), losses[best]);
        let held = number(&summary["validation"]["rows"]);
        assert!((58.0..=62.0).contains(&held) && number(&summary["rows"]) == 12.0 * (240.0 - held));

        scratch.succeeds(&format!("train {options} --epochs {} --out short", best + 1));
        assert_eq!(predictions(&scratch, "long"), predictions(&scratch, "short"));
        scratch.succeeds("train --data clicks.csv --init-from long --steps 0 --out next");
        assert_eq!(predictions(&scratch, "next"), predictions(&scratch, "short"));
    }
}

#[test]
fn patience_ends_a_run_whether_or_not_it_was_resumed() {
    for options in [MLP, CTR] {
        let (scratch, train) = (with_clicks(), format!("train {options} --epochs 100 --patience 3"));
        let summary = scratch.summary(&format!("{train} --out run"));
        assert_eq!(validation_losses(&scratch, "run").len() as f64, number(&summary["kept"]["epoch"]) + 3.0);

        // This stops within an epoch, after the best one.
        let pause = number(&summary["steps"]) - 5.0;
        scratch.succeeds(&format!("{train} --steps {pause} --out resumed"));
        for _ in 0..2 {
            let resumed = scratch.summary(&format!("{train} --resume --out resumed"));
            assert_eq!((&resumed["steps"], &resumed["kept"]), (&summary["steps"], &summary["kept"]));
            assert_eq!(predictions(&scratch, "resumed"), predictions(&scratch, "run"));
        }
    }
}

#[test]
fn ranks_with_servers_keep_the_same_epoch() {
    let (scratch, train) = (with_clicks(), format!("train {CTR} --epochs 100 --patience 2 --places 1"));
    let alone = scratch.summary(&format!("{train} --out alone"));
    let served = scratch.summary(&format!("launch --ranks 2 --servers 1 -- {train} --out served"));
    assert_eq!((&served["steps"], &served["kept"]["step"]), (&alone["steps"], &alone["kept"]["step"]));
    let [alone, served] = ["alone", "served"]
        .map(|run| number(&scratch.summary(&format!("eval {run} --data clicks.csv"))["eval"]["loss"]));
    assert!((alone - served).abs() < 1e-3, "{alone} and {served}");
}

#[test]
fn sorted_rows_and_rare_classes_are_held_out_evenly() {
    let scratch = Scratch::new();
    let rows: String = (0..1000).map(|row| format!("{},{}\n", row % 7, u8::from(row >= 990))).collect();
    scratch.write("sorted.csv", format!("x,label\n{rows}"));
    for seed in 0..4 {
        let summary = scratch.summary(&format!(
            "train --data sorted.csv --model mlp:4 --epochs 2 --lr 0.1 --validation 0.2 --seed {seed}"
        ));
        let misses =
            (1.0 - number(&summary["validation"]["accuracy"])) * number(&summary["validation"]["rows"]);
        assert!((0.9..3.1).contains(&misses), "{summary}");
    }
}

#[test]
fn shares_that_cannot_work_are_refused() {
    let scratch = Scratch::with_points();
    scratch.fails("train --data data.csv --validation 1", 2, &["--validation", "below 1"]);
    scratch.fails("train --data data.csv --validation 0.000001", 1, &["none to validate with"]);
    scratch.fails("train --data data.csv --model mlp --patience 2", 2, &["--patience", "--validation"]);
    scratch.succeeds("train --data data.csv --model mlp:4 --validation 0.2 --steps 1 --out run");
    scratch.fails(
        "train --data data.csv --model mlp:4 --validation 0.3 --resume --out run",
        2,
        &["--validation was 0.2"],
    );
}
