//! Convolution, pooling, group norm and recurrent layers: their gradients against finite differences, and
//! their bits under fusion.

use anyhow::Result;
use oarlock_engine::{
    Cell, Conv, DType, Feed, Init, Ops, Optimizer, Program, Recurrent, Runtime, RuntimeBuilder, Tensor,
    Training, VarType, Window,
};
use oarlock_tests::tensor_ops::CELLS;
use oarlock_tests::values::tensor;

use crate::gradients::Shape::{Fixed, Rows};
use crate::gradients::{check, check_unary};

#[test]
fn convolutions_in_every_operand() -> Result<()> {
    let line = Window::new(&[2]).strides(&[2]).dilations(&[3]).padding(&[1], &[0]);
    let square = Window::new(&[2, 2]).strides(&[1, 2]).padding(&[0, 1], &[1, 0]);
    for (x, weight, window, extra) in [
        (Rows(&[4, 5]), Fixed(&[4, 2, 2]), &line, &[1][..]),
        (Rows(&[2, 4, 3]), Fixed(&[4, 2, 2]), &line, &[0]),
        (Fixed(&[2, 4, 2, 3]), Fixed(&[4, 2, 2, 2]), &square, &[0, 1]),
    ] {
        for is_transposed in [false, true] {
            check(|cx| {
                let (x, weight, bias) = (cx.operand(x)?, cx.operand(weight)?, cx.operand(Fixed(&[4]))?);
                let conv = Conv::new(weight, window.clone()).bias(bias).groups(2);
                let y = if is_transposed {
                    cx.program.conv_transpose(x, &conv, extra)
                } else {
                    cx.program.conv(x, &conv)
                };
                cx.program.scale(y?, 0.2)
            })?;
        }
    }
    Ok(())
}

#[test]
fn pooling_and_group_norm() -> Result<()> {
    let window = Window::new(&[2, 2]).strides(&[1, 2]).padding(&[1, 0], &[0, 0]).ceil_mode(true);
    let images = [Rows(&[2, 2, 3]), Fixed(&[2, 2, 2, 3])];
    for counts_padding in [false, true] {
        check_unary(|program, x| program.average_pool(x, &window, counts_padding), &images)?;
    }
    check_unary(|program, x| program.group_norm(x, 2, 0.3), &images)?;
    // The offsets keep the elements of a window further apart than a step.
    let offsets = tensor(&[2, 3], |at| 0.2 * (at * 5 % 6) as f32);
    let greatest = |program: &mut Program, x| {
        let (small, offsets) = (program.scale(x, 0.1)?, program.constant(&offsets)?);
        program.add(small, offsets).and_then(|apart| program.max_pool(apart, &window))
    };
    check_unary(greatest, &images)
}

/// A ReLU's kink could lie within a step, so that cell is only compared with its steps.
#[test]
fn recurrent_layers_in_every_operand() -> Result<()> {
    for cell in CELLS.into_iter().filter(|&cell| cell != Cell::Relu) {
        let (matrix, vector) = match cell.gates() {
            1 => (Fixed(&[2, 2]), Fixed(&[2])),
            3 => (Fixed(&[6, 2]), Fixed(&[6])),
            _ => (Fixed(&[8, 2]), Fixed(&[8])),
        };
        for (x, state) in
            [(Rows(&[3, 2]), Rows(&[2])), (Rows(&[2, 2, 2]), Fixed(&[2])), (Fixed(&[3, 2]), Fixed(&[2]))]
        {
            check(|cx| {
                let x = cx.operand(x)?;
                let layer = Recurrent::new(cell, cx.operand(matrix)?, cx.operand(matrix)?);
                let layer =
                    layer.biases(cx.operand(vector)?, cx.operand(vector)?).initial(cx.operand(state)?);
                let layer = if cell == Cell::Lstm { layer.initial_memory(cx.operand(state)?) } else { layer };
                let (forward, backward) =
                    (cx.program.recurrent(x, layer)?, cx.program.recurrent(x, layer.reversed(true))?);
                let steps = cx.program.reduce_sum(forward.all, &[-2], false)?;
                cx.program.add(steps, backward.memory.unwrap_or(backward.last))
            })?;
        }
    }
    Ok(())
}

/// The parameters after a few updates of a network with every kind of layer.
fn trained(builder: RuntimeBuilder) -> Result<Vec<Tensor>> {
    let mut runtime = builder.always_parallel(true).build()?;
    let mut program = runtime.program();
    let shapes: [&[usize]; 5] = [&[16, 2, 3, 3], &[16, 16, 3, 3], &[16, 4, 2, 2], &[12, 64], &[12, 4]];
    let declare = |(index, shape)| program.parameter(&format!("p{index}"), shape, Init::Uniform(0.2));
    let weights = shapes.into_iter().enumerate().map(declare).collect::<Result<Vec<_>>>()?;
    let mut x = program.input("x", VarType::rows(DType::F32, [2, 8, 8]))?;
    let (same, halving) =
        (Window::new(&[3, 3]).padding(&[1, 1], &[1, 1]), Window::new(&[2, 2]).strides(&[2, 2]));
    for &weight in &weights[..2] {
        x = program.conv(x, &Conv::new(weight, same.clone())).and_then(|x| program.relu(x))?;
    }
    x = program.max_pool(x, &halving)?;
    x = program.conv_transpose(x, &Conv::new(weights[2], halving), &[0, 0])?;
    x = program.average_pool(x, &same, false).and_then(|x| program.reshape(x, &[4, 64]))?;
    let last = program.recurrent(x, Recurrent::new(Cell::Gru, weights[3], weights[4]))?.last;
    let loss = program.sum_columns(last)?;
    let mut step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.1)))?;
    let images = tensor(&[61, 2, 8, 8], |at| (at as f32 * 0.37).sin());
    for rows in [0..61, 0..61, 3..4, 0..61] {
        step.run(&mut runtime, &Feed::new().with("x", &images).range(rows), &[])?;
    }
    program.parameters().map(|name| runtime.parameter(name)).collect()
}

#[test]
fn the_bits_depend_neither_on_threads_nor_on_fusion() -> Result<()> {
    let on = |threads| Runtime::builder().cpu_places(2).threads(threads);
    let plain = trained(on(1).fuse_ops(false))?;
    for threads in [1, 6] {
        assert!(trained(on(threads))? == plain, "{threads} threads");
    }
    Ok(())
}

#[test]
fn a_huge_window_on_a_small_image_is_refused() -> Result<()> {
    let mut program = Runtime::builder().build()?.program();
    let image = program.input("image", VarType::rows(DType::F32, [1, 4, 4]))?;
    let window = Window::new(&[16_000; 2]).padding(&[7998; 2], &[7998; 2]);
    let error = program.max_pool(image, &window).unwrap_err();
    assert!(format!("{error:#}").contains("too large for an axis of 4"), "{error:#}");
    Ok(())
}
