use std::fs;

use crate::common::{Scratch, assert_close, number, read_weights, weights_file};
use crate::{with_case, write_models};

const TRAIN: &str = "train --model model.onnx --data data.safetensors --batch 16 --places 2";

#[test]
fn a_run_needs_the_models_file_no_more() {
    let scratch = with_case("onnx-batch-norm-script");
    let whole = scratch.trained_weights(&format!("{TRAIN} --steps 12").replace("train ", ""));
    scratch.succeeds(&format!("{TRAIN} --steps 5 --out run"));
    scratch.succeeds(&format!("{} --out graph.txt", TRAIN.replace("train", "graph")));
    assert!(scratch.text("graph.txt").contains("batch_norm"));
    scratch.fails(&format!("{TRAIN} --merge-steps 2"), 1, &["merge"]);

    fs::copy(with_case("onnx-dcn-script").path("model.onnx"), scratch.path("model.onnx")).unwrap();
    scratch.fails(&format!("{TRAIN} --out run --resume"), 2, &["--model differs"]);
    fs::remove_file(scratch.path("model.onnx")).unwrap();
    scratch.succeeds(&format!("{TRAIN} --steps 12 --out run --resume"));
    assert!(scratch.bytes("run/weights.safetensors") == whole);

    let loss =
        |run: &str| number(&scratch.summary(&format!("eval {run} --data data.safetensors"))["eval"]["loss"]);
    scratch.succeeds("train --init-from run --data data.safetensors --epochs 9 --out more");
    assert!(loss("more") < loss("run"));
    scratch.succeeds("graph --init-from run --data data.safetensors --out graph.dot");
}

#[test]
fn frozen_weights_stay_and_init_replaces_some() {
    let scratch = with_case("onnx-batch-norm-script");
    scratch.write("init.safetensors", weights_file(&[("top.0.bias", &[4], &[1.0, 2.0, 3.0, 4.0])]));
    let weights = |options: &str| {
        scratch.succeeds(&format!("{TRAIN} --out run --overwrite --init init.safetensors {options}"));
        read_weights(&scratch.path("run/weights.safetensors"))
    };
    let before = weights("--steps 0");
    assert_eq!(before["top.0.bias"], [1.0, 2.0, 3.0, 4.0]);
    let after = weights("--steps 3 --optimizer adamw --freeze embedding.weight,fields.*");
    for (name, values) in &after {
        assert_eq!(
            *values == before[name],
            name == "embedding.weight" || name.starts_with("fields."),
            "{name}"
        );
    }
    scratch.fails(&format!("{TRAIN} --init-from run --freeze top.*"), 2, &["--freeze differs"]);
    scratch.write("init.safetensors", weights_file(&[("other", &[1], &[1.0])]));
    scratch.fails(&format!("{TRAIN} --init init.safetensors"), 1, &["\"other\" is not in the model"]);
}

/// A model that was exported in either mode trains with dropout, and is scored without.
#[test]
fn dropout_follows_the_command_and_not_the_file() {
    let scratch = Scratch::with_points();
    let model = |training: u8| {
        format!(
            "g (float[n,2] x) => (float[n] y) <float[2,8] w = {{}}, float[8] label = {{}}, float rate = {{0.5}},
                bool training = {{{training}}}> {{
                h = MatMul(x, w) d = Dropout(h, rate, training) y = MatMul(d, label) }}"
        )
    };
    write_models(&scratch, &[("0.onnx", &model(0)), ("1.onnx", &model(1))]);
    for file in ["0.onnx", "1.onnx"] {
        let losses = |places: usize| {
            let options = format!("--lr 0 --batch 60 --steps 2 --no-shuffle --places {places} --overwrite");
            scratch.succeeds(&format!("train --model {file} --data data.csv --out run {options}"));
            scratch.losses("run")
        };
        let (one, three) = (losses(1), losses(3));
        assert!((one[0] - one[1]).abs() > 1e-3, "{one:?}");
        one.iter().zip(three).for_each(|(&one, three)| assert_close(three, one));
        crate::serving::check_table(&scratch, "run", "data.csv");
    }
}

#[test]
fn adam_shuffling_dropout_and_a_schedule_resume_bit_for_bit() {
    let scratch = Scratch::with_points();
    let model = "g (float[n,2] x) => (float[n] y) <float[2,8] w = {}, float[8] v = {}, float rate = {0.5}> {
        h = MatMul(x, w) d = Dropout(h, rate) y = MatMul(d, v) }";
    write_models(&scratch, &[("model.onnx", model)]);
    for launch in ["", "launch --ranks 2 --servers 2 --"] {
        let train = format!(
            "{launch} train --model model.onnx --data data.csv --batch 13 --places 2 --lr 0.05 \
             --warmup-steps 3 --lr-schedule cosine --epochs 5"
        );
        scratch.succeeds(&format!("{train} --steps 20 --out whole --overwrite"));
        scratch.succeeds(&format!("{train} --steps 7 --out parts --overwrite"));
        scratch.succeeds(&format!("{train} --steps 20 --out parts --resume"));
        for file in ["state.bin", "metrics.jsonl", "model.onnx"] {
            assert!(
                scratch.bytes(&format!("parts/{file}")) == scratch.bytes(&format!("whole/{file}")),
                "{file}"
            );
        }
    }
}
