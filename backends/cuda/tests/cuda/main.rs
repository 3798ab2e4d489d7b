//! The CUDA backend on simulated GPUs and, in the ignored tests of `gpu`, on a real one.

mod failures;
mod gpu;
mod install;
mod kernels;
mod memory;
mod pipeline;
mod products;
mod ranks;
mod ranks_replay;
mod reference;
mod resident;
mod servers;
mod soundness;
mod steady;
mod workloads;

use std::sync::Arc;

use oarlock_cuda::Cuda;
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
    let trace = traced_steps(places_on(2, |_| 0).fuse_ops(false), 8, 1, usize::MAX)?;
    let timeline = Timeline::of(&trace)?;
    assert!(timeline.lanes.contains(&"place 1 on cuda:0: compute stream (host time to enqueue)".into()));
    assert_eq!((timeline.count("training step"), timeline.count("wait for devices")), (8, 8));
    assert!(timeline.count("launch a recorded run") >= 4 && timeline.count("tanh") >= 4);
    assert!(trace.profile().contains("the host's time to enqueue"));
    Ok(())
}
