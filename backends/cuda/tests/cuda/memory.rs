//! GPUs that run out of memory.

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_engine::extend::Growable;
use oarlock_engine::{DType, Place, VarType};
use oarlock_tests::assert_fails;
use oarlock_tests::values::tensor;

use crate::pipeline::{Batch, Model, cpu};
use crate::simulated;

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

/// The GPUs fill up at each allocation of the first steps in turn. Returns how often training went on
/// to the CPU's result once there was room, and how often the runtime refused its half-updated state.
fn fill_up_at_each_allocation(cuda: &Cuda, is_sparse: bool, merge_steps: usize) -> Result<[usize; 2]> {
    let batches: Vec<_> = (0..4).map(Batch::new).collect();
    let mut expected = Model::new(cpu(), is_sparse, merge_steps)?;
    batches.iter().try_for_each(|batch| expected.run(batch))?;
    let (mut recovered, mut refused) = (0, 0);
    'cases: for allowed in 0.. {
        let simulator = Simulator::new(2, allowed as u64);
        let mut model = Model::new(simulated(&simulator, cuda.clone()), is_sparse, merge_steps)?;
        simulator.limit_allocations(Some(allowed));
        let mut has_failed = false;
        for batch in &batches {
            let outcome = model.run(batch);
            if outcome.is_ok() {
                continue;
            }
            assert_fails(outcome, &["cannot allocate", "out of memory", "needed"]);
            has_failed = true;
            simulator.limit_allocations(None);
            let again = model.run(batch);
            if again.is_err() {
                assert_fails(again, &["half updated"]);
                refused += 1;
                continue 'cases;
            }
        }
        model.assert_like(&expected)?;
        if !has_failed {
            break;
        }
        recovered += 1;
    }
    Ok([recovered, refused])
}

#[test]
fn a_step_that_runs_out_of_memory_changes_nothing() -> Result<()> {
    for cuda in [Cuda::places([0, 0]), Cuda::places([0, 1])] {
        for (is_sparse, merge_steps) in [(false, 1), (false, 2), (true, 1)] {
            let [recovered, refused] = fill_up_at_each_allocation(&cuda, is_sparse, merge_steps)?;
            assert!(recovered > 4 && refused == 0, "{is_sparse}, {merge_steps}: {recovered}, {refused}");
        }
    }
    Ok(())
}

#[test]
fn merged_sparse_totals_that_cannot_grow_never_give_a_wrong_result() -> Result<()> {
    let [recovered, _] = fill_up_at_each_allocation(&Cuda::places([0, 0]), true, 2)?;
    assert!(recovered > 4);
    Ok(())
}
