//! The CUDA backend on simulated GPUs and, in the ignored tests of `gpu`, on a real one.

mod failures;
mod gpu;
mod install;
mod memory;
mod pipeline;
mod products;
mod ranks;
mod reference;
mod soundness;

use std::sync::Arc;

use oarlock_cuda::{Cuda, seam};
use oarlock_cuda_sim::Simulator;
use oarlock_engine::{Runtime, RuntimeBuilder};

fn simulated(simulator: &Arc<Simulator>, cuda: Cuda) -> RuntimeBuilder {
    Runtime::builder().devices(cuda.open_on(Arc::clone(simulator) as _).expect("the simulated GPUs open"))
}

/// Places whose GPUs are given by `gpu_of`.
fn places_on(places: usize, gpu_of: fn(usize) -> usize) -> RuntimeBuilder {
    simulated(&Simulator::new(places, places as u64), Cuda::places((0..places).map(gpu_of)).graphs(true))
}

mod a_gpu_each {
    oarlock_tests::op_handle_tests!(|places| super::places_on(places, |place| place));
}

mod one_shared_gpu {
    oarlock_tests::op_handle_tests!(|places| super::places_on(places, |_| 0));
    oarlock_tests::tensor_op_tests!(|places| super::places_on(places, |_| 0));
}

mod two_places_a_gpu {
    oarlock_tests::op_handle_tests!(|places| super::places_on(places, |place| place / 2));
}

#[test]
fn a_trace_shows_streams_replays_and_waits() -> anyhow::Result<()> {
    use oarlock_tests::traces::{Timeline, traced_steps};
    let trace = traced_steps(places_on(2, |_| 0), 8, 1, usize::MAX)?;
    let timeline = Timeline::of(&trace)?;
    assert!(timeline.lanes.contains(&"place 1 on cuda:0: compute stream (host time to enqueue)".into()));
    assert_eq!((timeline.count("training step"), timeline.count("wait for devices")), (8, 8));
    assert!(timeline.count("launch a recorded run") >= 4 && timeline.count("tanh") >= 4);
    assert!(trace.profile().contains("the host's time to enqueue"));
    Ok(())
}

#[test]
fn nvrtc_compiles_every_kernel() {
    // The oldest GPUs that both the kernels and this NVRTC support, and the H100.
    let nvrtc = &oarlock_cuda::Survey::take().libraries[1].outcome;
    let oldest = if nvrtc.as_ref().is_ok_and(|version| version.starts_with("12.")) { 70 } else { 75 };
    for capability in [oldest, 90] {
        let cubin = seam::compile_kernels(capability)
            .unwrap_or_else(|error| panic!("{error:#}; try scripts/install-nvrtc"));
        for name in seam::kernel_names() {
            let section = format!(".text.{name}\0");
            assert!(
                cubin.windows(section.len()).any(|bytes| bytes == section.as_bytes()),
                "no code for `{name}`"
            );
        }
    }
}

#[test]
fn every_op_with_a_cpu_kernel_has_a_cuda_kernel() -> anyhow::Result<()> {
    let (cpu, cuda) = (oarlock_engine::Registry::default(), Cuda::places([0]).open_on(Simulator::new(1, 0))?);
    let ours: Vec<_> = cuda.kernels.listed(oarlock_cuda::KIND).collect();
    // Only fusion adds these, and it leaves graphs on GPUs as they are.
    let of_fusion = ["oarlock.product", "oarlock.pack", "oarlock.joint_product"];
    let is_missing = |kernel: &(&str, _)| !ours.contains(kernel) && !of_fusion.contains(&kernel.0);
    let missing: Vec<_> = cpu.kernels().listed("cpu").filter(is_missing).collect();
    assert!(missing.is_empty() && !ours.is_empty(), "no CUDA kernel for {missing:?}");
    Ok(())
}
