//! Imported models on simulated GPUs.

use std::path::Path;

use anyhow::{Result, ensure};
use oarlock_cuda::{Cuda, seam};
use oarlock_cuda_sim::{Counts, Simulator};
use oarlock_engine::{Feed, Ops, Optimizer, Precision, Runtime, RuntimeBuilder, Training};

use super::{ROWS, case, repository, rows};
use crate::open;

/// A model's file, and whether its output is its own loss.
type Model<'a> = (&'a Path, bool);

/// Of three steps.
fn losses((path, is_loss): Model<'_>, runtime: RuntimeBuilder, precision: Precision) -> Result<Vec<f64>> {
    let (opened, mut runtime) = (open(path, &[], &|_| Ok(None))?, runtime.build()?);
    let mut program = runtime.program();
    let training = if is_loss {
        Training::of_batch(opened.network.for_batch(ROWS).add_loss(&mut program)?, Optimizer::sgd(0.05))
    } else {
        let positive = opened.network.add_logits(&mut program).and_then(|logits| program.sigmoid(logits))?;
        Training::new(program.sum_columns(positive)?, Optimizer::sgd(0.1))
    };
    let mut step = runtime.compile_training(&program, &training.precision(precision))?;
    let inputs = opened.network.inputs().iter().map(rows).collect::<Result<Vec<_>>>()?;
    opened.set_weights(&mut runtime)?;
    let feed = inputs.iter().fold(Feed::new(), |feed, (name, tensor)| feed.with(name, tensor));
    (0..3).map(|_| Ok(step.run(&mut runtime, &feed, &[])?.update().unwrap().loss)).collect()
}

/// Against one CPU place in `f32`.
fn compare(model: Model<'_>, gpus: usize, precision: Precision) -> Result<Counts> {
    let simulator = Simulator::new(gpus, 0);
    let devices = Cuda::places(0..gpus).open_on(simulator.clone())?;
    let expected = losses(model, Runtime::builder().cpu_places(1), Precision::F32)?;
    let found = losses(model, Runtime::builder().devices(devices), precision)?;
    let tolerance = if precision == Precision::F32 { 1e-4 } else { 1e-2 };
    let is_close = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= tolerance * b.abs());
    ensure!(is_close && expected[2] < expected[0], "{model:?} on {gpus}: {found:?}, not {expected:?}");
    ensure!(precision == Precision::F32 || found != expected, "{model:?} was not rounded");
    Ok(simulator.counts())
}

const ARCHITECTURES: [&str; 7] = [
    "residual-dynamo",
    "deepfm-script",
    "dcn-dynamo",
    "dlrm-script",
    "two-tower-dynamo",
    "attention-script",
    "batch-norm-script",
];

#[test]
fn each_architecture_trains_as_on_the_cpu() -> Result<()> {
    for name in ARCHITECTURES {
        [1, 2]
            .into_iter()
            .try_for_each(|gpus| compare((&case(name), false), gpus, Precision::F32).map(drop))?;
    }
    Ok(())
}

#[test]
fn each_architecture_comes_close_in_bf16() -> Result<()> {
    ARCHITECTURES.iter().try_for_each(|name| compare((&case(name), false), 2, Precision::Bf16).map(drop))
}

#[test]
fn an_exported_attention_is_in_generated_kernels_that_nvrtc_compiles() -> Result<()> {
    for name in ["attention-script", "attention-dynamo"] {
        let counts = compare((&case(name), false), 1, Precision::F32)?;
        let is_separate = |kernel: &&&str| kernel.starts_with("softmax") || kernel.starts_with("layer_norm");
        assert_eq!(counts.kernels.keys().find(is_separate), None, "{name}");
        assert!(counts.products.iter().all(|&matrices| matrices == 1) && counts.modules.len() == 1);
        seam::compile(&counts.modules[0].source, 90)?;
    }
    Ok(())
}

#[test]
fn each_own_loss_trains_as_on_the_cpu() -> Result<()> {
    for name in ["tasks", "masked", "selected", "smoothed", "both-ways", "two-views", "statistics"] {
        let path = repository(&format!("tests/reference/losses/{name}.onnx"));
        [1, 2].into_iter().try_for_each(|gpus| compare((&path, true), gpus, Precision::F32).map(drop))?;
    }
    Ok(())
}
