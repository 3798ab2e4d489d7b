//! Imported models on simulated GPUs.

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_engine::{Runtime, RuntimeBuilder};

use super::{case, trial};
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
