//! Imported models on simulated GPUs.

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_engine::{DType, Feed, Ops, Optimizer, Runtime, RuntimeBuilder, Tensor, Training};

use super::repository;
use crate::{Input, open};

const ROWS: usize = 7;

/// Ids stay below 3, which every case's embeddings have.
fn input(input: &Input) -> Result<(String, Tensor)> {
    let shape = [&[ROWS], &input.dims[..]].concat();
    let wave = (0..shape.iter().product()).map(|at: usize| ((at * at) as f32).sin());
    let tensor = match input.dtype {
        DType::F32 => Tensor::new(&shape, wave.collect()),
        _ => Tensor::new(&shape, wave.map(|value| (1.4 * value + 1.5) as i64).collect()),
    };
    Ok((input.variable(), tensor?))
}

fn losses(case: &str, runtime: RuntimeBuilder) -> Result<Vec<f64>> {
    let opened =
        open(&repository(&format!("tests/reference/cases/onnx-{case}/model.onnx")), &[], &|_| Ok(None))?;
    let mut runtime = runtime.build()?;
    let mut program = runtime.program();
    let logits = opened.network.add_logits(&mut program)?;
    let positive = program.sigmoid(logits)?;
    let training = Training::new(program.sum_columns(positive)?, Optimizer::sgd(0.1));
    let mut step = runtime.compile_training(&program, &training)?;
    let inputs = opened.network.inputs().iter().map(input).collect::<Result<Vec<_>>>()?;
    opened.set_weights(&mut runtime)?;
    let feed = inputs.iter().fold(Feed::new(), |feed, (name, tensor)| feed.with(name, tensor));
    (0..3).map(|_| Ok(step.run(&mut runtime, &feed, &[])?.update().unwrap().loss)).collect()
}

#[test]
fn each_architecture_trains_as_on_the_cpu() -> Result<()> {
    for case in [
        "residual-dynamo",
        "deepfm-script",
        "dcn-dynamo",
        "dlrm-script",
        "two-tower-dynamo",
        "attention-script",
        "batch-norm-script",
    ] {
        let gpus = Cuda::places([0, 1]).open_on(Simulator::new(2, 0))?;
        let (found, expected) = (
            losses(case, Runtime::builder().devices(gpus))?,
            losses(case, Runtime::builder().cpu_places(1))?,
        );
        assert!(expected[2] < expected[0], "{case}: {expected:?}");
        assert!(
            found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-4 * b),
            "{case}: {found:?}, not {expected:?}"
        );
    }
    Ok(())
}
