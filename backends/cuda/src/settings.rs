//! What an embedder can choose about CUDA places, and what follows from the choices.

use std::time::Duration;

use anyhow::{Result, ensure};

/// The most operands that a kernel of `kernels/comm/combine.cu` takes.
pub(crate) const MAX_PLACES: usize = 64;

/// The settings of a runtime's CUDA places.
#[derive(Clone, Debug)]
#[must_use]
pub struct Cuda {
    pub(crate) ordinals: Vec<usize>,
    pub(crate) tf32: bool,
    pub(crate) timeout: Duration,
    pub(crate) waits_after_collectives: bool,
    graphs: Option<bool>,
    nccl: Option<bool>,
}

impl Cuda {
    /// A place on each of these GPUs. A GPU may be named more than once.
    pub fn places(ordinals: impl IntoIterator<Item = usize>) -> Self {
        Self {
            ordinals: ordinals.into_iter().take(MAX_PLACES + 1).collect(),
            tf32: false,
            timeout: Duration::from_secs(300),
            waits_after_collectives: false,
            graphs: None,
            nccl: None,
        }
    }

    /// Whether matrix products may round their factors to TF32. Default: false.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// Whether a steady run is captured as a CUDA graph and replayed. Default: only if all places
    /// are on one GPU, since NCCL warns that one thread's graphs over several can deadlock.
    pub fn graphs(self, graphs: bool) -> Self {
        Self { graphs: Some(graphs), ..self }
    }

    /// Whether collectives use NCCL, which needs a GPU for each place. Otherwise one GPU reduces,
    /// in place order. Default: if there are several places, and no two share a GPU.
    pub fn nccl(self, nccl: bool) -> Self {
        Self { nccl: Some(nccl), ..self }
    }

    /// How long to wait for work that involves NCCL before aborting it. Default: 5 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Whether to wait after each collective, so that an error names the one at fault. It turns
    /// graphs off. Default: false.
    pub fn wait_after_collectives(self, wait: bool) -> Self {
        Self { waits_after_collectives: wait, ..self }
    }

    pub(crate) fn uses_graphs(&self) -> bool {
        let is_one_gpu = self.ordinals.iter().all(|&gpu| gpu == self.ordinals[0]);
        self.graphs.unwrap_or(is_one_gpu) && !self.waits_after_collectives
    }

    pub(crate) fn uses_nccl(&self) -> bool {
        self.nccl.unwrap_or(self.ordinals.len() > 1 && self.shared_gpu().is_none())
    }

    fn shared_gpu(&self) -> Option<usize> {
        let repeats = |&place: &usize| self.ordinals[..place].contains(&self.ordinals[place]);
        (0..self.ordinals.len()).find(repeats).map(|place| self.ordinals[place])
    }

    pub(crate) fn validate(&self, gpu_count: usize) -> Result<()> {
        ensure!(
            (1..=MAX_PLACES).contains(&self.ordinals.len()),
            "a runtime has 1 to {MAX_PLACES} CUDA places"
        );
        for &gpu in &self.ordinals {
            ensure!(gpu_count > 0, "there is no cuda:{gpu}: the driver sees no GPU");
            ensure!(gpu < gpu_count, "there is no cuda:{gpu}: the last GPU is cuda:{}", gpu_count - 1);
        }
        if let Some(gpu) = self.shared_gpu() {
            ensure!(!self.uses_nccl(), "NCCL needs a GPU for each place, but several share cuda:{gpu}");
        }
        ensure!(!self.timeout.is_zero(), "the timeout must be more than 0");
        Ok(())
    }
}
