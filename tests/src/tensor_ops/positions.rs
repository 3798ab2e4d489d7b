//! The ops that go by positions along an axis, against their definitions.

use anyhow::Result;
use oarlock_engine::{DType, IndexOps, Ops, Order, Padding, Program, Scatter, Tensor, Var};

use super::array::{Array, ROWS, evaluate, indices};
use crate::{Backend, Outcome, assert_fails};

/// Indices from `-len` to below `len`, many of them twice.
fn picks(shape: &[usize], len: usize) -> Array {
    Array::sample(shape, 2).map(|x| (x * 32.0).floor().rem_euclid(2.0 * len as f64) - len as f64)
}

/// `index` with another entry on `axis`, which may count from the end of `len`.
fn moved(index: &[usize], axis: usize, entry: f64, len: usize) -> Vec<usize> {
    let mut index = index.to_vec();
    index[axis] = entry.rem_euclid(len as f64) as usize;
    index
}

/// Runs `op` on the arrays as these dtypes, and gives its result as `f32`.
fn run(
    backend: Backend<'_>,
    operands: &[(&Array, DType)],
    op: impl Fn(&mut Program, &[Var]) -> Result<Var>,
) -> Result<Tensor> {
    let tensors: Vec<_> = operands.iter().map(|(array, _)| array.tensor()).collect();
    evaluate(backend, &tensors, |program, vars| {
        let cast = vars.iter().zip(operands).map(|(&var, &(_, dtype))| program.cast(var, dtype));
        let vars = cast.collect::<Result<Vec<_>>>()?;
        op(program, &vars).and_then(|result| program.cast(result, DType::F32))
    })
}

fn whole_numbers(shape: &[usize], seed: usize) -> Array {
    Array::sample(shape, seed).map(|x| (2.0 * x).round())
}

/// With an index for each element or for each run, and with rows on either side or both.
pub fn elements_are_gathered_along_any_axis(backend: Backend<'_>) -> Outcome {
    // The shapes of the value, the indices and the result, and the axis of the result.
    let cases: [([&[usize]; 3], usize); _] = [
        ([&[ROWS, 3, 4], &[ROWS, 7, 4], &[ROWS, 7, 4]], 1),
        ([&[ROWS, 3, 4], &[ROWS, 3, 2], &[ROWS, 3, 2]], 2),
        ([&[ROWS, 3, 4, 2], &[ROWS, 2], &[ROWS, 2, 4, 2]], 1),
        ([&[ROWS, 3, 4], &[3, 2], &[ROWS, 3, 2]], 2),
        ([&[2, 3, 4, 2], &[ROWS, 2, 6, 4], &[ROWS, 2, 6, 4, 2]], 2),
        ([&[3, 4], &[2, 4], &[2, 4]], 0),
        ([&[ROWS, 3], &[ROWS, 0], &[ROWS, 0]], 1),
    ];
    for ([whole, ids, part], axis) in cases {
        let len = whole[axis + whole.len() - part.len()];
        let indexed = ids.len() + usize::from(part[0] == ROWS && ids[0] != ROWS);
        let (x, ids) = (whole_numbers(whole, 0), picks(ids, len));
        let expected = Array::from_fn(part, |at| x.at(&moved(at, axis, ids.at(&at[..indexed]), len)));
        for dtypes in [[DType::F32, DType::I64], [DType::I64, DType::I32], [DType::F16, DType::I64]] {
            let found = run(backend, &[(&x, dtypes[0]), (&ids, dtypes[1])], |program, vars| {
                program.gather_elements(vars[0], vars[1], axis as isize)
            });
            expected.assert_is(&found?, &format!("{whole:?} as {dtypes:?}"));
        }
    }
    Ok(())
}

/// Updates that meet apply in their order.
pub fn elements_are_scattered_by_every_rule(backend: Backend<'_>) -> Outcome {
    let combine = |rule, old: f64, new: f64| match rule {
        Scatter::Replace => new,
        Scatter::Add => old + new,
        Scatter::Mul => old * new,
        Scatter::Min => old.min(new),
        Scatter::Max => old.max(new),
    };
    let (x, updates) = (whole_numbers(&[ROWS, 3, 2], 0), whole_numbers(&[ROWS, 4, 2], 1));
    for rule in [Scatter::Replace, Scatter::Add, Scatter::Mul, Scatter::Min, Scatter::Max] {
        for (ids, dtype) in
            [(&[ROWS, 4, 2][..], DType::F32), (&[ROWS, 4], DType::I32), (&[ROWS, 4, 2], DType::I64)]
        {
            let (ids, mut expected) = (picks(ids, 3), x.clone());
            for at in indices(&updates.shape) {
                let to = moved(&at, 1, ids.at(&at[..ids.shape.len()]), 3);
                let element = &mut expected.values[(to[0] * 3 + to[1]) * 2 + to[2]];
                *element = combine(rule, *element, updates.at(&at));
            }
            let found =
                run(backend, &[(&x, dtype), (&ids, DType::I64), (&updates, dtype)], |program, vars| {
                    program.scatter_elements(vars[0], vars[1], vars[2], -2, rule)
                });
            expected.assert_is(&found?, &format!("{rule:?} of {dtype}"));
        }
    }
    let ids = picks(&[ROWS], 4);
    let found = run(backend, &[(&ids, DType::I32)], |program, vars| program.one_hot(vars[0], 4))?;
    Array::from_fn(&[ROWS, 4], |at| f64::from(ids.at(&at[..1]).rem_euclid(4.0) == at[1] as f64))
        .assert_is(&found, "one-hot");
    Ok(())
}

/// Also where a fixed value serves every row, and the index would land in a neighbouring line.
pub fn an_index_out_of_range_fails_the_run(backend: Backend<'_>) -> Outcome {
    let ids = Array::from_fn(&[ROWS, 2, 1], |at| if at == [3, 0, 0] { 3.0 } else { 0.0 });
    for shape in [&[ROWS, 2, 3][..], &[2, 3]] {
        let operands = [(&Array::sample(shape, 0), DType::F32), (&ids, DType::I64), (&ids, DType::F32)];
        let gathered = run(backend, &operands, |program, vars| program.gather_elements(vars[0], vars[1], -1));
        assert_fails(gathered, &["id 3 is out of range"]);
        let scattered = run(backend, &operands, |program, vars| {
            program.scatter_elements(vars[0], vars[1], vars[2], -1, Scatter::Add)
        });
        assert_fails(scattered, &["id 3 is out of range"]);
        let across = run(backend, &operands, |program, vars| program.gather_elements(vars[0], vars[1], 0));
        assert_fails(across, &["mixes rows"]);
    }
    Ok(())
}

/// For few and for many positions, which devices find in different ways.
pub fn sorting_is_stable_and_takes_nan_as_largest(backend: Backend<'_>) -> Outcome {
    const LEN: usize = 21;
    let ties = whole_numbers(&[ROWS, LEN, 2], 0);
    let odd = ties.map(|x| match x as i64 {
        3 => f64::NAN,
        2 => f64::INFINITY,
        1 => -0.0,
        _ => x,
    });
    let flags = ties.map(|x| f64::from(x > 0.0));
    for (x, dtype) in [(&odd, DType::F32), (&ties, DType::I32), (&ties, DType::I64), (&flags, DType::Bool)] {
        for order in [Order::Ascending, Order::Descending] {
            let position = |at: &[usize]| {
                let key = |entry: usize| x.at(&[at[0], entry, at[2]]);
                let compare = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
                let mut entries: Vec<usize> = (0..LEN).collect();
                entries.sort_by(|&a, &b| match order {
                    Order::Ascending => compare(key(a), key(b)),
                    Order::Descending => compare(key(b), key(a)),
                });
                entries[at[1]] as f64
            };
            for count in [0, 1, 3, 12, LEN] {
                let found = run(backend, &[(x, dtype)], |program, vars| match (count, order) {
                    (LEN, _) => program.argsort(vars[0], 1, order),
                    (1, Order::Ascending) => {
                        program.argmin(vars[0], 1).and_then(|at| program.reshape(at, &[1, 2]))
                    }
                    (1, _) => program.argmax(vars[0], -2).and_then(|at| program.reshape(at, &[1, 2])),
                    _ => Ok(program.top_k(vars[0], 1, count, order)?.1),
                });
                Array::from_fn(&[ROWS, count, 2], position)
                    .assert_is(&found?, &format!("{count} of {dtype}, {order:?}"));
            }
        }
    }
    let too_many =
        |program: &mut Program, vars: &[Var]| Ok(program.top_k(vars[0], 2, 3, Order::Ascending)?.0);
    assert_fails(run(backend, &[(&ties, DType::F32)], too_many), &["2 entries, not 3"]);
    Ok(())
}

/// Negative numbers count in two's complement.
pub fn whole_numbers_share_bits(backend: Backend<'_>) -> Outcome {
    let (a, b) = (Array::sample(&[ROWS, 3], 0).map(|x| (x * 64.0).floor()), whole_numbers(&[3], 1));
    let expected = Array::from_fn(&a.shape, |at| f64::from(a.at(at) as i32 & b.at(at) as i32));
    for dtype in [DType::I32, DType::I64] {
        let found =
            run(backend, &[(&a, dtype), (&b, dtype)], |program, vars| program.bitwise_and(vars[1], vars[0]));
        expected.assert_is(&found?, &dtype.to_string());
    }
    Ok(())
}

/// In both directions, and for whole numbers.
pub fn sums_run_along_any_axis(backend: Backend<'_>) -> Outcome {
    let x = whole_numbers(&[ROWS, 4, 3], 0);
    for (axis, reverse, dtype) in
        [(1, false, DType::F32), (2, true, DType::F32), (1, true, DType::I32), (2, false, DType::I64)]
    {
        let expected = Array::from_fn(&x.shape, |at| {
            let line = x.across(at, &[axis]);
            if reverse { line[at[axis]..].iter().sum() } else { line[..=at[axis]].iter().sum() }
        });
        let found =
            run(backend, &[(&x, dtype)], |program, vars| program.cumsum(vars[0], axis as isize, reverse));
        expected.assert_is(&found?, &format!("axis {axis} of {dtype}"));
    }
    Ok(())
}

/// As NumPy's does, also where it is longer than the axis.
pub fn padding_fills_or_repeats(backend: Backend<'_>) -> Outcome {
    let x = Array::from_fn(&[ROWS, 3], |at| (at[1] + 1) as f64);
    let cases = [
        (None, [9, 9, 9, 9, 1, 2, 3, 9]),
        (Some(Padding::Edge), [1, 1, 1, 1, 1, 2, 3, 3]),
        (Some(Padding::Reflect), [1, 2, 3, 2, 1, 2, 3, 2]),
        (Some(Padding::Wrap), [3, 1, 2, 3, 1, 2, 3, 1]),
    ];
    for (padding, row) in cases {
        let found = run(backend, &[(&x, DType::F32)], |program, vars| {
            let nine = program.constant(&Tensor::scalar(9f32))?;
            program.pad(vars[0], 1, [4, 1], padding.unwrap_or(Padding::Constant(nine)))
        });
        Array::from_fn(&[ROWS, 8], |at| row[at[1]].into()).assert_is(&found?, &format!("{padding:?}"));
    }
    Ok(())
}
