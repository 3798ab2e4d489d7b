//! A survey says which of NVIDIA's libraries and GPUs a machine has, without opening any place.

use anyhow::Result;

use crate::driver::Driver;
use crate::nvidia::nccl::Nccl;
use crate::nvidia::{Nvidia, Properties, blas, check_gpu, nvrtc};

/// One thing that CUDA places need.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The library or GPU.
    pub name: String,
    /// Its version or description, or else what is wrong and how to mend it.
    pub outcome: Result<String>,
}

/// What this machine has of NVIDIA's libraries and GPUs.
#[derive(Debug)]
#[non_exhaustive]
pub struct Survey {
    /// The driver, NVRTC and cuBLAS, which every CUDA place needs.
    pub libraries: Vec<Finding>,
    /// NCCL, which only several GPUs need.
    pub nccl: Finding,
    /// The GPUs, by ordinal.
    pub gpus: Vec<Finding>,
}

impl Survey {
    /// Loads each library that is there, and asks the driver for its GPUs.
    pub fn take() -> Self {
        let finding = |name: &str, outcome| Finding { name: name.to_owned(), outcome };
        let driver = Nvidia::get();
        let ordinals = 0..driver.as_ref().map_or(0, |driver| driver.gpu_count());
        let gpus = ordinals.map(|gpu| finding(&format!("cuda:{gpu}"), describe(gpu))).collect();
        let libraries = vec![
            finding("driver", driver.map(|driver| format!("for CUDA {}", driver.version))),
            finding("NVRTC", nvrtc::version()),
            finding("cuBLAS", blas::version()),
        ];
        Self { libraries, nccl: finding("NCCL", Nccl::get().and_then(Nccl::version)), gpus }
    }
}

/// The driver must have started.
fn describe(gpu: usize) -> Result<String> {
    let gpu = Properties::of(gpu)?;
    check_gpu(&gpu.name, gpu.capability)?;
    Ok(format!("{}, sm_{}, {} MiB", gpu.name, gpu.capability, gpu.memory_bytes >> 20))
}
