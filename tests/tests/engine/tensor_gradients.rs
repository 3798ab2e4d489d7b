//! The gradients of the general tensor ops, against finite differences.

use anyhow::Result;
use oarlock_engine::{BatchNorm, Init, Ops, Optimizer, Place, Program, Runtime, Tensor, Training, Var};
use oarlock_engine::{DType, Feed, VarType};
use oarlock_tests::tensor_ops::batch_norm;
use oarlock_tests::values::{floats, tensor};

use crate::gradients::Shape::{Fixed, Rows, Sequences};
use crate::gradients::{Shape, check, check_binary, check_unary};

type Unary = fn(&mut Program, Var) -> Result<Var>;

const BROADCASTS: &[[Shape; 2]] = &[
    [Rows(&[2, 1]), Rows(&[1, 3])],
    [Fixed(&[1, 2, 1]), Rows(&[2, 2])],
    [Rows(&[1]), Fixed(&[3])],
    [Fixed(&[2, 1, 2]), Fixed(&[3, 1])],
    [Fixed(&[]), Sequences(1, &[2])],
    [Sequences(2, &[2]), Sequences(2, &[1])],
];
const MATRICES: &[Shape] = &[Rows(&[2, 3]), Fixed(&[2, 2, 3]), Sequences(1, &[2, 3])];

#[test]
fn broadcasting_arithmetic() -> Result<()> {
    [Program::add, Program::sub, Program::mul].into_iter().try_for_each(|op| check_binary(op, BROADCASTS))?;
    check_binary(|program, a, b| program.exp(b).and_then(|b| program.div(a, b)), BROADCASTS)?;
    check_binary(|program, a, b| program.exp(a).and_then(|a| program.pow(a, b)), BROADCASTS)?;
    let square = |program: &mut Program, x| {
        program.constant(&Tensor::scalar(2f32)).and_then(|two| program.pow(x, two))
    };
    check_unary(square, MATRICES)
}

/// The operands lie on either side of 0 by more than a step, and the other here is close to it.
#[test]
fn choices() -> Result<()> {
    let shapes = [[Rows(&[3]), Rows(&[1])], [Fixed(&[4, 3]), Fixed(&[4, 1])]];
    for op in [Program::minimum, Program::maximum] {
        check_binary(|program, a, b| program.scale(b, 0.2).and_then(|b| op(program, a, b)), &shapes)?;
    }
    let select = |program: &mut Program, a, b| {
        let zero = program.constant(&Tensor::scalar(0f32))?;
        program.less(a, zero).and_then(|is_negative| program.select(is_negative, b, a))
    };
    check_binary(select, &shapes)
}

#[test]
fn negation_and_open_bounds() -> Result<()> {
    check_unary(Program::neg, &[Rows(&[3])])?;
    check_unary(|program, x| program.clip(x, f32::NEG_INFINITY, 0.0), &[Rows(&[3])])
}

#[test]
fn products_of_stacks_and_vectors() -> Result<()> {
    let shapes = [
        [Rows(&[2, 2]), Fixed(&[2, 2])],
        [Fixed(&[2, 2]), Rows(&[2, 2])],
        [Rows(&[2, 2]), Rows(&[2, 2])],
        [Rows(&[1, 2, 2]), Fixed(&[2, 2, 2])],
        [Fixed(&[3, 2, 2]), Fixed(&[2, 2])],
        [Sequences(1, &[2, 2]), Sequences(1, &[2, 2])],
        [Sequences(1, &[2, 2]), Fixed(&[2, 2])],
    ];
    for transposed in [[false, false], [false, true], [true, false], [true, true]] {
        check_binary(|program, a, b| program.matmul_transposed(a, b, transposed), &shapes)?;
    }
    let uneven = [
        [Rows(&[2, 3]), Rows(&[3, 1])],
        [Rows(&[3]), Fixed(&[3])],
        [Fixed(&[2]), Rows(&[2, 3])],
        [Rows(&[]), Rows(&[2])],
    ];
    check_binary(Program::matmul, &uneven)
}

#[test]
fn softmax_and_layer_norm() -> Result<()> {
    for axis in [1, -1] {
        check_unary(|program, x| program.softmax(x, axis), MATRICES)?;
        check_unary(|program, x| program.log_softmax(x, axis), MATRICES)?;
        check_unary(|program, x| program.layer_norm(x, axis, 0.3), MATRICES)?;
    }
    Ok(())
}

#[test]
fn batch_norm_in_every_operand() -> Result<()> {
    for (shape, is_frozen) in
        [(Rows(&[2]), false), (Rows(&[2, 3]), false), (Fixed(&[3, 2]), false), (Rows(&[2, 3]), true)]
    {
        check(|cx| {
            let (x, scale, bias) = (cx.operand(shape)?, cx.operand(Fixed(&[2]))?, cx.operand(Fixed(&[2]))?);
            let mean = cx.program.buffer("mean", [2], Init::Constant(0.1))?;
            let variance = cx.program.buffer("variance", [2], Init::Constant(0.5))?;
            let norm = BatchNorm::new(scale, bias, mean, variance).epsilon(0.1);
            cx.program.batch_norm(x, if is_frozen { norm.frozen() } else { norm })
        })?;
    }
    // A sum over the batch after it makes the gradient pass through two all-reduces.
    check_unary(
        |program, x| {
            batch_norm(program, x)
                .and_then(|y| program.mul(y, x))
                .and_then(|y| program.reduce_mean(y, &[0], false))
        },
        &[Rows(&[2])],
    )
}

#[test]
fn moving_and_summing() -> Result<()> {
    let ops: [Unary; _] = [
        |program, x| program.transpose(x, &[0, 2, 1]),
        |program, x| program.slice(x, 2, -1, -9, -2),
        |program, x| {
            program.split(x, -1, &[1, 2]).and_then(|parts| program.concat(&[parts[1], x, parts[0]], 2))
        },
        |program, x| {
            program
                .constant(&Tensor::vector(vec![2i32, -3, 2]))
                .and_then(|picks| program.gather(x, picks, -1))
        },
        |program, x| program.constant(&Tensor::scalar(1i64)).and_then(|pick| program.gather(x, pick, 1)),
        |program, x| program.reduce_sum(x, &[1], true),
        |program, x| program.reduce_mean(x, &[1, 2], false),
        |program, x| program.reduce_mean(x, &[0, 2], true),
    ];
    ops.into_iter().try_for_each(|op| check_unary(op, MATRICES))?;
    check_unary(
        |program, x| program.reshape(x, &[3, 1, 2]),
        &[Rows(&[6]), Fixed(&[2, 3]), Sequences(2, &[2, 3])],
    )?;
    check_unary(|program, x| program.expand(x, &[3, 2, 2]), &[Rows(&[1, 2, 1]), Fixed(&[2, 1])])?;
    check_binary(
        |program, x, like| program.expand_rows(x, like).and_then(|x| program.concat(&[x, like], 1)),
        &[[Fixed(&[2]), Rows(&[1])]],
    )
}

/// Finite differences would draw a new mask each time, but the gradient of ones is the output itself.
#[test]
fn dropout_passes_gradients_through_its_own_mask() -> Result<()> {
    let mut runtime = Runtime::builder().cpu_places(2).build()?;
    let mut program = runtime.program();
    let (ids, table) = (
        program.input("ids", VarType::rows(DType::I32, []))?,
        program.parameter("table", [4, 9], Init::Constant(1.0))?,
    );
    let y = program.gather(table, ids, 0).and_then(|x| program.dropout(x, 0.5))?;
    program.name(y, "y")?;
    let loss = program.sum_columns(y)?;
    let mut step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.0)))?;
    let ids = Tensor::vector(vec![0, 1, -2, -1]);
    let fetched = step.run(&mut runtime, &Feed::new().with("ids", &ids), &["y", "table@GRAD"])?.fetched();
    let (y, gradient) =
        (floats(fetched.tensor("y")?), fetched.on_place("table@GRAD", Place(0))?.selected_rows()?);
    assert!(y.contains(&0.0) && y.contains(&2.0));
    assert_eq!(*gradient.values(), tensor(&[4, 9], |index| y[index] / 4.0));
    Ok(())
}
