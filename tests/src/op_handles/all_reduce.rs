//! Collectives that combine elements.

use oarlock_engine::handles::Reduction::{self, Max, Mean, Min, Sum};
use oarlock_engine::handles::{
    AllReduceOpHandle, FusedAllReduceOpHandle, ReduceOpHandle, ReduceScatterOpHandle,
};
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{Element, Place, Tensor, bf16, f16};

use super::{add_in_place, assert_everywhere, run_and_wait};
use crate::values::tensor;
use crate::{Backend, Outcome};

/// Runs an all-reduce, a reduce and a reduce-scatter of one vector from each place.
fn check<T: Element>(
    backend: Backend<'_>,
    reduction: Reduction,
    parts: &[Vec<T>],
    expected: &[T],
) -> Outcome {
    let (mut tester, root) = (GraphTester::new(backend(parts.len()))?, Place(parts.len() - 1));
    let (inputs, reduced) = (tester.inputs("x"), tester.output("reduced", root));
    let scattered = tester.outputs("scattered");
    tester.add_op(ReduceOpHandle::new(reduction), &inputs, &[reduced])?;
    tester.add_op(ReduceScatterOpHandle::new(reduction), &inputs, &scattered)?;
    add_in_place(&mut tester, AllReduceOpHandle::new(reduction), &["x"])?;
    tester.fill_each("x", |place| Tensor::vector(parts[place.0].clone()))?;
    run_and_wait(&mut tester)?;

    let case = format!("{reduction:?} of {} on {} places", T::DTYPE, parts.len());
    let mut joined = Vec::new();
    for place in tester.places() {
        assert_eq!(tester.read("x", place)?.tensor()?.as_slice::<T>()?, expected, "{case}");
        joined.extend_from_slice(tester.read("scattered", place)?.tensor()?.as_slice::<T>()?);
    }
    assert_eq!(joined, expected, "scattered {case}");
    assert_eq!(tester.read("reduced", root)?.tensor()?.as_slice::<T>()?, expected, "reduced {case}");
    Ok(())
}

fn check_reductions<T: Element>(backend: Backend<'_>, convert: fn(f64) -> T) -> Outcome {
    const LEN: usize = 777;
    // Multiples of 3 that are small enough for every sum and mean to be exact, even in bf16.
    let element = |place: usize, index: usize| 3.0 * ((index * (2 * place + 3) + place) % 17) as f64 - 24.0;
    for places in 1..=4 {
        let part = |place| (0..LEN).map(|index| convert(element(place, index))).collect();
        let parts: Vec<Vec<T>> = (0..places).map(part).collect();
        for reduction in [Sum, Mean, Min, Max] {
            let combined = |index| {
                let column = (0..places).map(|place| element(place, index));
                convert(match reduction {
                    Sum => column.sum(),
                    Mean => column.sum::<f64>() / places as f64,
                    Min => column.fold(f64::MAX, f64::min),
                    _ => column.fold(f64::MIN, f64::max),
                })
            };
            check(backend, reduction, &parts, &(0..LEN).map(combined).collect::<Vec<_>>())?;
        }
    }
    Ok(())
}

/// Sum, mean, min and max of the six numeric dtypes, on one to four places.
pub fn every_dtype_takes_every_reduction(backend: Backend<'_>) -> Outcome {
    check_reductions(backend, |x| x as f32)?;
    check_reductions(backend, |x| x)?;
    check_reductions(backend, |x| x as i32)?;
    check_reductions(backend, |x| x as i64)?;
    check_reductions(backend, f16::from_f64)?;
    check_reductions(backend, bf16::from_f64)
}

/// Neither a sum that overflows a half nor a quotient that underflows one shows in the mean.
pub fn halves_keep_their_range_in_a_mean(backend: Backend<'_>) -> Outcome {
    let extremes = vec![f16::from_f32(30000.0), f16::from_f32(2f32.powi(-24))];
    check(backend, Mean, &vec![extremes.clone(); 4], &extremes)?;
    // In bf16 itself, 256 + 1 is 256.
    let parts = [256.0, 1.0, 1.0].map(|x| vec![bf16::from_f32(x)]);
    check(backend, Sum, &parts, &[bf16::from_f32(258.0)])
}

/// In place order, `1e8 + 1 - 1e8 + 1` is 1; other orders give 0 or 2.
pub fn sums_run_in_place_order(backend: Backend<'_>) -> Outcome {
    check(backend, Sum, &[1e8f32, 1.0, -1e8, 1.0].map(|x| vec![x; 10_000]), &[1.0; 10_000])
}

/// Variables may lie side by side, apart, or on each place in another order.
pub fn fused_all_reduce_takes_any_layout(backend: Backend<'_>) -> Outcome {
    let variables = [("a", 3), ("b", 9001), ("empty", 0), ("c", 16), ("bystander", 5), ("d", 70)];
    let value = |len: usize, factor: usize| tensor(&[len], |index| (factor * (index + len)) as f32);
    for layout in ["together", "apart", "rotated"] {
        let mut tester = GraphTester::new(backend(3))?;
        add_in_place(&mut tester, FusedAllReduceOpHandle::new(Sum), &["a", "b", "empty", "c", "d"])?;
        for place in tester.places() {
            let mut values = variables.map(|(name, len)| (name, value(len, place.0 + 1).into()));
            values.rotate_left(if layout == "rotated" { place.0 } else { 0 });
            for group in values.chunks(if layout == "apart" { 1 } else { values.len() }) {
                tester.runtime().local_scope(place)?.set_fused(group)?;
            }
        }
        run_and_wait(&mut tester)?;
        for (name, len) in variables.into_iter().filter(|variable| variable.0 != "bystander") {
            assert_everywhere(&mut tester, name, value(len, 6))?;
        }
        assert_eq!(tester.read("bystander", Place(1))?, value(5, 2).into(), "{layout}");
    }
    Ok(())
}

/// Five rows on four places make runs of 2, 2, 1 and 0.
pub fn reduce_scatter_deals_rows_out(backend: Backend<'_>) -> Outcome {
    let mut tester = GraphTester::new(backend(4))?;
    let (inputs, outputs) = (tester.inputs("x"), tester.outputs("share"));
    tester.add_op(ReduceScatterOpHandle::new(Sum), &inputs, &outputs)?;
    tester.fill_each("x", |place| tensor(&[5, 3], |index| (index * (place.0 + 1)) as f32))?;
    run_and_wait(&mut tester)?;
    for (place, rows) in tester.places().zip([0..2, 2..4, 4..5, 5..5]) {
        let expected = tensor(&[rows.len(), 3], |index| (10 * (3 * rows.start + index)) as f32);
        assert_eq!(tester.read("share", place)?, expected.into());
    }
    Ok(())
}
