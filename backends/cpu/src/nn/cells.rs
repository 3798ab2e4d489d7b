//! The arithmetic of one step of one sequence, around the product of its state.
//!
//! `gates` come in as the input's share of their sums, and stay activated. The way back turns them into the
//! gradients of those sums. Each loop is over slices of one known length, so that it is vectorised.

use oarlock_ops::math::tanh;
use oarlock_ops::nn::Cell;
use oarlock_ops::scalar::{Real, logistic};

#[inline(always)]
fn cut<const N: usize>(mut values: &mut [f32], units: usize) -> [&mut [f32]; N] {
    let mut parts: [&mut [f32]; N] = std::array::from_fn(|_| Default::default());
    for part in &mut parts {
        (*part, values) = std::mem::take(&mut values).split_at_mut(units);
    }
    parts
}

#[inline(always)]
fn open(gates: &mut [f32], sums: &[f32]) {
    for (gate, sum) in gates.iter_mut().zip(sums) {
        *gate = logistic(Real(*gate + sum)).0;
    }
}

/// The first half of a step of [`Cell::GruResetFirst`], which gives the left factor of its second product.
#[inline(always)]
pub(super) fn reset(gates: &mut [f32], sums: &[f32], state: &[f32], reset_state: &mut [f32]) {
    open(gates, sums);
    for ((to, gate), state) in reset_state.iter_mut().zip(&gates[state.len()..]).zip(state) {
        *to = gate * state;
    }
}

/// Takes the state a step further. `sums` are the last product.
#[inline(always)]
pub(super) fn advance(
    cell: Cell,
    gates: &mut [f32],
    sums: &[f32],
    bias: &[f32],
    state: &mut [f32],
    inner: &mut [f32],
) {
    let units = inner.len();
    match cell {
        Cell::Tanh | Cell::Relu => {
            for ((gate, sum), state) in gates.iter_mut().zip(sums).zip(state) {
                let sum = *gate + sum;
                let rectified = if sum < 0.0 { 0.0 } else { sum };
                *gate = if cell == Cell::Tanh { tanh(sum) } else { rectified };
                *state = *gate;
            }
            inner.fill(0.0);
        }
        Cell::Gru => {
            open(&mut gates[..2 * units], sums);
            let [update, reset, new] = cut(gates, units);
            let (sums, bias, state) = (&sums[2 * units..][..units], &bias[..units], &mut state[..units]);
            for unit in 0..units {
                inner[unit] = sums[unit] + bias[unit];
                new[unit] = tanh(new[unit] + reset[unit] * inner[unit]);
                state[unit] = new[unit] + update[unit] * (state[unit] - new[unit]);
            }
        }
        Cell::GruResetFirst => {
            let ([update, _, new], sums, state) = (cut(gates, units), &sums[..units], &mut state[..units]);
            for unit in 0..units {
                new[unit] = tanh(new[unit] + sums[unit]);
                state[unit] = new[unit] + update[unit] * (state[unit] - new[unit]);
            }
        }
        Cell::Lstm => {
            open(&mut gates[..3 * units], sums);
            let ([input, output, forget, new], [hidden, memory]) = (cut(gates, units), cut(state, units));
            for (new, sum) in new.iter_mut().zip(&sums[3 * units..]) {
                *new = tanh(*new + sum);
            }
            for unit in 0..units {
                memory[unit] = forget[unit] * memory[unit] + input[unit] * new[unit];
                hidden[unit] = output[unit] * tanh(memory[unit]);
            }
            inner.copy_from_slice(memory);
        }
    }
}

/// Takes the gradients of the hidden state and the memory a step back, but for what passes through a product.
/// `before` are those two values before the step.
#[inline(always)]
pub(super) fn retreat(
    cell: Cell,
    gates: &mut [f32],
    before: [&[f32]; 2],
    inner: &[f32],
    [grad, memory_grad]: [&mut [f32]; 2],
    reset_grad: &mut [f32],
) {
    let units = inner.len();
    let (grad, hidden, memory) = (&mut grad[..units], &before[0][..units], &before[1][..units]);
    match cell {
        Cell::Tanh | Cell::Relu => {
            for (gate, grad) in gates.iter_mut().zip(grad) {
                let rectified = if *gate <= 0.0 { 0.0 } else { *grad };
                *gate = if cell == Cell::Tanh { *grad * (1.0 - *gate * *gate) } else { rectified };
                *grad = 0.0;
            }
        }
        Cell::Gru | Cell::GruResetFirst => {
            let [update, reset, new] = cut(gates, units);
            for unit in 0..units {
                let (kept, candidate, taken) = (update[unit], new[unit], grad[unit] * (1.0 - update[unit]));
                new[unit] = taken * (1.0 - candidate * candidate);
                update[unit] = taken * kept * (hidden[unit] - candidate);
                grad[unit] *= kept;
            }
            if cell == Cell::Gru {
                let reset_grad = &mut reset_grad[..units];
                for unit in 0..units {
                    reset_grad[unit] = new[unit] * reset[unit];
                    reset[unit] = reset_grad[unit] * inner[unit] * (1.0 - reset[unit]);
                }
            }
        }
        Cell::Lstm => {
            let ([input, output, forget, new], memory_grad) = (cut(gates, units), &mut memory_grad[..units]);
            for unit in 0..units {
                let (squashed, shown) = (tanh(inner[unit]), grad[unit] * output[unit]);
                memory_grad[unit] += shown * (1.0 - squashed * squashed);
                output[unit] = shown * squashed * (1.0 - output[unit]);
            }
            for unit in 0..units {
                let (candidate, written) = (new[unit], memory_grad[unit] * input[unit]);
                new[unit] = written * (1.0 - candidate * candidate);
                input[unit] = written * candidate * (1.0 - input[unit]);
                memory_grad[unit] *= forget[unit];
                forget[unit] = memory_grad[unit] * memory[unit] * (1.0 - forget[unit]);
            }
            grad.fill(0.0);
        }
    }
}

/// The way back through [`reset`], from the gradients of its result.
pub(super) fn undo_reset(gates: &mut [f32], before: &[f32], reset_grads: &[f32], grad: &mut [f32]) {
    let gates = gates[before.len()..].iter_mut().zip(before);
    for (((gate, before), reset_grad), grad) in gates.zip(reset_grads).zip(grad) {
        let passed = reset_grad * *gate;
        *grad += passed;
        *gate = passed * before * (1.0 - *gate);
    }
}
