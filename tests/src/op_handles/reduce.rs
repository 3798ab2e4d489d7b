//! Reduce and gather: many inputs, one output.

use anyhow::Result;
use oarlock_engine::handles::Reduction::Sum;
use oarlock_engine::handles::{FusedReduceOpHandle, GatherOpHandle, OpHandle, ReduceOpHandle};
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{Lod, Place, Tensor, Value};

use super::run_and_wait;
use crate::values::{ramp, ramp_with_lod, rows_of, sparse_ramp};
use crate::{Backend, Outcome, assert_fails};

/// `out` on `root` from `input` on every place, with a dummy input and a dummy output.
fn many_to_one(backend: Backend<'_>, places: usize, handle: OpHandle, root: Place) -> Result<GraphTester> {
    let mut tester = GraphTester::new(backend(places))?;
    let inputs = [tester.inputs("input"), vec![tester.dummy()]].concat();
    let outputs = [tester.output("out", root), tester.dummy()];
    tester.add_op(handle, &inputs, &outputs)?;
    Ok(tester)
}

/// On 8 places, for each choice of output place, with and without the input's storage.
fn check_every_root(backend: Backend<'_>, handle: OpHandle, input: Value, expected: Value) -> Outcome {
    for (root, shares) in Place::all(8).flat_map(|root| [(root, true), (root, false)]) {
        let mut tester = many_to_one(backend, 8, handle.clone(), root)?;
        tester.fill_each("input", |_| input.clone())?;
        if shares {
            tester.share("out", "input", root)?;
        }
        run_and_wait(&mut tester)?;
        assert_eq!(tester.read("out", root)?, expected, "on {root}, sharing: {shares}");
        for place in tester.places() {
            let left = if shares && place == root { &expected } else { &input };
            assert_eq!(tester.read("input", place)?, *left, "the input on {place}, reduced to {root}");
        }
    }
    Ok(())
}

/// Eight equal tensors give eight times their values, and keep their LoD.
pub fn dense_reduce_sums_on_any_place(backend: Backend<'_>) -> Outcome {
    [ramp_with_lod, ramp].into_iter().try_for_each(|ramp| {
        let (input, sum) = (ramp(1.0, 0.0), ramp(8.0, 0.0));
        check_every_root(backend, ReduceOpHandle::new(Sum).into(), input.into(), sum.into())
    })
}

/// Ids and values are repeated eight times, and the height stays.
pub fn sparse_reduce_concatenates_on_any_place(backend: Backend<'_>) -> Outcome {
    check_every_root(backend, ReduceOpHandle::new(Sum).into(), sparse_ramp(1), sparse_ramp(8))
}

/// Gather gives what a sparse reduce does, and refuses dense values.
pub fn gather_concatenates_on_any_place(backend: Backend<'_>) -> Outcome {
    check_every_root(backend, GatherOpHandle::new().into(), sparse_ramp(1), sparse_ramp(8))?;
    let mut tester = many_to_one(backend, 2, GatherOpHandle::new().into(), Place(0))?;
    tester.fill_each("input", |_| ramp(1.0, 0.0))?;
    assert_fails(tester.run(), &["op0 (gather)", "`input`", "selected rows", "f32[20, 20]"]);
    Ok(())
}

/// Each variable of a fused reduce gets its own sum.
pub fn fused_reduce_sums_each_variable(backend: Backend<'_>) -> Outcome {
    let mut tester = GraphTester::new(backend(3))?;
    let inputs = [tester.inputs("a"), tester.inputs("b")].concat();
    let outputs = [tester.output("a", Place(1)), tester.output("b", Place(1))];
    tester.add_op(FusedReduceOpHandle::new(Sum), &inputs, &outputs)?;
    for place in tester.places() {
        let own = place.0 as f32;
        let values = [("a", Tensor::vector(vec![own, 1.0, 2.0]).into()), ("b", ramp(own, 1.0).into())];
        tester.runtime().local_scope(place)?.set_fused(&values)?;
    }
    run_and_wait(&mut tester)?;
    assert_eq!(tester.read("a", Place(1))?, Tensor::vector(vec![3f32, 3.0, 6.0]).into());
    assert_eq!(tester.read("b", Place(1))?, ramp(3.0, 3.0).into());
    assert_eq!(tester.read("b", Place(2))?, ramp(2.0, 1.0).into());
    Ok(())
}

/// A plan made for separate storage is not used once two names share theirs, nor the reverse.
pub fn storage_may_be_shared_between_two_runs(backend: Backend<'_>) -> Outcome {
    let root = Place(1);
    let mut tester = many_to_one(backend, 3, ReduceOpHandle::new(Sum).into(), root)?;
    tester.fill_each("input", |_| ramp(1.0, 0.0))?;
    let run = |tester: &mut GraphTester, out: f32, input: f32| {
        run_and_wait(tester)?;
        assert_eq!(tester.read("out", root)?, ramp(out, 0.0).into());
        assert_eq!(tester.read("input", root)?, ramp(input, 0.0).into());
        anyhow::Ok(())
    };
    // An old output is overwritten, not added to.
    run(&mut tester, 3.0, 1.0)?;
    run(&mut tester, 3.0, 1.0)?;
    tester.share("out", "input", root)?;
    run(&mut tester, 3.0, 3.0)?;
    run(&mut tester, 5.0, 5.0)?;
    tester.runtime().local_scope(root)?.remove("out");
    run(&mut tester, 7.0, 5.0)
}

/// Growing the output must not lose the rows of the input in the same storage.
pub fn sparse_output_outgrows_the_input_that_it_shares(backend: Backend<'_>) -> Outcome {
    let root = Place(1);
    let ids = [(10..90).collect(), vec![5], vec![], vec![7, 7, 3]];
    let mut tester = many_to_one(backend, 4, ReduceOpHandle::new(Sum).into(), root)?;
    tester.fill_each("input", |place| rows_of(&ids[place.0]))?;
    tester.share("out", "input", root)?;
    let mut expected = ids[root.0].clone();
    for _ in 0..3 {
        run_and_wait(&mut tester)?;
        expected = [&ids[0][..], &expected, &ids[3]].concat();
        assert_eq!(tester.read("out", root)?, rows_of(&expected));
    }
    assert_eq!(tester.runtime().plans_built(), 1);
    Ok(())
}

/// A missing input, or one of another shape, dtype, layout or LoD, is named with its place.
pub fn reduce_refuses_mismatched_inputs(backend: Backend<'_>) -> Outcome {
    let pair = || Tensor::vector(vec![1f32, 2.0]);
    let other_lod = ramp(1.0, 0.0).with_lod(Lod::from_lengths([5, 15]))?;
    let cases: [(Value, Option<Value>, &str); 5] = [
        (pair().into(), None, "no variable"),
        (pair().into(), Some(Tensor::vector(vec![1f32]).into()), "f32[1]"),
        (pair().into(), Some(Tensor::vector(vec![1i32, 2]).into()), "i32[2]"),
        (ramp(1.0, 0.0).into(), Some(sparse_ramp(1)), "selected(40)"),
        (ramp_with_lod(1.0, 0.0).into(), Some(other_lod.into()), "[0, 5, 20]"),
    ];
    for (first, second, found) in cases {
        let mut tester = many_to_one(backend, 2, ReduceOpHandle::new(Sum).into(), Place(0))?;
        tester.fill("input", Place(0), first)?;
        second.into_iter().try_for_each(|value| tester.fill("input", Place(1), value))?;
        assert_fails(tester.run(), &["op0 (reduce)", "`input`", "place 1", found]);
        assert_fails(tester.read("out", Place(0)), &["`out`"]);
    }
    Ok(())
}
