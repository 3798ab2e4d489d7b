//! What `oarlock train` and `oarlock graph` do with good input.

mod common;

use common::{Scratch, assert_close, gzip, number, weights_file};
use serde_json::json;

#[test]
fn the_default_run_learns_the_digits() {
    let summary = Scratch::new().summary("train");
    assert_eq!((&summary["rows"], &summary["eval"]["rows"]), (&json!(20 * 1438), &json!(359)));
    assert!(number(&summary["eval"]["accuracy"]) >= 0.95, "{summary}");
    assert!(number(&summary["samples_per_second"]) > 0.0);
    assert!(summary["eval"].get("auc").is_none());
}

#[test]
fn threads_and_buckets_leave_the_bits_alone() {
    let scratch = Scratch::new();
    let run = |options: &str| {
        let common = "--model mlp:24,16 --steps 30 --places 3 --clip-norm 0.5";
        (scratch.trained_weights(&format!("{common} {options}")), scratch.losses("latest"))
    };
    let expected = run("--threads 1");
    for options in
        ["--threads 2", "--threads 8", "--bucket-bytes 1", "--bucket-bytes 2000 --threads 3", "--no-fuse"]
    {
        assert!(run(options) == expected, "{options}");
    }
    assert!(run("--seed 1") != expected);
}

#[test]
fn shuffled_batches_do_not_depend_on_places_or_merging() {
    let scratch = Scratch::with_points();
    let losses = |options: &str| {
        scratch
            .trained_weights(&format!("--data data.csv --model mlp:4 --epochs 3 --optimizer sgd {options}"));
        scratch.losses("latest")
    };
    let expected = losses("--places 1 --batch 14");
    for options in ["--places 5 --batch 14", "--places 8 --batch 7 --merge-steps 2"] {
        let found = losses(options);
        assert_eq!(found.len(), expected.len());
        found.iter().zip(&expected).for_each(|(&found, &expected)| assert_close(found, expected));
    }
    let frozen = losses("--batch 14 --lr 0");
    assert_ne!(frozen[..5], frozen[5..10], "each epoch has its own order");
    let frozen = losses("--batch 14 --lr 0 --no-shuffle");
    assert_eq!(frozen[..5], frozen[5..10]);
}

#[test]
fn steps_cut_a_run_short_without_changing_it() {
    let scratch = Scratch::with_points();
    let train = "train --data data.csv --model mlp:4 --batch 16 --merge-steps 2";
    scratch.succeeds(&format!("{train} --epochs 3 --out whole"));
    let summary = scratch.summary(&format!("{train} --steps 3 --out part"));
    assert_eq!(scratch.steps("part"), scratch.steps("whole")[..3]);
    let rows: Vec<_> = scratch.steps("part").iter().map(|step| number(&step["rows"])).collect();
    assert_eq!(rows, [32.0, 28.0, 32.0]);
    assert_eq!((&summary["steps"], &summary["rows"]), (&json!(3), &json!(92)));
    assert_eq!(scratch.summary(&format!("{train} --steps 50"))["steps"], 50);
    assert_eq!(scratch.summary(&format!("{train} --steps 50 --epochs 1"))["steps"], 2);
}

#[test]
fn a_weight_counts_like_repeated_rows() {
    let scratch = Scratch::new();
    scratch.write("weighted.csv", "x,w,label\n1,3,0\n2,1,1\n3,2,0\n9,0,1\n4,1,1\n");
    scratch.write("repeated.csv", "x,label\n1,0\n1,0\n1,0\n2,1\n3,0\n3,0\n4,1\n");
    let run = |name: &str, options: &str| {
        let data = format!("--data {name}.csv --eval-data {name}.csv --out {name}");
        scratch.summary(&format!("train {data} --model mlp:4 --scale none --places 3 --lr 0.05 {options}"))
    };
    let (weighted, repeated) = (run("weighted", "--weight w"), run("repeated", ""));
    for metric in ["loss", "accuracy", "auc"] {
        assert_close(number(&weighted["eval"][metric]), number(&repeated["eval"][metric]));
    }
    assert_close(scratch.losses("weighted")[19], scratch.losses("repeated")[19]);
}

#[test]
fn an_update_with_no_weight_is_skipped_aloud() {
    let scratch = Scratch::new();
    scratch.write("data.csv", "x,w,label\n1,0,0\n2,1,1\n");
    let summary = scratch.summary("train --data data.csv --weight w --model mlp: --batch 1 --epochs 1");
    assert_eq!((&summary["rows"], &summary["skipped_weightless"]), (&json!(1), &json!(1)));
}

#[test]
fn a_non_finite_gradient_stops_the_run_or_is_skipped() {
    let scratch = Scratch::new();
    scratch.write("clean.csv", "x,y\n1,2\n2,3\n");
    scratch.write("spiked.csv", "x,y\n1,2\n1e30,1\n2,3\n");
    scratch.write("init", weights_file(&[("0.weight", &[1, 1], &[1.0]), ("0.bias", &[1], &[0.0])]));
    let options = "--model mlp: --init init --loss mse --scale none --batch 1 --epochs 1 --no-shuffle";
    scratch.fails(&format!("train --data spiked.csv {options}"), 1, &["step 2", "0.weight"]);

    let summary =
        scratch.summary(&format!("train --data spiked.csv {options} --on-non-finite skip --out run"));
    assert_eq!((&summary["rows"], &summary["skipped_non_finite"]), (&json!(2), &json!(1)));
    assert_eq!(scratch.steps("run")[1], json!({"step": 2, "loss": null, "rows": 1, "skipped": true}));
    let clean = scratch.trained_weights(&format!("--data clean.csv {options}"));
    assert_eq!(scratch.bytes("run/weights.safetensors"), clean);
}

fn idx(shape: &[u32], values: &[u8]) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, 8, shape.len() as u8].into_iter().chain(sizes).chain(values.iter().copied()).collect()
}

#[test]
fn an_idx_folder_is_pixels_over_255_with_its_own_test_split() {
    let scratch = Scratch::new();
    let images = idx(&[3, 1, 2], &[255, 0, 0, 255, 51, 102]);
    scratch.write("idx/train-images-idx3-ubyte.gz", gzip(&images));
    scratch.write("idx/train-labels-idx1-ubyte", idx(&[3], &[0, 1, 1]));
    scratch.write("idx/t10k-images.idx3-ubyte", idx(&[2, 1, 2], &[255, 51, 0, 204]));
    scratch.write("idx/t10k-labels-idx1-ubyte.gz", gzip(idx(&[2], &[0, 1])));
    scratch.write("same.csv", "1,0,0\n0,1,1\n0.2,0.4,1\n");

    let summary = scratch.summary("train --data idx --model mlp:3 --out run");
    assert_eq!(summary["eval"]["rows"], 2);
    assert_eq!(scratch.summary("eval run --data idx")["eval"], summary["eval"]);
    let from_table = scratch.trained_weights("--data same.csv --scale none --model mlp:3");
    assert_eq!(scratch.bytes("run/weights.safetensors"), from_table);

    scratch.fails("train --data idx --scale log", 2, &["--scale is for tables"]);
    scratch.fails("eval run --data same.csv", 1, &["IDX"]);
    scratch.write("idx/t10k-labels-idx1-ubyte.gz", gzip(idx(&[2], &[0, 7])));
    scratch.fails("train --data idx", 1, &["t10k-labels-idx1-ubyte.gz, label 2", "out of range"]);
    scratch.write("idx/train-labels-idx1-ubyte", idx(&[2], &[0, 1]));
    scratch.fails("train --data idx", 1, &["train-labels", "expected 3 labels"]);
    scratch.write("idx/train-images-idx3-ubyte.gz", gzip(&images[..images.len() - 1]));
    scratch.fails("train --data idx", 1, &["train-images", "truncated", "needs 6 bytes, found 5"]);
    scratch.write("idx/train-images-idx3-ubyte.gz", idx(&[u32::MAX; 3], &[0]));
    scratch.fails("train --data idx", 1, &["train-images", "past the limit"]);
}

#[test]
fn the_graph_shows_the_chosen_strategy() {
    let scratch = Scratch::new();
    scratch.succeeds("graph --model mlp:4 --places 2 --json --timeout 5 --checkpoint-every 5 --out step.dot");
    assert!(scratch.text("step.dot").starts_with("digraph"));
    scratch.succeeds("graph --model mlp:4 --places 2 --out all.txt");
    scratch.succeeds("graph --model mlp:4 --places 2 --strategy reduce --out owned.txt");
    assert!(!scratch.text("all.txt").contains("broadcast"));
    assert!(scratch.text("owned.txt").contains("broadcast"));
}

#[test]
fn closed_streams_are_not_a_failure() {
    let scratch = Scratch::with_points();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = scratch.command("train --data data.csv --steps 2 --out run");
    let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert_eq!(status.code(), Some(0));
    assert_eq!(scratch.steps("run").len(), 2);
}
