//! Tests that need the crate's private parts. Those through the command line are in `trainer/tests/onnx`.

mod damage;
mod encoding;
mod external;
mod gpus;
mod nodes;

use std::path::{Path, PathBuf};

use anyhow::Result;
use oarlock_engine::{DType, Feed, Ops, Optimizer, RuntimeBuilder, Tensor, Training};

use crate::{Input, Opened};

const ROWS: usize = 7;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The file of a model that was exported from PyTorch.
fn case(name: &str) -> PathBuf {
    repository(&format!("tests/reference/cases/onnx-{name}/model.onnx"))
}

/// Made-up rows for an input. Ids stay below 3, which every case's embeddings have.
fn rows(input: &Input) -> Result<(String, Tensor)> {
    let shape = [&[ROWS], &input.dims[..]].concat();
    let wave = (0..shape.iter().product()).map(|at: usize| ((at * at) as f32).sin());
    let tensor = match input.dtype {
        DType::F32 => Tensor::new(&shape, wave.collect()),
        DType::I64 => Tensor::new(&shape, wave.map(|value| (1.4 * value + 1.5) as i64).collect()),
        other => Tensor::zeros(other, shape),
    };
    Ok((input.variable(), tensor?))
}

/// What a model does with made-up rows.
struct Trial {
    /// Before training, in evaluation mode.
    logits: Tensor,
    /// Of three steps.
    losses: Vec<f64>,
}

fn trial(opened: Opened, runtime: RuntimeBuilder) -> Result<Trial> {
    let mut runtime = runtime.build()?;
    let mut program = runtime.program();
    let logits = opened.network.add_logits(&mut program)?;
    program.name(logits, "logits")?;
    let positive = program.sigmoid(logits)?;
    let training = Training::new(program.sum_columns(positive)?, Optimizer::sgd(0.1));
    let mut step = runtime.compile_training(&program, &training)?;
    let forward = runtime.compile(&program)?;
    let inputs = opened.network.inputs().iter().map(rows).collect::<Result<Vec<_>>>()?;
    opened.set_weights(&mut runtime)?;
    let feed = inputs.iter().fold(Feed::new(), |feed, (name, tensor)| feed.with(name, tensor));
    let logits = runtime.run(&forward, &feed, &["logits"])?.tensor("logits")?.clone();
    let losses = (0..3).map(|_| Ok(step.run(&mut runtime, &feed, &[])?.update().unwrap().loss));
    Ok(Trial { logits, losses: losses.collect::<Result<_>>()? })
}
