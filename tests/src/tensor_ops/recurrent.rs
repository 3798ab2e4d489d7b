//! Recurrent layers, forward and backward, against the same steps written out in other ops.

use anyhow::Result;
use oarlock_engine::{Cell, DType, Ops, Program, Recurrent, Tensor, Var};

use super::array::{Array, ROWS, evaluate};
use super::trained::train_once;
use crate::values::{assert_close, floats};
use crate::{Backend, Outcome, assert_fails};

/// Every kind of cell.
pub const CELLS: [Cell; 5] = [Cell::Tanh, Cell::Relu, Cell::Gru, Cell::GruResetFirst, Cell::Lstm];
const STEPS: usize = 4;
const INPUTS: usize = 3;
const UNITS: usize = 9;

/// The hidden state and the memory after one more step. `weights` end with the two biases.
fn step(
    program: &mut Program,
    cell: Cell,
    weights: &[Var],
    x: Var,
    [hidden, memory]: [Var; 2],
) -> Result<[Var; 2]> {
    let shares = |program: &mut Program, side: usize, value: Var| {
        let product = program.matmul_transposed(value, weights[side], [false, true])?;
        program
            .add(product, weights[2 + side])
            .and_then(|sums| program.split(sums, 1, &vec![UNITS; cell.gates()]))
    };
    let (of_input, of_state) = (shares(program, 0, x)?, shares(program, 1, hidden)?);
    let sums =
        of_input.iter().zip(&of_state).map(|(&a, &b)| program.add(a, b)).collect::<Result<Vec<_>>>()?;
    let gates = sums.iter().map(|&sum| program.sigmoid(sum)).collect::<Result<Vec<_>>>()?;
    let reset = match cell {
        Cell::Tanh => return Ok([program.tanh(sums[0])?, memory]),
        Cell::Relu => return Ok([program.relu(sums[0])?, memory]),
        Cell::Lstm => {
            let written = program.tanh(sums[3]).and_then(|new| program.mul(gates[0], new))?;
            let memory = program.mul(gates[2], memory).and_then(|kept| program.add(kept, written))?;
            return Ok([program.tanh(memory).and_then(|shown| program.mul(gates[1], shown))?, memory]);
        }
        Cell::Gru => program.mul(gates[1], of_state[2])?,
        Cell::GruResetFirst => program.mul(gates[1], hidden).and_then(|reset| shares(program, 1, reset))?[2],
    };
    let new = program.add(of_input[2], reset).and_then(|sum| program.tanh(sum))?;
    let kept = program.sub(hidden, new).and_then(|change| program.mul(gates[0], change))?;
    Ok([program.add(new, kept)?, memory])
}

/// Lengths from 0 to all steps, which follow from the first input of each sequence.
fn lengths(program: &mut Program, x: Var) -> Result<Var> {
    let first = program.reshape(x, &[STEPS * INPUTS]).and_then(|flat| program.slice(flat, 1, 0, 1, 1))?;
    let spread = program.abs(first).and_then(|size| program.scale(size, 2.5))?;
    program.cast(spread, DType::I32).and_then(|lengths| program.reshape(lengths, &[]))
}

/// The first place has enough sequences for two of the CPU's blocks.
pub fn recurrent_layers_equal_their_steps(backend: Backend<'_>) -> Outcome {
    for (cell, is_ragged) in CELLS.into_iter().flat_map(|cell| [(cell, false), (cell, true)]) {
        let (width, is_reversed) = (cell.gates() * UNITS, is_ragged == (cell.gates() > 1));
        let shapes: [&[usize]; 7] =
            [&[31, STEPS, INPUTS], &[width, INPUTS], &[width, UNITS], &[width], &[width], &[UNITS], &[UNITS]];
        let scaled = |at: usize| Array::sample(shapes[at], at).map(|x| if at == 0 { x } else { x / 4.0 });
        let operands: Vec<_> = (0..5 + cell.states()).map(scaled).collect();
        let operands: Vec<_> = operands.iter().collect();
        let slopes = Array::sample(&[31, (STEPS + cell.states()) * UNITS], 9).map(|x| x / 8.0);

        let found = train_once(backend, &operands, &slopes, |program, vars| {
            let layer = Recurrent::new(cell, vars[1], vars[2]).biases(vars[3], vars[4]).initial(vars[5]);
            let layer =
                vars[6..].iter().copied().fold(layer.reversed(is_reversed), Recurrent::initial_memory);
            let layer = if is_ragged { layer.lengths(lengths(program, vars[0])?) } else { layer };
            let states = program.recurrent(vars[0], layer)?;
            let mut parts = vec![program.reshape(states.all, &[STEPS * UNITS])?, states.last];
            parts.extend(states.memory);
            program.concat(&parts, 1)
        })?;
        let expected = train_once(backend, &operands, &slopes, |program, vars| {
            let [hidden, memory] =
                [vars[5], vars[vars.len() - 1]].map(|state| program.expand_rows(state, vars[0]));
            let lengths = lengths(program, vars[0]).and_then(|lengths| program.reshape(lengths, &[1]))?;
            let mut state = [hidden?, memory?];
            let mut parts = vec![program.constant(&Tensor::scalar(0f32))?; STEPS];
            for at in (0..STEPS).map(|taken| if is_reversed { STEPS - 1 - taken } else { taken }) {
                let index = program.constant(&Tensor::scalar(at as i32))?;
                let bound = if is_ragged { index } else { program.constant(&Tensor::scalar(-1))? };
                let (x, is_taken) = (program.gather(vars[0], index, 1)?, program.less(bound, lengths)?);
                let new = step(program, cell, &vars[1..5], x, state)?;
                state = [
                    program.select(is_taken, new[0], state[0])?,
                    program.select(is_taken, new[1], state[1])?,
                ];
                parts[at] = program.select(is_taken, new[0], parts[at])?;
            }
            parts.extend(&state[..cell.states()]);
            program.concat(&parts, 1)
        })?;
        let pairs = [(&found.0, &expected.0)].into_iter().chain(found.1.iter().zip(&expected.1));
        for (index, (found, expected)) in pairs.enumerate() {
            assert_close(
                floats(found),
                floats(expected),
                1e-4,
                &format!("{cell:?}, {is_ragged}, value {index}"),
            );
        }
    }
    Ok(())
}

/// Each error names its cause.
pub fn recurrent_layers_that_do_not_fit_are_refused(backend: Backend<'_>) -> Outcome {
    let shapes: [&[usize]; 4] = [&[ROWS, 4, 3], &[6, 3], &[6, 2], &[ROWS, 3]];
    let operands = shapes.map(|shape| Array::sample(shape, 0).tensor());
    type Change = fn(Recurrent, Var) -> Recurrent;
    let cases: [(Cell, usize, Change, &str); _] = [
        (Cell::Lstm, 0, |layer, _| layer, "must be f32[8, 3]"),
        (Cell::Gru, 3, |layer, _| layer, "expected steps of inputs"),
        (Cell::Gru, 0, Recurrent::initial, "must broadcast to f32[rows, 2]"),
        (Cell::Gru, 0, Recurrent::initial_memory, "only an LSTM"),
        (Cell::Gru, 0, Recurrent::lengths, "not a whole number for each sequence"),
    ];
    for (cell, x, change, cause) in cases {
        let layer = |vars: &[Var]| change(Recurrent::new(cell, vars[1], vars[2]), vars[3]);
        let result =
            evaluate(backend, &operands, |program, vars| Ok(program.recurrent(vars[x], layer(vars))?.all));
        assert_fails(result, &[cause]);
    }
    Ok(())
}
