//! The kernels: the standard ones, those that are generated for fused ops, and those of other crates.

mod custom;
mod fusion;
mod launches;
mod models;
#[path = "../../../../../tests/tests/engine/random_programs.rs"]
mod random_programs;

use oarlock_cuda::Cuda;
use oarlock_cuda::seam::{self, Module};
use oarlock_cuda_sim::Simulator;

const H100: u32 = 90;

/// The oldest GPUs that both the kernels and this NVRTC support.
fn oldest_gpu() -> u32 {
    let nvrtc = &oarlock_cuda::Survey::take().libraries[1].outcome;
    if nvrtc.as_ref().is_ok_and(|version| version.starts_with("12.")) { 70 } else { 75 }
}

fn assert_nvrtc_compiles(module: &Module, capability: u32) {
    let cubin = seam::compile(&module.source, capability)
        .unwrap_or_else(|error| panic!("{error:#}; try scripts/install-nvrtc"));
    for name in &module.kernels {
        let section = format!(".text.{name}\0");
        assert!(
            cubin.windows(section.len()).any(|bytes| bytes == section.as_bytes()),
            "no code for `{name}`"
        );
    }
}

/// Each module that the simulator has loaded, once.
fn assert_nvrtc_compiles_modules(simulator: &Simulator, capability: u32) {
    let mut modules = simulator.counts().modules;
    modules.dedup();
    assert!(!modules.is_empty());
    modules.iter().for_each(|module| assert_nvrtc_compiles(module, capability));
}

#[test]
fn nvrtc_compiles_every_standard_kernel() {
    for capability in [oldest_gpu(), H100] {
        assert_nvrtc_compiles(seam::standard_module(), capability);
    }
}

#[test]
fn every_op_with_a_cpu_kernel_has_a_cuda_kernel() -> anyhow::Result<()> {
    let (cpu, cuda) = (oarlock_engine::Registry::default(), Cuda::places([0]).open_on(Simulator::new(1, 0))?);
    let ours: Vec<_> = cuda.kernels.listed(oarlock_cuda::KIND).collect();
    // Only fusion adds these, for the sake of a CPU's caches.
    let of_fusion = ["oarlock.pack", "oarlock.joint_product"];
    let is_missing = |kernel: &(&str, _)| !ours.contains(kernel) && !of_fusion.contains(&kernel.0);
    let missing: Vec<_> = cpu.kernels().listed("cpu").filter(is_missing).collect();
    assert!(missing.is_empty() && !ours.is_empty(), "no CUDA kernel for {missing:?}");
    Ok(())
}
