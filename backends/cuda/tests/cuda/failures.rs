//! Bad data, bad settings and failing hardware.

use std::time::Duration;

use anyhow::Result;
use oarlock_cuda::{Cuda, Survey};
use oarlock_cuda_sim::Simulator;
use oarlock_engine::extend::{Kernel, OpSchema, Output};
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{DType, Op, OpFailure, Place, Registry, Runtime, RuntimeBuilder, Tensor};
use oarlock_tests::assert_fails;
use oarlock_tests::values::tensor;

use crate::pipeline::{Batch, Model, cpu};
use crate::simulated;

/// The bad row is the last, so only the second place sees it. Every step first fails in each way.
pub fn bad_data_is_named_and_changes_nothing(builder: &dyn Fn() -> RuntimeBuilder) -> Result<()> {
    for (is_sparse, merge_steps) in [(false, 1), (false, 2), (true, 1), (true, 2)] {
        let (mut model, mut expected) =
            (Model::new(builder(), is_sparse, merge_steps)?, Model::new(cpu(), is_sparse, merge_steps)?);
        for good in (0..6).map(Batch::new) {
            let ending_in = |last: i64| Tensor::vector(vec![0, 1, 2, 0, 1, last]);
            let cases = [
                (
                    Batch { labels: ending_in(3), ..good.clone() },
                    "cross_entropy",
                    "label 3 is out of range: there are 3 classes",
                ),
                (
                    Batch { weights: tensor(&[6], |row| 4.0 - row as f32), ..good.clone() },
                    "loss_totals",
                    "not negative, but is -1",
                ),
                (
                    Batch { ids: ending_in(-7), ..good.clone() },
                    "(embedding)",
                    "id -7 is out of range: the table has 5 rows",
                ),
            ];
            for (bad, op, message) in &cases[..2 + usize::from(is_sparse)] {
                let error = assert_fails(model.run(bad), &[op, message]);
                assert_eq!(error.downcast_ref::<OpFailure>().map(|failure| failure.place), Some(Place(1)));
            }
            model.run(&good).and(expected.run(&good))?;
            model.assert_like(&expected)?;
        }
    }
    Ok(())
}

#[test]
fn bad_data_closes_the_gate_on_every_gpu() -> Result<()> {
    for cuda in [Cuda::places([0, 1]), Cuda::places([0, 1]).graphs(true), Cuda::places([0, 0])] {
        bad_data_is_named_and_changes_nothing(&|| simulated(&Simulator::new(2, 1), cuda.clone()))?;
    }
    Ok(())
}

#[test]
fn a_stuck_collective_is_aborted_at_the_deadline() -> Result<()> {
    for waits in [false, true] {
        let simulator = Simulator::new(2, 0);
        let cuda = Cuda::places([0, 1]).timeout(Duration::from_millis(50)).wait_after_collectives(waits);
        let mut model = Model::new(simulated(&simulator, cuda), false, 1)?;
        model.run(&Batch::new(0))?;
        simulator.hang_nccl();
        let culprit = if waits { "fused_all_reduce" } else { "work failed" };
        assert_fails(model.run(&Batch::new(1)), &["NCCL was aborted", "within 50ms", culprit]);
        assert!(model.run(&Batch::new(1)).is_err());
        drop(model);
        assert_eq!(simulator.counts().live, 0);
    }
    Ok(())
}

#[test]
fn a_full_gpu_is_an_error_and_freed_memory_comes_back() -> Result<()> {
    let simulator = Simulator::new(1, 0);
    simulator.limit_memory(1 << 20);
    let mut runtime = simulated(&simulator, Cuda::places([0])).build()?;
    let (mut scope, large) = (runtime.local_scope(Place(0))?, tensor(&[200_000], |index| index as f32));
    scope.set("a", large.clone())?;
    assert_fails(scope.set("b", large.clone()), &["cannot allocate 800000 bytes on cuda:0", "out of memory"]);
    scope.remove("a");
    scope.set("b", large.clone())?;
    assert_eq!(scope.get("b")?, large.into());
    Ok(())
}

#[test]
fn bad_settings_are_refused() -> Result<()> {
    let open = |cuda: Cuda| cuda.open_on(Simulator::new(2, 0));
    assert_fails(open(Cuda::places([0, 2])), &["there is no cuda:2", "the last GPU is cuda:1"]);
    assert_fails(Cuda::places([0]).open_on(Simulator::new(0, 0)), &["sees no GPU"]);
    assert_fails(open(Cuda::places([])), &["1 to 64"]);
    assert_fails(open(Cuda::places(std::iter::repeat(0))), &["1 to 64"]);
    assert_fails(open(Cuda::places([1, 1]).nccl(true)), &["several share cuda:1"]);
    assert_fails(
        Runtime::builder().cpu_places(1).devices(open(Cuda::places([0]))?).build(),
        &["cannot share a runtime"],
    );
    let builder = Runtime::builder().devices(open(Cuda::places([0]))?);
    assert_fails(builder.clone().build().and(builder.build()), &["already serve another runtime"]);
    Ok(())
}

#[test]
fn missing_libraries_are_named() {
    let survey = Survey::take();
    match &survey.libraries[0].outcome {
        Ok(_) => assert_fails(Cuda::places([usize::MAX]).open(), &["there is no cuda:"]),
        Err(_) => assert_fails(Cuda::places([0]).open(), &["cannot use CUDA", "NVIDIA driver"]),
    };
    if survey.nccl.outcome.is_err() {
        assert_fails(survey.nccl.outcome, &["libnccl.so.2", "pip install"]);
    }
}

#[test]
fn nothing_goes_to_the_host_silently() -> Result<()> {
    let mut registry = Registry::default();
    registry.add_op(OpSchema::new("host_only", |_| Ok(vec![Output::InPlace(0)])))?;
    registry.add_kernel("host_only", "cpu", DType::F32, |_| Ok(Kernel::new(|_| Ok(()))))?;
    let cases = [
        ("host_only", 1, "`host_only` has no f32 kernel for cuda:0"),
        ("add", 2, "cuda:0 cannot reach an operand in host memory"),
    ];
    for (op, inputs, message) in cases {
        let builder = simulated(&Simulator::new(1, 0), Cuda::places([0])).registry(registry.clone());
        let mut tester = GraphTester::new(builder)?;
        let (operands, output) =
            (["x", "global"].map(|name| tester.input(name, Place(0))), tester.output("y", Place(0)));
        tester.add_op(Op::new(op), &operands[..inputs], &[output])?;
        tester.fill("x", Place(0), Tensor::scalar(1f32))?;
        tester.runtime().global_scope().set("global", Tensor::scalar(1f32))?;
        assert_fails(tester.run(), &[message]);
    }
    Ok(())
}
