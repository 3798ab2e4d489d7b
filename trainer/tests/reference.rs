//! Every way of spreading a step must reproduce PyTorch's runs in `tests/reference`.

mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::{Scratch, finish, number, read_weights};
use serde::Deserialize;

// The tolerances of `tests/reference/check.py`.
const LOSS_TOLERANCE: f64 = 1e-4;
const WEIGHT_TOLERANCE: f64 = 1e-3;

#[derive(Deserialize)]
struct Case {
    flags: Vec<String>,
    losses: Vec<f64>,
    /// Over all rows, after training, in evaluation mode.
    final_loss: Option<f64>,
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
}

fn check_one(folder: &Path, options: &str) {
    let case: Case = serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
    let scratch = Scratch::new();
    let mut command = scratch.command(options);
    finish(command.args(&case.flags).arg("--out").arg(scratch.path("run")).current_dir(folder), 0);

    let losses = scratch.losses("run");
    assert_eq!(losses.len(), case.losses.len(), "{options}");
    for ((found, expected), step) in losses.iter().zip(&case.losses).zip(1..) {
        let allowed = (LOSS_TOLERANCE * found.abs().max(expected.abs())).max(1e-6);
        assert!(
            (found - expected).abs() <= allowed,
            "{options}: loss {found} at step {step}, expected {expected}"
        );
    }
    if let Some(expected) = case.final_loss {
        let data = folder.join(&case.flags[1]);
        let found = number(&scratch.summary(&format!("eval run --data {}", data.display()))["eval"]["loss"]);
        assert!(
            (found - expected).abs() <= LOSS_TOLERANCE * expected,
            "{options}: final loss {found}, not {expected}"
        );
    }
    if !folder.join("final.safetensors").exists() {
        return;
    }
    let trained = read_weights(&scratch.path("run/weights.safetensors"));
    let [initial, expected] =
        ["init.safetensors", "final.safetensors"].map(|name| read_weights(&folder.join(name)));
    assert!(trained.keys().eq(expected.keys()));
    for (name, expected) in &expected {
        let error = distance(&trained[name], expected) / distance(&initial[name], expected);
        assert!(error <= WEIGHT_TOLERANCE, "{options}: {name} is off by {error} of its movement");
    }
}

fn folder_of(case: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/reference/cases").join(case)
}

fn check(case: &str) {
    let folder = folder_of(case);
    for strategy in ["all-reduce", "reduce"] {
        for fusion in ["", "--no-fuse"] {
            for places in [1, 2, 3, 8] {
                check_one(&folder, &format!("train --strategy {strategy} --places {places} {fusion}"));
            }
        }
        // A run with ranks fails unless they all end with the same bits.
        #[cfg(feature = "gloo")]
        for (ranks, places) in [(2, 1), (2, 2), (3, 1), (3, 2)] {
            check_one(
                &folder,
                &format!("launch --ranks {ranks} -- train --strategy {strategy} --places {places}"),
            );
        }
    }
    for (servers, ranks) in [1, 2, 3].into_iter().flat_map(|servers| [1, 2, 3].map(|ranks| (servers, ranks)))
    {
        let places = 1 + (servers + ranks) % 2;
        check_one(&folder, &format!("launch --ranks {ranks} --servers {servers} -- train --places {places}"));
    }
}

#[test]
fn momentum() {
    check("mlp-momentum");
}

#[test]
fn adagrad() {
    check("mlp-adagrad");
}

#[test]
fn adam() {
    check("mlp-adam");
}

#[test]
fn adamw_with_clipping() {
    check("mlp-adamw-clip");
}

#[test]
fn merged_steps() {
    check("mlp-merge");
}

macro_rules! onnx_cases {
    ($($test:ident),*) => {$(
        #[test]
        fn $test() {
            for (exporter, strategy) in [("dynamo", "all-reduce"), ("script", "reduce")] {
                let folder = folder_of(&format!("{}-{exporter}", stringify!($test).replace('_', "-")));
                println!("{}", folder.display());
                check_one(&folder, "train --places 1");
                check_one(&folder, &format!("train --places 3 --strategy {strategy}"));
                #[cfg(feature = "gloo")]
                check_one(&folder, "launch --ranks 2 -- train --places 1");
            }
        }
    )*};
}

onnx_cases!(onnx_residual, onnx_deepfm, onnx_dcn, onnx_dlrm, onnx_two_tower, onnx_attention);
onnx_cases!(onnx_batch_norm, onnx_shared, onnx_external, onnx_fixed_batch);
