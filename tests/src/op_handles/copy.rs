//! Collectives that move values without combining them.

use oarlock_engine::handles::{
    AllGatherOpHandle, AllReduceOpHandle, BroadcastOpHandle, FusedBroadcastOpHandle, Reduction,
};
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{Lod, Place, Tensor, Value};

use super::{add_in_place, assert_everywhere, run_and_wait};
use crate::values::{ramp, ramp_with_lod, rows_of, sparse_ramp};
use crate::{Backend, Outcome};

/// Every place gets the source's value, whatever it held before.
pub fn broadcast_copies_lod_and_ids(backend: Backend<'_>) -> Outcome {
    for value in [ramp_with_lod(1.0, 0.0).into(), ramp(1.0, 0.0).into(), sparse_ramp(1)] {
        for (source, output) in [(Place(0), "out"), (Place(5), "input")] {
            let mut tester = GraphTester::new(backend(8))?;
            let inputs = [tester.input("input", source), tester.dummy()];
            let outputs = [tester.outputs(output), vec![tester.dummy()]].concat();
            tester.add_op(BroadcastOpHandle::new(), &inputs, &outputs)?;
            tester.fill(output, Place(2), Tensor::scalar(1i64))?;
            tester.fill("input", source, value.clone())?;
            run_and_wait(&mut tester)?;
            assert_everywhere(&mut tester, output, value.clone())?;
        }
    }
    Ok(())
}

/// The variables of a fused broadcast do not get mixed up.
pub fn fused_broadcast_copies_each_variable(backend: Backend<'_>) -> Outcome {
    let mut values: Vec<Value> = (0..3).map(|index| ramp_with_lod(1.0, index as f32).into()).collect();
    values.extend([ramp(1.0, 3.0).into(), sparse_ramp(1), ramp(1.0, 5.0).into()]);
    let names = ["v0", "v1", "v2", "v3", "v4", "v5"];
    let mut tester = GraphTester::new(backend(8))?;
    let inputs = names.map(|name| tester.input(name, Place(0)));
    let outputs = names.map(|name| tester.outputs(name)).concat();
    tester.add_op(FusedBroadcastOpHandle::new(), &inputs, &outputs)?;
    names.iter().zip(&values).try_for_each(|(name, value)| tester.fill(name, Place(0), value.clone()))?;
    run_and_wait(&mut tester)?;
    names.iter().zip(values).try_for_each(|(name, value)| assert_everywhere(&mut tester, name, value))
}

/// Scalars become a vector, rows are joined, and LoD offsets are shifted.
pub fn all_gather_joins_in_place_order(backend: Backend<'_>) -> Outcome {
    let sequences = |values: &[i64], lengths: &[usize]| {
        Tensor::vector(values.to_vec()).with_lod(Lod::from_lengths(lengths.iter().copied()))
    };
    let row = |values: [f32; 2]| Tensor::new([1, 2], values.to_vec());
    let cases = [
        ([4, 5, 6].map(Tensor::scalar::<i32>), Tensor::vector(vec![4, 5, 6])),
        (
            [row([1., 2.])?, row([3., 4.])?, row([5., 6.])?],
            Tensor::new([3, 2], vec![1f32, 2., 3., 4., 5., 6.])?,
        ),
        (
            [sequences(&[1, 2, 3], &[1, 2])?, sequences(&[], &[0, 0])?, sequences(&[4], &[1, 0])?],
            sequences(&[1, 2, 3, 4], &[1, 2, 0, 0, 1, 0])?,
        ),
    ];
    for (parts, joined) in cases {
        let mut tester = GraphTester::new(backend(3))?;
        let (inputs, outputs) = (tester.inputs("part"), tester.outputs("joined"));
        tester.add_op(AllGatherOpHandle::new(), &inputs, &outputs)?;
        tester.fill_each("part", |place| parts[place.0].clone())?;
        run_and_wait(&mut tester)?;
        assert_everywhere(&mut tester, "joined", joined)?;
    }
    Ok(())
}

/// Rows keep their order and their repeats, and a place may have none.
pub fn sparse_all_reduce_concatenates_everywhere(backend: Backend<'_>) -> Outcome {
    let mut tester = GraphTester::new(backend(3))?;
    add_in_place(&mut tester, AllReduceOpHandle::new(Reduction::Sum), &["rows"])?;
    for ids in [[&[9, 2, 9][..], &[], &[2, 0]], [&[], &[], &[]], [&[1], &[99; 40], &[3]]] {
        tester.fill_each("rows", |place| rows_of(ids[place.0]))?;
        run_and_wait(&mut tester)?;
        assert_everywhere(&mut tester, "rows", rows_of(&ids.concat()))?;
    }
    Ok(())
}
