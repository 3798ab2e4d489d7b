//! Models with their own loss, and models whose rows meet, train as in PyTorch. `make_losses.py` writes them.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;

use crate::common::{Scratch, assert_close, finish, number, python, read_weights};
use crate::{repository, write_models};

const TRAIN: &str = "train --model model.onnx --data data.safetensors --optimizer sgd --lr 0.2 --steps 5 \
                     --no-shuffle --out run --overwrite";

#[derive(Deserialize)]
struct Expected {
    /// Of each update, and then of all rows.
    losses: Vec<f64>,
    /// Words of the error with merged steps, if they are refused.
    unmerged: Option<String>,
}

fn cases() -> BTreeMap<String, Expected> {
    serde_json::from_slice(&fs::read(repository("tests/reference/losses/cases.json")).unwrap()).unwrap()
}

fn with_model(file: &str) -> Scratch {
    let (scratch, folder) = (Scratch::new(), repository("tests/reference/losses"));
    fs::copy(folder.join(file), scratch.path("model.onnx")).unwrap();
    fs::copy(folder.join("data.safetensors"), scratch.path("data.safetensors")).unwrap();
    scratch
}

#[track_caller]
fn check(scratch: &Scratch, words: &str, expected: &Expected) {
    let summary = scratch.summary(&format!("{words} --eval-data data.safetensors"));
    let found = [scratch.losses("run"), vec![number(&summary["eval"]["loss"])]].concat();
    let is_close = |(found, expected): (&f64, &f64)| (found - expected).abs() <= 1e-4 * expected.abs();
    assert_eq!(found.len(), expected.losses.len());
    assert!(
        found.iter().zip(&expected.losses).all(is_close),
        "{words}: {found:?}, not {:?}",
        expected.losses
    );
}

/// Writes `part.safetensors`, which has only the tensor `x` of the data.
fn keep_only_x(scratch: &Scratch) -> Vec<f32> {
    let bytes = scratch.bytes("data.safetensors");
    let x = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensor("x").unwrap();
    let values = x.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    scratch.write("part.safetensors", safetensors::serialize([("x", x)], None).unwrap());
    values
}

/// The 21 rows come in batches of 8, 8 and 5, so places have uneven shares or none.
#[test]
fn each_loss_follows_pytorch_on_any_places_and_in_merged_steps() {
    for (file, expected) in cases() {
        println!("{file}");
        let scratch = with_model(&file);
        for places in [1, 3, 8] {
            check(&scratch, &format!("{TRAIN} --batch 8 --places {places}"), &expected);
        }
        let merged = format!("{TRAIN} --batch 2 --merge-steps 4 --places 3");
        match &expected.unmerged {
            None => check(&scratch, &merged, &expected),
            Some(cause) => {
                let code = if cause.contains("meet") { 2 } else { 1 };
                scratch.fails(&merged, code, &[cause, "merged steps"]);
            }
        }
    }
}

#[test]
fn losses_follow_pytorch_on_ranks_and_servers() {
    let (cases, gloo) = (cases(), cfg!(feature = "gloo").then_some("launch --ranks 2 --"));
    for launch in gloo.into_iter().chain(["launch --ranks 2 --servers 2 --"]) {
        for (file, options) in [
            ("tasks.onnx", "--batch 8"),
            ("tasks.onnx", "--batch 1 --merge-steps 8"),
            ("both-ways.onnx", "--batch 8"),
            ("without-duplicates.onnx", "--batch 8"),
        ] {
            check(&with_model(file), &format!("{launch} {TRAIN} {options} --places 2"), &cases[file]);
        }
    }
}

#[test]
fn a_run_resumes_and_is_scored_by_its_own_loss() {
    for file in ["tasks.onnx", "both-ways.onnx"] {
        let (scratch, expected) = (with_model(file), &cases()[file]);
        scratch.succeeds(&format!("{TRAIN} --batch 8 --places 2").replace("--steps 5", "--steps 2"));
        check(
            &scratch,
            &format!("{TRAIN} --batch 8 --places 2").replace("--overwrite", "--resume"),
            expected,
        );
        let scores = &scratch.summary("eval run --data data.safetensors --places 3")["eval"];
        assert!((number(&scores["loss"]) - expected.losses[5]).abs() < 1e-4, "{scores}");
    }
}

#[test]
fn predictions_and_the_export_need_no_labels() {
    let scratch = with_model("both-ways.onnx");
    scratch.succeeds(&format!("{TRAIN} --batch 8"));
    let (x, weights) = (keep_only_x(&scratch), read_weights(&scratch.path("run/weights.safetensors")));
    let score = |row: &[f32], class: usize| {
        let products = row.iter().zip(&weights["first.weight"][6 * class..]).map(|(&x, w)| f64::from(x) * w);
        products.sum::<f64>() + weights["first.bias"][class]
    };
    let expected: Vec<f64> = x.chunks(6).flat_map(|row| [0, 1, 2].map(|class| score(row, class))).collect();
    let assert_scores = |text: &str| {
        let found: Vec<f64> = text.trim().split([',', '\n']).map(|cell| cell.parse().unwrap()).collect();
        assert_eq!(found.len(), expected.len());
        assert!(
            found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5),
            "{found:?}, not {expected:?}"
        );
    };
    for options in ["", "--output scores"] {
        scratch.succeeds(&format!("predict run --data part.safetensors --out scores.csv {options}"));
        assert_scores(scratch.text("scores.csv").strip_prefix("scores_0,scores_1,scores_2\n").unwrap());
    }
    let serve = "import sys, numpy, onnxruntime
x = numpy.array(sys.argv[1].split(), 'float32').reshape(-1, 6)
[scores] = onnxruntime.InferenceSession('run/model.onnx').run(None, {'x': x})
print(*scores.flatten(), sep=',')";
    assert_scores(&scratch.python(serve, &[&x.iter().map(f32::to_string).collect::<Vec<_>>().join(" ")]));

    let predict = "predict run --data part.safetensors --out other.csv --output";
    scratch.fails(&format!("{predict} tower"), 2, &["no output \"tower\"", "\"scores\""]);
    scratch.fails(&format!("{predict} loss"), 1, &["\"loss\"", "batch on its first axis"]);
    scratch.fails("eval run --data part.safetensors", 1, &["expected a tensor \"shares\""]);
}

#[test]
fn a_loss_that_cannot_be_trained_is_refused_with_the_cause() {
    let scratch = with_model("by-row.onnx");
    let graph = |input: &str, output: &str, body: &str| {
        format!(
            "g (float[n,6] x, {input}) => ({output} loss) <float[6,2] w = {{}}> {{ h = MatMul(x, w) {body} }}"
        )
    };
    let entropy = "loss = SoftmaxCrossEntropyLoss(h, label)";
    let picked = "z = Constant<value_float = 0.0>() m = Greater(h, z) p = NonZero(m) i = Transpose(p) \
                  s = GatherND(h, i) loss = ReduceMax<keepdims = 0>(s)";
    let models = [
        ("wide.onnx", graph("int64[n] label", "float[n,2]", "loss = Relu(h)")),
        ("two.onnx", graph("int64[n] label", "float", entropy)),
        ("unfed.onnx", graph("int64[n] label", "float", entropy).replace("label", "click")),
        ("fixed.onnx", graph("int64[n] label", "float", entropy).replace("[n", "[1")),
        ("picked.onnx", graph("int64[n] label", "float", picked)),
        (
            "pairs.onnx",
            graph("int64[n] label", "float[n,n]", "t = Transpose(h) loss = MatMul(h, t)")
                .replace("loss", "y"),
        ),
    ];
    write_models(&scratch, &models.each_ref().map(|(name, text)| (*name, text.as_str())));
    for (options, code, parts) in [
        ("wide.onnx", 1, &["one number, or one for each row", "[batch, 2]"][..]),
        ("two.onnx", 1, &["data.safetensors, row ", "2 is out of range"]),
        ("unfed.onnx", 1, &["expected a tensor \"click\""]),
        ("fixed.onnx", 1, &["dynamic_shapes"]),
        ("picked.onnx", 1, &["ReduceMax", "multiply by the mask"]),
        ("pairs.onnx", 1, &["each pair of rows", "\"loss\""]),
        ("model.onnx --loss bce", 2, &["--loss bce does not fit"]),
        ("model.onnx --label label", 2, &["--label"]),
        ("mlp:4 --loss own", 2, &["--loss own needs"]),
    ] {
        scratch.fails(&format!("train --data data.safetensors --model {options}"), code, parts);
    }
}

#[test]
fn rows_are_weighed_only_in_a_loss_of_each_row() {
    let scratch = with_model("by-row.onnx");
    let rows = |text: String| text.lines().skip(1).map(|line| line.parse().unwrap()).collect::<Vec<f64>>();
    let summary = scratch.summary(&format!("{TRAIN} --weight label --eval-data data.safetensors"));
    scratch.succeeds("predict run --data data.safetensors --output loss --out losses.csv");
    let bytes = scratch.bytes("data.safetensors");
    let labels = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensor("label").unwrap();
    let weights: Vec<f64> =
        labels.data().as_chunks().0.iter().map(|&it| i64::from_le_bytes(it) as f64).collect();
    let total: f64 =
        rows(scratch.text("losses.csv")).iter().zip(&weights).map(|(loss, weight)| loss * weight).sum();
    assert!((number(&summary["eval"]["loss"]) - total / weights.iter().sum::<f64>()).abs() < 1e-5);

    with_model("tokens.onnx").fails(
        &format!("{TRAIN} --weight label"),
        2,
        &["--weight needs a loss for each row"],
    );
}

#[test]
fn rows_meet_in_a_model_with_a_built_in_loss() {
    let scratch = with_model("by-row.onnx");
    let model = "g (float[n,6] x) => (float[n,3] y) <float[6,3] w = {}> {
        h = MatMul(x, w) axes = Constant<value_ints = [0]>() most = ReduceMax(h, axes) y = Sub(h, most) }";
    write_models(&scratch, &[("model.onnx", model)]);
    let losses = |places: usize| {
        scratch.succeeds(&format!("{TRAIN} --batch 8 --places {places}"));
        scratch.losses("run")
    };
    losses(1).into_iter().zip(losses(3)).for_each(|(one, three)| assert_close(three, one));

    // Each batch has a row that holds the maximum of a column.
    scratch.succeeds("predict run --data data.safetensors --output y --out y.csv --places 3");
    let firsts = |line: &str| line.split(',').next().unwrap().parse().unwrap();
    let column: Vec<f64> = scratch.text("y.csv").lines().skip(1).map(firsts).collect();
    let maxima: Vec<f64> =
        column.chunks(8).map(|batch| batch.iter().copied().fold(f64::MIN, f64::max)).collect();
    assert_eq!(maxima, [0.0; 3]);
}

#[test]
fn a_loss_of_the_batch_with_dropout_is_the_same_in_merged_steps() {
    let scratch = with_model("by-row.onnx");
    let model = "g (float[n,6] x, int64[n] label) => (float loss) <float[6,3] w = {}> {
        h = MatMul(x, w) rate = Constant<value_float = 0.5>() kept = Dropout(h, rate)
        loss = SoftmaxCrossEntropyLoss<ignore_index = 1>(kept, label) }";
    write_models(&scratch, &[("model.onnx", model)]);
    let losses = |options: &str| {
        scratch.succeeds(&format!("{TRAIN} {options}"));
        scratch.losses("run")
    };
    let (whole, merged) = (losses("--batch 9 --places 1"), losses("--batch 3 --merge-steps 3 --places 2"));
    assert_eq!(merged.len(), 5);
    merged.into_iter().zip(whole).for_each(|(merged, whole)| assert_close(merged, whole));
}

#[test]
fn the_two_tower_example_retrieves_what_users_like() {
    let scratch = Scratch::new();
    let mut command = python();
    command
        .arg(repository("examples/two_tower/retrieve.py"))
        .args(["--oarlock", env!("CARGO_BIN_EXE_oarlock")]);
    let printed = finish(command.args(["--clicks", "6000"]).current_dir(scratch.path("")), 0).stdout;
    let recall: f64 = printed.lines().last().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    assert!(recall > 0.6, "{printed}");
}
