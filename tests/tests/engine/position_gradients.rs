//! The gradients of the ops that go by positions along an axis, against finite differences.

use anyhow::Result;
use oarlock_engine::{DType, Feed, IndexOps, Init, NoiseOps, Ops, Optimizer, Order, Padding, Place, Program};
use oarlock_engine::{Runtime, Scatter, Tensor, Training, Var, VarType};
use oarlock_tests::values::floats;

use crate::gradients::Shape::{Fixed, Rows, Sequences};
use crate::gradients::{Shape, check_binary, check_unary};

const MATRICES: &[Shape] = &[Rows(&[2, 3]), Fixed(&[2, 3]), Sequences(1, &[2, 3])];

fn ids(program: &mut Program, shape: &[usize], ids: &[i64]) -> Result<Var> {
    program.constant(&Tensor::new(shape, ids.to_vec())?)
}

#[test]
fn gathers() -> Result<()> {
    let gather = |shape: &'static [usize], picks: &'static [i64], axis| {
        move |program: &mut Program, x| {
            ids(program, shape, picks).and_then(|ids| program.gather_elements(x, ids, axis))
        }
    };
    check_unary(gather(&[2, 4], &[0, 2, -1, 2, 1, 1, 0, -3], -1), MATRICES)?;
    check_unary(gather(&[3], &[1, 0, 1], -2), MATRICES)?;
    // Indices that differ from row to row, into a value that all rows share.
    let by_sign = |program: &mut Program, x, signs| {
        let zero = program.constant(&Tensor::scalar(0f32))?;
        let ids = program.less(signs, zero).and_then(|flags| program.cast(flags, DType::I64))?;
        program.gather_elements(x, ids, 1).and_then(|picked| program.mul(picked, signs))
    };
    check_binary(by_sign, &[[Fixed(&[2, 3]), Rows(&[1, 3])], [Rows(&[2, 3]), Rows(&[1, 3])]])
}

#[test]
fn scatters() -> Result<()> {
    let shapes =
        [[Rows(&[2, 3]), Rows(&[2, 2])], [Fixed(&[2, 3]), Rows(&[2, 2])], [Fixed(&[2, 3]), Fixed(&[2, 2])]];
    // An update that is overwritten gets a gradient, as in PyTorch, so none is here.
    for (rule, picks) in
        [(Scatter::Replace, [2, 0, 1, -1]), (Scatter::Add, [2, 2, 0, 1]), (Scatter::Mul, [2, 2, 0, 1])]
    {
        let scatter = |program: &mut Program, x, updates| {
            ids(program, &[2, 2], &picks).and_then(|ids| program.scatter_elements(x, ids, updates, -1, rule))
        };
        check_binary(scatter, &shapes)?;
    }
    Ok(())
}

/// The gradient of the sum of `op` of a parameter with these values.
fn gradient(values: &[f32], op: impl Fn(&mut Program, Var) -> Result<Var>) -> Result<Vec<f32>> {
    let mut runtime = Runtime::builder().cpu_places(1).threads(1).build()?;
    let mut program = runtime.program();
    let x = program.parameter("x", [values.len()], Init::Zeros)?;
    let (y, one) = (op(&mut program, x)?, program.input("one", VarType::rows(DType::F32, [1]))?);
    let loss = program.mul(y, one).and_then(|terms| program.sum_columns(terms))?;
    let mut step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.0)))?;
    runtime.set_parameter("x", &Tensor::vector(values.to_vec()))?;
    let one = Tensor::new([1, 1], vec![1f32])?;
    let fetched = step.run(&mut runtime, &Feed::new().with("one", &one), &["x@GRAD"])?.fetched();
    Ok(floats(fetched.on_place("x@GRAD", Place(0))?.tensor()?).to_vec())
}

/// Finite differences cannot see these. The first three values are the target, and get two updates each.
#[test]
fn scatters_share_ties_and_survive_zeros() -> Result<()> {
    let scatter = |rule| {
        move |program: &mut Program, x| {
            let (parts, ids) = (program.split(x, 0, &[3, 6])?, ids(program, &[6], &[0, 0, 1, 1, 2, 2])?);
            program.scatter_elements(parts[0], ids, parts[1], 0, rule)
        }
    };
    let values = [2.0, 5.0, 3.0, 2.0, 1.0, 0.0, 4.0, 0.0, 0.0];
    assert_eq!(gradient(&values, scatter(Scatter::Max))?, [0.5, 1.0, 1.0, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(gradient(&values, scatter(Scatter::Min))?, [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.5, 0.5]);
    assert_eq!(gradient(&values, scatter(Scatter::Mul))?, [2.0, 0.0, 0.0, 2.0, 4.0, 20.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn only_the_chosen_entries_and_no_probability_get_a_gradient() -> Result<()> {
    let largest = |program: &mut Program, x| Ok(program.top_k(x, 0, 2, Order::Descending)?.0);
    assert_eq!(gradient(&[1.0, 7.0, 3.0, 3.0], largest)?, [0.0, 1.0, 1.0, 0.0]);
    let noisy = |program: &mut Program, x| {
        let parts = [program.add_normal_noise(x)?, program.add_uniform_noise(x)?, program.bernoulli(x)?];
        program.concat(&parts, 0)
    };
    assert_eq!(gradient(&[0.2, 0.9], noisy)?, [2.0, 2.0]);
    Ok(())
}

#[test]
fn running_sums_and_padding() -> Result<()> {
    check_unary(|program, x| program.cumsum(x, -1, false), MATRICES)?;
    check_unary(|program, x| program.cumsum(x, -2, true), MATRICES)?;
    for padding in [Padding::Edge, Padding::Reflect, Padding::Wrap] {
        check_unary(|program, x| program.pad(x, -1, [2, 1], padding), MATRICES)?;
    }
    check_binary(
        |program, x, value| program.pad(x, 1, [1, 2], Padding::Constant(value)),
        &[[Rows(&[2]), Fixed(&[])]],
    )
}
