//! The default layout, fusion and precision, from the command line.

mod common;

use common::{Scratch, number};
use oarlock_fit::config::{Places, StepSize};

#[test]
fn fusion_and_threads_change_no_bit_of_the_default_layout() {
    let scratch = Scratch::new();
    let weights = |options: &str| scratch.trained_weights(&format!("--batch 256 --steps 4 {options}"));
    let default = weights("");
    for options in ["--threads 1", "--threads 7", "--no-op-fusion"] {
        assert!(weights(options) == default, "{options}");
    }
}

#[test]
fn the_graph_shows_what_is_fused() {
    let scratch = Scratch::new();
    scratch.succeeds("graph --places 2 --out fused.dot");
    scratch.succeeds("graph --places 2 --no-op-fusion --out plain.dot");
    assert!(scratch.text("fused.dot").contains("matmul+add+relu"));
    assert!(scratch.text("plain.dot").contains("(relu)") && !scratch.text("plain.dot").contains("matmul+"));
}

#[test]
fn bf16_comes_close_to_f32_and_a_resumed_run_keeps_it() {
    let scratch = Scratch::new();
    let [exact, rounded] = ["f32", "bf16"].map(|precision| {
        let summary = scratch.summary(&format!("train --epochs 3 --precision {precision} --out {precision}"));
        number(&summary["eval"]["loss"])
    });
    assert!(exact != rounded && (exact - rounded).abs() < 0.02 * exact, "{exact} and {rounded}");
    scratch.fails("train --epochs 4 --out bf16 --resume", 2, &["--precision"]);
    scratch.succeeds("train --epochs 4 --precision bf16 --out bf16 --resume");
}

#[test]
fn the_default_places_follow_the_batch_the_model_and_the_cores() {
    let places = |rows, parameters, values_per_row, cores| match Places::for_step(
        StepSize { rows, parameters, values_per_row },
        cores,
    ) {
        Places::Cpu(count) => count,
        other => panic!("{other:?}"),
    };
    assert_eq!([2, 16, 256].map(|cores| places(64, 235_000, 400, cores)), [2, 4, 4]);
    assert_eq!([1, 16, 256].map(|cores| places(1024, 235_000, 400, cores)), [1, 16, 64]);
    assert_eq!([places(64, 100, 10, 64), places(1, 1 << 30, 10, 64), places(0, 0, 0, 1)], [1, 1, 1]);
    assert_eq!([1, 2].map(|cores| places(256, 165_000, 100_000, cores)), [1, 8]);
}
