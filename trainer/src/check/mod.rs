//! Runs every kernel and collective on some places and on the CPU, and compares the two.

mod activations;
mod bandwidth;
mod batch;
mod collectives;
mod fusion;
mod kernels;
mod layers;
mod sequences;
mod table;

use anyhow::Result;
pub use bandwidth::transfers;
use oarlock_engine::Runtime;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// Hears each check's name and outcome.
pub type Report<'a> = &'a mut dyn FnMut(&str, Result<()>) -> Result<()>;

pub struct Rig {
    pub tested: Runtime,
    /// As many CPU places, on one thread.
    reference: Runtime,
    random: ChaCha8Rng,
}

impl Rig {
    /// `tested` must have the default seed, so that both start from the same parameters.
    pub fn new(tested: Runtime) -> Result<Self> {
        let reference = Runtime::builder().cpu_places(tested.places()).threads(1).build()?;
        Ok(Self { tested, reference, random: ChaCha8Rng::seed_from_u64(0) })
    }
}

pub fn verify(rig: &mut Rig, report: Report<'_>) -> Result<()> {
    kernels::verify(rig, report)?;
    fusion::verify(rig, report)?;
    activations::verify(rig, report)?;
    table::verify(rig, report)?;
    collectives::verify(rig, report)
}

#[cfg(test)]
mod tests {
    use oarlock_cuda::{Cuda, seam};
    use oarlock_cuda_sim::{Counts, Role, Simulator};

    use super::*;

    /// The checks that fail on simulated GPUs, and what those were asked to do.
    fn failures(gpus: &[usize], sabotage: impl Fn(&Simulator)) -> Result<(Vec<String>, Counts)> {
        let (simulator, mut failures) = (Simulator::new(3, 0), Vec::new());
        let devices = Cuda::places(gpus.iter().copied()).open_on(simulator.clone())?;
        sabotage(&simulator);
        verify(&mut Rig::new(Runtime::builder().devices(devices).build()?)?, &mut |name, outcome| {
            failures.extend(outcome.err().map(|error| format!("{name}: {error:#}")));
            Ok(())
        })?;
        Ok((failures, simulator.counts()))
    }

    #[test]
    fn every_cuda_kernel_is_launched_and_agrees_with_the_cpu() -> Result<()> {
        let (failures, counts) = failures(&[0, 0], |_| {})?;
        assert_eq!(failures, [""; 0]);
        let unused: Vec<_> = seam::kernel_names().filter(|name| !counts.kernels.contains_key(name)).collect();
        assert!(unused.is_empty() && counts.replays > 0, "never launched: {unused:?}");
        assert!(counts.epilogues > 0 && counts.bf16_products > 0);
        let generated: String = counts
            .modules
            .iter()
            .filter_map(|module| module.source.split_once("struct Of_"))
            .map(|it| it.1)
            .collect();
        for part in
            ["fold<1,", "fold<64,", "multiply<", "multiply_rounded<", "add_up_blocks", "(spilled +", "draw("]
        {
            assert!(generated.contains(part), "no generated kernel has `{part}`");
        }
        Ok(())
    }

    #[test]
    fn every_nccl_collective_is_called_and_agrees_with_the_cpu() -> Result<()> {
        let (failures, counts) = failures(&[0, 1, 2], |_| {})?;
        assert_eq!(failures, [""; 0]);
        assert!(counts.nccl_ops.iter().eq([
            "AllGather",
            "AllReduce",
            "Broadcast",
            "Reduce",
            "ReduceScatter"
        ]));
        Ok(())
    }

    #[test]
    fn a_device_that_loses_feeds_fails_the_check() -> Result<()> {
        let (failures, _) =
            failures(&[0], |simulator| simulator.ignore_waits(Role::Compute, Role::Transfer))?;
        assert!(!failures.is_empty());
        Ok(())
    }
}
