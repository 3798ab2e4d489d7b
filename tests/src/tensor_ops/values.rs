//! Each op's results, against its definition worked out index by index.

use anyhow::Result;
use oarlock_engine::{DType, Ops, Program, Tensor, Var, bf16, f16};

use super::array::{Array, ROWS, evaluate};
use crate::values::{assert_close, floats};
use crate::{Backend, Outcome, assert_fails};

type Unary = fn(&mut Program, Var) -> Result<Var>;
type Binary = fn(&mut Program, Var, Var) -> Result<Var>;
type Formula = fn(f64) -> f64;
type Oracle<T> = fn(f64, f64) -> T;

fn binary(backend: Backend<'_>, op: Binary, a: Tensor, b: Tensor) -> Result<Tensor> {
    evaluate(backend, &[a, b], |program, vars| op(program, vars[0], vars[1]))
}

/// Runs of every length that the CPU's loops treat differently.
pub fn arithmetic_broadcasts_as_numpy_does(backend: Backend<'_>) -> Outcome {
    let shapes: [[&[usize]; 3]; 9] = [
        [&[ROWS, 2, 63], &[ROWS, 1, 63], &[ROWS, 2, 63]],
        [&[ROWS, 3, 1], &[ROWS, 1, 21], &[ROWS, 3, 21]],
        [&[70], &[ROWS, 70], &[ROWS, 70]],
        [&[1, 3, 1], &[ROWS, 3, 4], &[ROWS, 3, 4]],
        [&[], &[ROWS], &[ROWS]],
        [&[ROWS, 1], &[4], &[ROWS, 4]],
        [&[2, 1, 3, 1, 2], &[4, 1, 3, 2], &[2, 4, 3, 3, 2]],
        [&[1, 1], &[], &[1, 1]],
        [&[ROWS, 0, 2], &[2], &[ROWS, 0, 2]],
    ];
    let ops: [(Binary, Oracle<f64>); _] = [
        (Program::add, |a, b| a + b),
        (Program::sub, |a, b| a - b),
        (Program::mul, |a, b| a * b),
        (Program::div, |a, b| a / b),
        (Program::pow, f64::powf),
        (Program::minimum, f64::min),
        (Program::maximum, f64::max),
    ];
    for [a, b, shape] in shapes {
        let (a, b) = (Array::sample(a, 0).map(f64::abs), Array::sample(b, 1));
        for (number, (op, exact)) in ops.into_iter().enumerate() {
            let expected = Array::from_fn(shape, |index| exact(a.at(index), b.at(index)));
            expected
                .assert_is(&binary(backend, op, a.tensor(), b.tensor())?, &format!("op {number}, {shape:?}"));
        }
    }
    let x = Array::sample(&[ROWS, 3], 0);
    x.map(|x| x * x).assert_is(&binary(backend, Program::pow, x.tensor(), Tensor::scalar(2f32))?, "square");
    Ok(())
}

/// By Simpson's rule.
fn erf(x: f64) -> f64 {
    let height = |step: u32| (-(x * f64::from(step) / 400.0).powi(2)).exp();
    let area: f64 =
        (0..200).map(|pair| height(2 * pair) + 4.0 * height(2 * pair + 1) + height(2 * pair + 2)).sum();
    std::f64::consts::FRAC_2_SQRT_PI * area * x / 1200.0
}

/// Each against the formula in `f64`.
pub fn functions_of_one_element(backend: Backend<'_>) -> Outcome {
    let ops: [(Unary, Formula); _] = [
        (Program::neg, |x| -x),
        (Program::exp, f64::exp),
        (Program::reciprocal, f64::recip),
        (Program::erf, erf),
        (Program::gelu, |x| x * (1.0 + erf(x / 2f64.sqrt())) / 2.0),
        (Program::gelu_tanh, |x| x * (1.0 + (0.797_884_560_8 * (x + 0.044_715 * x.powi(3))).tanh()) / 2.0),
        (|program, x| program.abs(x).and_then(|x| program.log(x)), |x| x.abs().ln()),
        (|program, x| program.abs(x).and_then(|x| program.sqrt(x)), |x| x.abs().sqrt()),
        (|program, x| program.leaky_relu(x, -0.25), |x| if x < 0.0 { -0.25 * x } else { x }),
        (|program, x| program.clip(x, -0.5, f32::INFINITY), |x| x.max(-0.5)),
        (|program, x| program.clip(x, 2.0, 1.0), |_| 1.0),
    ];
    let x = Array::sample(&[ROWS, 30], 0).map(|x| 3.0 * x);
    for (number, (op, exact)) in ops.into_iter().enumerate() {
        let run = |x| evaluate(backend, &[x], |program, vars| op(program, vars[0]));
        x.map(exact).assert_is(&run(x.tensor())?, &format!("op {number}"));
        assert!(run(Tensor::scalar(f32::NAN))?.as_slice::<f32>()?[0].is_nan(), "op {number} hides NaN");
    }
    Ok(())
}

/// A divisor of 0 is an error.
pub fn integers_wrap_and_divide_toward_zero(backend: Backend<'_>) -> Outcome {
    let (a, b) =
        (Tensor::vector(vec![7i64, -7, i64::MIN, 1 << 53, 0]), Tensor::vector(vec![2i64, 2, -1, 1, -3]));
    let cases: [(Binary, [i64; ROWS]); _] = [
        (Program::add, [9, -5, i64::MAX, (1 << 53) + 1, -3]),
        (Program::sub, [5, -9, i64::MIN + 1, (1 << 53) - 1, 3]),
        (Program::mul, [14, -14, i64::MIN, 1 << 53, 0]),
        (Program::div, [3, -3, i64::MIN, 1 << 53, 0]),
        (Program::minimum, [2, -7, i64::MIN, 1, -3]),
        (|program, _, b| program.abs(b), [2, 2, 1, 1, 3]),
    ];
    for (op, expected) in cases {
        assert_eq!(binary(backend, op, a.clone(), b.clone())?.as_slice::<i64>()?, expected);
    }
    let narrow = binary(backend, Program::add, Tensor::scalar(2i32), Tensor::vector(vec![i32::MAX, -5]))?;
    assert_eq!(narrow.as_slice::<i32>()?, [i32::MIN + 1, -3]);
    assert_fails(binary(backend, Program::div, b, a), &["div", "divided by zero"]);
    Ok(())
}

/// The three operands of `select` each have a shape of their own.
pub fn masks_compare_combine_and_select(backend: Backend<'_>) -> Outcome {
    let (a, b) =
        (Array::sample(&[ROWS, 1], 0).map(f64::round), Array::from_fn(&[4], |at| at[0] as f64 - 2.0));
    let tests: [(Binary, Oracle<bool>); _] = [
        (Program::equal, |a, b| a == b),
        (Program::less, |a, b| a < b),
        (Program::less_or_equal, |a, b| a <= b),
        (Program::greater, |a, b| a > b),
        (Program::greater_or_equal, |a, b| a >= b),
        (|program, a, b| program.equal(a, b).and_then(|same| program.not(same)), |a, b| a != b),
        (|program, a, b| truths(program, a, b, Program::and), |a, b| a != 0.0 && b != 0.0),
        (|program, a, b| truths(program, a, b, Program::or), |a, b| a != 0.0 || b != 0.0),
    ];
    fn truths(program: &mut Program, a: Var, b: Var, op: Binary) -> Result<Var> {
        let (a, b) = (program.cast(a, DType::Bool)?, program.cast(b, DType::Bool)?);
        op(program, a, b)
    }
    for (number, (test, holds)) in tests.into_iter().enumerate() {
        let found = evaluate(backend, &[a.tensor(), b.tensor()], |program, vars| {
            let (mask, other) = (test(program, vars[0], vars[1])?, program.constant(&Tensor::scalar(9f32))?);
            program.select(mask, vars[1], other)
        })?;
        let expected =
            Array::from_fn(&[ROWS, 4], |at| if holds(a.at(at), b.at(at)) { b.at(at) } else { 9.0 });
        expected.assert_is(&found, &format!("test {number}"));
    }
    let (large, next) = (Tensor::scalar(1i64 << 60), Tensor::scalar((1i64 << 60) + 1));
    assert_eq!(binary(backend, Program::less, large, next)?, Tensor::flag(true));
    Ok(())
}

/// From floats, and between integers.
pub fn casts_round_and_saturate(backend: Backend<'_>) -> Outcome {
    let cast = |x: &Tensor, to| {
        evaluate(backend, std::slice::from_ref(x), |program, vars| program.cast(vars[0], to))
    };
    let x = Tensor::vector(vec![-2.7f32, 0.0, 0.3, 1e30, f32::NAN]);
    assert_eq!(cast(&x, DType::I32)?.as_slice::<i32>()?, [-2, 0, 0, i32::MAX, 0]);
    assert_eq!(cast(&x, DType::I64)?.as_slice::<i64>()?, [-2, 0, 0, i64::MAX, 0]);
    assert_eq!(cast(&x, DType::Bool)?.as_slice::<u8>()?, [1, 0, 1, 1, 1]);
    assert_eq!(cast(&x, DType::F16)?.as_slice::<f16>()?[..4], [-2.7, 0.0, 0.3, 1e30].map(f16::from_f32));
    assert_eq!(cast(&x, DType::BF16)?.as_slice::<bf16>()?[..4], [-2.7, 0.0, 0.3, 1e30].map(bf16::from_f32));
    let wide = Tensor::vector(vec![-3i64, (1 << 32) + 5]);
    assert_eq!(cast(&wide, DType::I32)?.as_slice::<i32>()?, [-3, 5]);
    assert_eq!(cast(&wide, DType::F64)?.as_slice::<f64>()?, [-3.0, 4_294_967_301.0]);
    assert_eq!(cast(&Tensor::vector(vec![0u8, 7]), DType::F32)?.as_slice::<f32>()?, [0.0, 1.0]);
    Ok(())
}

/// Each factor is also given transposed.
pub fn products_of_stacks_and_vectors(backend: Backend<'_>) -> Outcome {
    let shapes: [[&[usize]; 3]; 10] = [
        [&[ROWS, 3, 4], &[4, 2], &[ROWS, 3, 2]],
        [&[3, 4], &[ROWS, 4, 2], &[ROWS, 3, 2]],
        [&[ROWS, 2, 7, 4], &[ROWS, 2, 4, 7], &[ROWS, 2, 7, 7]],
        [&[ROWS, 19, 9], &[ROWS, 9, 37], &[ROWS, 19, 37]],
        [&[ROWS, 6, 16], &[ROWS, 16, 16], &[ROWS, 6, 16]],
        [&[ROWS, 1, 9], &[ROWS, 9, 1], &[ROWS, 1, 1]],
        [&[ROWS, 1, 3, 4], &[2, 4, 1], &[ROWS, 2, 3, 1]],
        [&[3, 1, 2, 4], &[1, 2, 4, 3], &[3, 2, 2, 3]],
        [&[2, 70, 66], &[2, 66, 71], &[2, 70, 71]],
        [&[ROWS, 2, 0], &[ROWS, 0, 3], &[ROWS, 2, 3]],
    ];
    let swapped = |index: &[usize]| {
        [&index[..index.len() - 2], &[index[index.len() - 1], index[index.len() - 2]]].concat()
    };
    for [a, b, shape] in shapes {
        let (a, b, inner) = (Array::sample(a, 0), Array::sample(b, 1), a[a.len() - 1]);
        let expected = Array::from_fn(shape, |index| {
            let (stack, [row, column]) = index.split_last_chunk().expect("a product is a matrix");
            (0..inner)
                .map(|k| a.at(&[stack, &[*row, k]].concat()) * b.at(&[stack, &[k, *column]].concat()))
                .sum()
        });
        for transposed in [[false, false], [false, true], [true, false], [true, true]] {
            let stored = [(&a, transposed[0]), (&b, transposed[1])].map(|(x, transposed)| match transposed {
                true => Array::from_fn(&swapped(&x.shape), |index| x.at(&swapped(index))).tensor(),
                false => x.tensor(),
            });
            let found = evaluate(backend, &stored, |program, vars| {
                program.matmul_transposed(vars[0], vars[1], transposed)
            })?;
            expected.assert_is(&found, &format!("{shape:?}, {transposed:?}"));
        }
    }
    let (stack, vector) = (Array::sample(&[ROWS, 3, 3], 0), Array::sample(&[3], 1));
    let dot = |at: &dyn Fn(usize) -> f64| (0..3).map(|k| at(k) * vector.at(&[k])).sum();
    let product = |a: &Array, b: &Array| binary(backend, Program::matmul, a.tensor(), b.tensor());
    Array::from_fn(&[ROWS, 3], |at| dot(&|k| stack.at(&[at[0], at[1], k])))
        .assert_is(&product(&stack, &vector)?, "right");
    Array::from_fn(&[ROWS, 3], |at| dot(&|k| stack.at(&[at[0], k, at[1]])))
        .assert_is(&product(&vector, &stack)?, "left");
    Array::from_fn(&[], |_| dot(&|k| vector.at(&[k]))).assert_is(&product(&vector, &vector)?, "both");
    Ok(())
}

/// The values have a large mean.
pub fn softmax_and_layer_norm_on_any_axis(backend: Backend<'_>) -> Outcome {
    for (shape, axis) in [([ROWS, 3, 19], 2), ([ROWS, 3, 4], 1), ([2, 3, 4], 0)] {
        let small = Array::sample(&shape, 0);
        let x = [small.map(|x| x + 1e4).tensor()];
        let logs = Array::from_fn(&shape, |at| {
            small.at(at) - small.across(at, &[axis]).iter().map(|x| x.exp()).sum::<f64>().ln()
        });
        logs.assert_is(
            &evaluate(backend, &x, |program, vars| program.log_softmax(vars[0], axis as isize))?,
            "logs",
        );
        logs.map(f64::exp).assert_is(
            &evaluate(backend, &x, |program, vars| program.softmax(vars[0], axis as isize - 3))?,
            "softmax",
        );
        let standard = Array::from_fn(&shape, |at| {
            let (mean, variance) = mean_and_variance(&small.across(at, &[0, 1, 2][axis..]));
            (small.at(at) - mean) / (variance + 0.125).sqrt()
        });
        standard.assert_is(
            &evaluate(backend, &x, |program, vars| program.layer_norm(vars[0], axis as isize, 0.125))?,
            "norm",
        );
    }
    let logits = [Tensor::new([2, 2], vec![0f32, -20.0, 3.0, 3.0])?];
    let logs = evaluate(backend, &logits, |program, vars| program.log_softmax(vars[0], 1))?;
    let ratios = [floats(&logs)[0] / -(-20f32).exp(), floats(&logs)[2] / 0.5f32.ln()];
    assert_close(&ratios, &[1.0; 2], 1e-5, "a class that is nearly certain, and a tie");
    Ok(())
}

pub(super) fn mean_and_variance(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (mean, values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / values.len() as f64)
}

/// Every set of axes, the rows included.
pub fn sums_and_means_over_any_axes(backend: Backend<'_>) -> Outcome {
    for (shape, set) in
        [[ROWS, 2, 3, 4], [2, 1, 3, 17]].into_iter().flat_map(|shape| (0..16).map(move |set| (shape, set)))
    {
        let (x, axes) =
            (Array::sample(&shape, 0), (0..4).filter(|axis| set >> axis & 1 == 1).collect::<Vec<usize>>());
        let signed: Vec<isize> = axes.iter().rev().map(|&axis| axis as isize - 4).collect();
        let kept: Vec<usize> =
            (0..4).map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] }).collect();
        let sums = Array::from_fn(&kept, |at| x.across(at, &axes).iter().sum());
        sums.assert_is(
            &evaluate(backend, &[x.tensor()], |program, vars| program.reduce_sum(vars[0], &signed, true))?,
            "sum",
        );
        let mut means = sums.map(|sum| sum * sums.values.len() as f64 / x.values.len() as f64);
        means.shape = (0..4).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
        means.assert_is(
            &evaluate(backend, &[x.tensor()], |program, vars| program.reduce_mean(vars[0], &signed, false))?,
            "mean",
        );
    }
    Ok(())
}

/// Through transpose, split, concat, expand and reshape.
pub fn every_dtype_moves(backend: Backend<'_>) -> Outcome {
    for &dtype in DType::ALL {
        let whole = |x: f64| if dtype == DType::Bool { f64::from(x > 0.0) } else { (x * 32.0).round() };
        let (x, token) =
            (Array::sample(&[ROWS, 2, 3, 4], 0).map(whole), Array::sample(&[1, 1, 3], 1).map(whole));
        let found = evaluate(backend, &[x.tensor(), token.tensor()], |program, vars| {
            let (x, token) = (program.cast(vars[0], dtype)?, program.cast(vars[1], dtype)?);
            let turned = program.transpose(x, &[0, 3, 1, 2])?;
            let parts = program.split(turned, 1, &[1, 0, 3])?;
            let token = program.expand(token, &[1, 2, 3]).and_then(|token| program.expand_rows(token, x))?;
            let joined = program.concat(&[parts[2], token, parts[1], parts[0]], -3)?;
            program.reshape(joined, &[5, 6]).and_then(|flat| program.cast(flat, DType::F32))
        })?;
        let expected =
            Array::from_fn(&[ROWS, 5, 6], |at| match [Some(1), Some(2), Some(3), None, Some(0)][at[1]] {
                Some(last) => x.at(&[at[0], at[2] / 3, at[2] % 3, last]),
                None => token.values[at[2] % 3],
            });
        expected.assert_is(&found, &dtype.to_string());
    }
    Ok(())
}

/// In both directions.
pub fn slices_clamp_their_bounds(backend: Backend<'_>) -> Outcome {
    let cases: [([i64; 3], &[usize]); _] = [
        ([1, -1, 2], &[1, 3]),
        ([-2, i64::MAX, 1], &[4, 5]),
        ([i64::MAX, i64::MIN, -1], &[5, 4, 3, 2, 1, 0]),
        ([-2, 0, -3], &[4, 1]),
        ([-99, 99, i64::MAX], &[0]),
        ([3, -99, i64::MIN], &[3]),
        ([4, 2, 1], &[]),
        ([9, 12, 1], &[]),
    ];
    for (([start, end, step], picked), inner) in cases.into_iter().flat_map(|case| [(case, 1), (case, 3)]) {
        let x = Array::sample(&[ROWS, 6, inner], 0);
        let found =
            evaluate(backend, &[x.tensor()], |program, vars| program.slice(vars[0], 1, start, end, step))?;
        let expected =
            Array::from_fn(&[ROWS, picked.len(), inner], |at| x.at(&[at[0], picked[at[1]], at[2]]));
        expected.assert_is(&found, &format!("{start}:{end}:{step}"));
    }
    Ok(())
}

/// With negative indices, and ones out of range.
pub fn gather_picks_along_any_axis(backend: Backend<'_>) -> Outcome {
    let (x, picks) = (Array::sample(&[ROWS, 3, 4], 0), Tensor::new([2, 2], vec![2i32, -3, -1, 1])?);
    let gather = |x: &Tensor, picks: &Tensor, axis| {
        evaluate(backend, &[x.clone(), picks.clone()], |program, vars| program.gather(vars[0], vars[1], axis))
    };
    let middle = Array::from_fn(&[ROWS, 2, 2, 4], |at| x.at(&[at[0], [[2, 0], [2, 1]][at[1]][at[2]], at[3]]));
    middle.assert_is(&gather(&x.tensor(), &picks, 1)?, "middle");
    let last = Array::from_fn(&[ROWS, 3], |at| x.at(&[at[0], at[1], 3]));
    last.assert_is(&gather(&x.tensor(), &Tensor::scalar(-1i64), -1)?, "last");

    let (table, ids) = (Array::sample(&[3, 2], 1), Tensor::vector(vec![0i64, -1, 1, 2, -3]));
    Array::from_fn(&[ROWS, 2], |at| table.at(&[[0, 2, 1, 2, 0][at[0]], at[1]]))
        .assert_is(&gather(&table.tensor(), &ids, 0)?, "table");
    assert_eq!(gather(&Tensor::vector(vec![7i64, 8, 9]), &ids, 0)?.as_slice::<i64>()?, [7, 9, 8, 9, 7]);
    for bad in [3i64, -4, i64::MIN] {
        assert_fails(gather(&x.tensor(), &Tensor::scalar(bad), 1), &[&format!("id {bad} is out of range")]);
    }
    Ok(())
}
