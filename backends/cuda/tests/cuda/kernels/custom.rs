//! Kernels that another crate adds, and what the simulator notices in them.
#![allow(unsafe_code)]

use std::sync::Arc;

use anyhow::Result;
use oarlock_cuda::{Cuda, CudaKernel, KIND};
use oarlock_cuda_sim::Simulator;
use oarlock_engine::extend::{OpSchema, Output};
use oarlock_engine::{DType, Feed, Lod, Op, Registry, VarType};
use oarlock_tests::assert_fails;
use oarlock_tests::values::{floats, tensor};

use super::{H100, assert_nvrtc_compiles_modules};
use crate::simulated;

const WIDTH: usize = 96;

/// A block takes a row. `how` picks a mistake to make.
const SOURCE: &str = r#"
struct Centre { float* centred; const float* x; i64 how; double factor; };

KERNEL(centre, Centre) {
    SHARED_ARRAY(float, sums);
    const u32 i = blockIdx.x * THREADS + threadIdx.x;
    float sum = p.x[i];
    for (u32 gap = 16; gap > 0; gap /= 2) {
        if (p.how != 1 || threadIdx.x != 40) sum += __shfl_down_sync(0xffffffffu, sum, gap);
    }
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32 + (p.how == 2)] = sum;
    if (p.how == 3 && threadIdx.x >= 64) return;
    if (p.how != 4) __syncthreads();
    p.centred[i] = p.x[i] - (sums[0] + sums[1] + sums[2]) * (float)p.factor;
}
"#;

fn centre(how: i64) -> CudaKernel {
    let kernel = CudaKernel::new("centre", SOURCE).threads(WIDTH).shared_bytes(3 * size_of::<f32>());
    kernel.output(0).input(0).integer(how).float(0.5)
}

/// Whether several runs, each on other data, all gave the right result.
fn is_right(simulator: &Arc<Simulator>, ty: VarType, kernel: CudaKernel) -> Result<bool> {
    let mut registry = Registry::default();
    registry
        .add_op(OpSchema::new("centre", |cx| Ok(vec![Output::New(cx.inputs()[0].clone())])).row_wise())?;
    registry.add_kernel("centre", KIND, DType::F32, move |request| {
        // SAFETY: each thread has one element of its row. The simulator makes each mistake harmless.
        unsafe { kernel.clone().blocks(request.rows()).build(request) }
    })?;
    let mut runtime = simulated(simulator, Cuda::places([0])).registry(registry).build()?;
    let mut program = runtime.program();
    let x = program.input("x", ty.clone())?;
    program.apply(Op::new("centre"), &[x]).and_then(|y| program.name(y, "y"))?;
    let evaluation = runtime.compile(&program)?;
    (0..6).try_fold(true, |is_right, run| {
        let mut x = tensor(&[3, WIDTH], |index| ((index * index + run) % 13) as f32);
        if ty.is_growable() {
            x = x.with_lod(Lod::from_lengths([3]))?;
        }
        let centred = |row: &[f32]| row.iter().map(|x| x - row.iter().sum::<f32>() * 0.5).collect::<Vec<_>>();
        let expected: Vec<f32> = floats(&x).chunks(WIDTH).flat_map(centred).collect();
        let fetched = runtime.run(&evaluation, &Feed::new().with("x", &x), &["y"])?;
        Ok(is_right && floats(fetched.tensor("y")?) == expected)
    })
}

fn rows() -> VarType {
    VarType::rows(DType::F32, [WIDTH])
}

#[test]
fn a_kernel_with_shuffles_and_shared_memory_runs_and_is_replayed() -> Result<()> {
    let simulator = Simulator::new(1, 0);
    assert!(is_right(&simulator, rows(), centre(0))? && simulator.counts().replays > 0);
    assert_nvrtc_compiles_modules(&simulator, H100);
    Ok(())
}

#[test]
fn a_launch_that_does_not_fit_is_refused_when_the_plan_is_made() {
    for (ty, kernel, cause) in [
        (rows(), centre(0).threads(1025), "1 to 1024 threads"),
        (rows(), centre(0).shared_bytes(1 << 16), "at most 49152 shared bytes"),
        (rows(), centre(0).input(1), "no input 1"),
        (rows(), centre(0).integer(1), "does not have the size of the parameters"),
        (
            rows(),
            CudaKernel::new("other", SOURCE).output(0).input(0).integer(0).float(0.0),
            "no kernel `other`",
        ),
        (VarType::sequences(DType::F32, [WIDTH]), centre(0), "cannot take sequences"),
    ] {
        assert_fails(is_right(&Simulator::new(1, 0), ty, kernel), &[cause]);
    }
}

#[test]
fn the_simulator_notices_mistakes_among_a_blocks_threads() -> Result<()> {
    for (how, cause) in [(1, "shuffle's mask"), (2, "past its shared memory"), (3, "the same barriers")] {
        // A GPU that has failed keeps its memory, and so the simulator.
        let simulator = std::mem::ManuallyDrop::new(Simulator::new(1, 0));
        assert_fails(is_right(&simulator, rows(), centre(how)), &["in `centre`", cause]);
    }
    assert!(!is_right(&Simulator::new(1, 0), rows(), centre(4))?);
    Ok(())
}
