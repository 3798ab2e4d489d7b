//! Exported modules train as they do in PyTorch, or are refused. `make_modules.py` writes them.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde::Deserialize;

use crate::common::{Scratch, assert_close, finish, number, read_weights};
use crate::{repository, with_case};

const TRAIN: &str =
    "train --data data.safetensors --optimizer sgd --lr 0.2 --batch 24 --no-shuffle --out run";

#[derive(Deserialize)]
#[serde(untagged)]
enum Expected {
    /// Of each update, and then in evaluation mode.
    Losses(Vec<f64>),
    Refusal(String),
}

fn with_module(file: &str) -> Scratch {
    let (scratch, folder) = (Scratch::new(), repository("tests/reference/modules"));
    fs::copy(folder.join(file), scratch.path("model.onnx")).unwrap();
    fs::copy(folder.join("data.safetensors"), scratch.path("data.safetensors")).unwrap();
    scratch
}

#[test]
fn each_module_follows_pytorch_or_is_refused_with_the_cause() {
    let cases = fs::read(repository("tests/reference/modules/cases.json")).unwrap();
    for (file, expected) in serde_json::from_slice::<BTreeMap<String, Expected>>(&cases).unwrap() {
        println!("{file}");
        let (scratch, train) = (with_module(&file), format!("{TRAIN} --model model.onnx --places 2"));
        let expected = match expected {
            Expected::Losses(losses) => losses,
            Expected::Refusal(cause) => {
                scratch.fails(&train, 1, &[&cause]);
                continue;
            }
        };
        // The second half trains by what the run has stored.
        scratch.succeeds(&format!("{train} --epochs 4 --steps 2"));
        let summary = scratch.summary(&format!("{train} --epochs 4 --resume --eval-data data.safetensors"));
        let found = [scratch.losses("run"), vec![number(&summary["eval"]["loss"])]].concat();
        let is_close = |(found, expected): (&f64, &f64)| (found - expected).abs() <= 1e-4 * expected;
        assert_eq!(found.len(), expected.len());
        assert!(found.iter().zip(&expected).all(is_close), "{file}: {found:?}, not {expected:?}");
    }
}

#[test]
fn the_weights_are_the_modules_state_and_only_its_parameters_decay() {
    let scratch = with_module("tensors-plain.onnx");
    let weights = |steps: usize| {
        let options = format!("--model model.onnx --weight-decay 0.1 --steps {steps} --overwrite");
        scratch.succeeds(&format!("{TRAIN} {options}"));
        read_weights(&scratch.path("run/weights.safetensors"))
    };
    let (before, after) = (weights(0), weights(2));
    let names = ["first.bias", "first.weight", "gain", "kept", "out.bias", "out.weight", "shift"];
    assert!(after.keys().eq(names));
    assert!(names.iter().all(|&name| (before[name] == after[name]) == (name == "kept")));
}

#[test]
fn an_embedding_whose_padding_is_not_recorded_gets_a_warning() {
    for (case, warns) in [("onnx-dcn-script", true), ("onnx-dcn-dynamo", false)] {
        let finished = with_case(case).succeeds("train --model model.onnx --data data.safetensors --steps 1");
        assert_eq!(finished.stderr.contains("does not record padding_idx"), warns, "{}", finished.stderr);
    }
}

/// The released version trained buffers, left scalars alone, and knew nothing of `detach` or padding.
#[test]
fn a_run_of_format_1_resumes_with_its_models_file_as_it_began() {
    let (scratch, stored) = (Scratch::new(), repository("trainer/tests/stored/format-1/onnx-torch"));
    finish(Command::new("cp").arg("-r").arg(stored.join(".")).arg(scratch.path("")), 0);
    let options = scratch.text("options");
    scratch
        .succeeds(&format!("train --model net.onnx --data data.csv --out run --resume --steps 12 {options}"));
    let later = scratch.text("later.jsonl");
    let expected =
        later.lines().map(|line| number(&serde_json::from_str::<serde_json::Value>(line).unwrap()["loss"]));
    assert_eq!(scratch.losses("run").len(), 12);
    scratch.losses("run").into_iter().zip(expected).for_each(|(found, it)| assert_close(found, it));
    scratch.fails("train --model net.onnx --data data.csv", 1, &["optimize=False"]);
}

#[test]
fn a_run_keeps_no_path_of_the_exporting_machine() {
    let scratch = with_module("stopping-plain.onnx");
    let program = "import onnx
model = onnx.load('model.onnx')
for node in model.graph.node:
    node.doc_string = '/home/ada/net.py(7): forward'
    for entry in node.metadata_props:
        entry.value = entry.value.replace('make_modules.py', '/home/ada/net.py')
onnx.save(model, 'model.onnx')";
    scratch.python(program, &[]);
    let trained = |model: &str| {
        scratch.succeeds(&format!("{TRAIN} --model {model} --steps 0 --overwrite"));
        fs::copy(scratch.path("run/model.onnx"), scratch.path("exported.onnx")).unwrap();
        scratch.succeeds(&format!("{TRAIN} --model {model} --steps 3 --overwrite"));
        scratch.losses("run")
    };
    // What is left of the notes still tells how the model trains.
    assert_eq!(trained("model.onnx"), trained("exported.onnx"));
    assert!(!String::from_utf8_lossy(&scratch.bytes("run/model.onnx")).contains("/home/ada"));
}
