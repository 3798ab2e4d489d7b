//! Imported models on simulated GPUs.

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_engine::{Feed, Optimizer, Runtime, RuntimeBuilder, Training};

use super::{ROWS, case, repository, rows, trial};
use crate::open;

fn losses(name: &str, runtime: RuntimeBuilder) -> Result<Vec<f64>> {
    Ok(trial(open(&case(name), &[], &|_| Ok(None))?, runtime)?.losses)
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

/// Of three steps, for a model whose own loss is one number.
fn own_losses(name: &str, runtime: RuntimeBuilder) -> Result<Vec<f64>> {
    let opened = open(&repository(&format!("tests/reference/losses/{name}.onnx")), &[], &|_| Ok(None))?;
    let mut runtime = runtime.build()?;
    let mut program = runtime.program();
    let loss = opened.network.for_batch(ROWS).add_loss(&mut program)?;
    let mut step = runtime.compile_training(&program, &Training::of_batch(loss, Optimizer::sgd(0.05)))?;
    let inputs = opened.network.inputs().iter().map(rows).collect::<Result<Vec<_>>>()?;
    opened.set_weights(&mut runtime)?;
    let feed = inputs.iter().fold(Feed::new(), |feed, (name, tensor)| feed.with(name, tensor));
    (0..3).map(|_| Ok(step.run(&mut runtime, &feed, &[])?.update().unwrap().loss)).collect()
}

#[test]
fn each_own_loss_trains_as_on_the_cpu() -> Result<()> {
    for case in ["tasks", "masked", "selected", "smoothed", "both-ways", "two-views", "statistics"] {
        let gpus = Cuda::places([0, 1]).open_on(Simulator::new(2, 0))?;
        let found = own_losses(case, Runtime::builder().devices(gpus))?;
        let expected = own_losses(case, Runtime::builder().cpu_places(1))?;
        let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-4 * b.abs();
        assert!(expected[2] < expected[0], "{case}: {expected:?}");
        assert!(found.iter().zip(&expected).all(is_close), "{case}: {found:?}, not {expected:?}");
    }
    Ok(())
}
