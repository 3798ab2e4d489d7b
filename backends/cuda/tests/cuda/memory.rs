//! GPUs that run out of memory.

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_engine::extend::Growable;
use oarlock_engine::{DType, Place, RuntimeBuilder, Training, VarType};
use oarlock_tests::assert_fails;
use oarlock_tests::values::tensor;

use crate::pipeline::cpu;
use crate::simulated;
use crate::workloads::{CLICK_512, Network, Pass, Trainer, WORD_BAGS, Workload, assert_close};

#[test]
fn the_error_says_how_much_was_needed_and_the_old_value_stays() -> Result<()> {
    let simulator = Simulator::new(1, 0);
    simulator.limit_memory(1 << 20);
    let mut runtime = simulated(&simulator, Cuda::places([0])).build()?;
    let (mut scope, old) = (runtime.local_scope(Place(0))?, tensor(&[1 << 17], |index| index as f32));
    scope.set("a", old.clone())?;
    let parts = ["on cuda:0", "out of memory: 3.00 MiB needed, with 51", "KiB of the GPU's 1.00 MiB free"];
    assert_fails(scope.set("a", tensor(&[3 << 18], |_| 0.0)), &parts);
    assert_eq!(scope.get("a")?, old.into());
    Ok(())
}

#[test]
fn rows_that_fit_are_not_refused_for_their_headroom() -> Result<()> {
    let simulator = Simulator::new(1, 0);
    simulator.limit_memory(1 << 20);
    let devices = Cuda::places([0]).open_on(simulator)?;
    let mut rows = Growable::new(devices.contexts[0].memory(), &VarType::sequences(DType::F32, [256]))?;
    assert_fails(rows.resize(2048), &["2.00 MiB needed"]);
    rows.resize(1000)?;
    assert_eq!(rows.rows(), 1000);
    Ok(())
}

type Attempt<'a> = &'a mut dyn FnMut() -> Result<()>;

/// Trains on a pass whose batches grow. `patiently` makes each attempt that needs memory.
fn train(
    builder: RuntimeBuilder,
    workload: Workload,
    merge_steps: usize,
    patiently: &mut dyn FnMut(Attempt<'_>) -> Result<()>,
) -> Result<Vec<f32>> {
    let mut trainer = Trainer::new(builder, workload, |training: Training| {
        training.merge_steps(merge_steps).clip_norm(0.1)
    })?;
    let passes = [Pass::new(workload.network, 0, 4 * workload.batch, |row| 1 + 2 * row / workload.batch)?];
    trainer.feed_table(&passes[0])?;
    patiently(&mut || trainer.begin(&passes[0]))?;
    for batch in 0..4 {
        let feed = trainer.feed(&passes[0], batch);
        patiently(&mut || trainer.step.run(&mut trainer.runtime, &feed, &[]).map(drop))?;
    }
    trainer.end()?;
    trainer.results(&passes)
}

/// Most attempts find room for only one more allocation, so a step fails at one after another of its own.
#[test]
fn a_step_that_runs_out_of_memory_changes_nothing() -> Result<()> {
    let small = Workload { network: Network::Mlp(&[4]), batch: 8 };
    for (workload, gpus) in [(small, [0, 1]), (WORD_BAGS, [0, 0]), (WORD_BAGS, [0, 1]), (CLICK_512, [0, 1])] {
        for merge_steps in [1, 2] {
            let (simulator, mut failures) = (Simulator::new(2, 0), 0);
            let found =
                train(simulated(&simulator, Cuda::places(gpus)), workload, merge_steps, &mut |attempt| {
                    // A plan is made whole or not at all.
                    for allowed in [0].into_iter().chain((1..).flat_map(|more| [1, 1, 1, 1, more])) {
                        simulator.limit_allocations(Some(allowed));
                        let Err(error) = attempt() else { break };
                        assert_fails::<()>(Err(error), &["cannot allocate", "out of memory", "needed"]);
                        failures += 1;
                    }
                    simulator.limit_allocations(None);
                    Ok(())
                })?;
            assert_close(workload, &found, &train(cpu(), workload, merge_steps, &mut |attempt| attempt())?);
            assert!(failures > 4, "{workload:?}: {failures}");
        }
    }
    Ok(())
}
