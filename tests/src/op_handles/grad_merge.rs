//! The all-reduces that a condition gates.

use anyhow::Result;
use oarlock_engine::handles::Reduction::Sum;
use oarlock_engine::handles::{FusedGradMergeAllReduceOpHandle, GradMergeAllReduceOpHandle, OpHandle};
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{Graph, Op, Place, Tensor};

use super::{add_in_place, assert_everywhere, run_and_wait};
use crate::values::ramp;
use crate::{Backend, Outcome, assert_fails};

/// Each handle, gated by `due`, with its variables.
fn handles() -> [(OpHandle, &'static [&'static str]); 2] {
    [
        (GradMergeAllReduceOpHandle::new(Sum, "due").into(), &["a"]),
        (FusedGradMergeAllReduceOpHandle::new(Sum, "due").into(), &["a", "b"]),
    ]
}

fn filled(backend: Backend<'_>, names: &[&str]) -> Result<GraphTester> {
    let mut tester = GraphTester::new(backend(3))?;
    names.iter().try_for_each(|name| tester.fill_each(name, |place| ramp(1.0, place.0 as f32)))?;
    Ok(tester)
}

/// Only the first place's condition counts, and it is read anew in each run of one plan.
pub fn grad_merge_follows_its_condition(backend: Backend<'_>) -> Outcome {
    for (handle, names) in handles() {
        let mut tester = filled(backend, names)?;
        add_in_place(&mut tester, handle, names)?;
        tester.fill_each("due", |place| Tensor::flag(place.0 > 0))?;
        run_and_wait(&mut tester)?;
        for (name, place) in names.iter().flat_map(|name| Place::all(3).map(move |place| (name, place))) {
            assert_eq!(tester.read(name, place)?, ramp(1.0, place.0 as f32).into());
        }
        for due in [true, false] {
            tester.fill_each("due", |place| Tensor::flag(due == (place.0 == 0)))?;
            run_and_wait(&mut tester)?;
            names.iter().try_for_each(|name| assert_everywhere(&mut tester, name, ramp(3.0, 3.0)))?;
        }
        assert_eq!(tester.runtime().plans_built(), 1);
    }
    Ok(())
}

/// A condition that the graph itself writes is read after that write.
pub fn grad_merge_waits_for_a_computed_condition(backend: Backend<'_>) -> Outcome {
    for (handle, names) in handles() {
        let mut tester = filled(backend, names)?;
        let (input, output) = (tester.input("wanted", Place(0)), tester.output("due", Place(0)));
        tester.add_op(Op::new("identity"), &[input], &[output])?;
        add_in_place(&mut tester, handle, names)?;
        tester.fill("due", Place(0), Tensor::flag(false))?;
        tester.fill("wanted", Place(0), Tensor::flag(true))?;
        run_and_wait(&mut tester)?;
        assert_everywhere(&mut tester, "a", ramp(3.0, 3.0))?;
    }
    Ok(())
}

/// A condition that is missing, is not one boolean, or has no local scope to be in, is named.
pub fn grad_merge_names_a_bad_condition(backend: Backend<'_>) -> Outcome {
    for (handle, names) in handles() {
        assert_fails(Graph::new(0).add_op(handle.clone(), &[], &[]), &["`due`", "no local scope"]);
        let mut tester = filled(backend, names)?;
        add_in_place(&mut tester, handle, names)?;
        tester.fill("due", Place(1), Tensor::flag(true))?;
        assert_fails(tester.run(), &["grad_merge_all_reduce", "condition `due`", "no variable", "place 0"]);
        for (value, found) in [(Tensor::scalar(1f32), "f32[]"), (Tensor::vector(vec![1u8, 1]), "bool[2]")] {
            tester.fill("due", Place(0), value)?;
            assert_fails(tester.run(), &["condition `due`", "must be one boolean", found]);
        }
        assert_eq!(tester.read("a", Place(1))?, ramp(1.0, 1.0).into());
    }
    Ok(())
}
