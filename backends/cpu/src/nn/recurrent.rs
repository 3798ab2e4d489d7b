//! The steps of a recurrent layer, forward and backward.
//!
//! A block of sequences goes through all steps before the next block starts, so that its states and the packed
//! weight stay in the cache. Each step is one product for the block, and then the cell's arithmetic.

use std::ops::Range;

use anyhow::Result;
use oarlock_backend::{Args, Crew, Kernel, KernelRequest, Kernels, Operand, Part, Span};
use oarlock_ir::{Attributes, VarType};
use oarlock_ops::nn::{Cell, Recurrence};
use oarlock_product::{Matrix, Method, Precision, Product, Right, Start};

use super::cells;
use crate::define::{F32, define};
use crate::scratch::{Floats, Scratch};
use crate::simd::vectorized;

/// The most sequences of a block: a multiple of the heights of the product's tiles.
const BLOCK: usize = 24;
/// A part packs the weight for itself, which fewer sequences do not repay.
const LEAST_PART_SEQUENCES: usize = 6;
/// A gradient that fades from step to step ends here, before it turns into slow denormal numbers.
const LEAST_GRADIENT: f32 = 1e-30;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, Recurrence::FORWARD, F32, |request| kernel(request, false))?;
    define(kernels, Recurrence::BACKWARD, F32, |request| kernel(request, true))
}

/// Each part takes its own run of the sequences. It finds input `i` as `i - 1`, as the first is overwritten.
fn kernel(request: &KernelRequest<'_>, is_backward: bool) -> Result<Kernel> {
    let (recurrence, inputs, crew) = (Recurrence::of(request.op())?, request.inputs(), request.crew());
    let (steps, units) = (inputs[0].dims()[inputs[0].dims().len() - 2], inputs[1].dims()[1]);
    let elements = |ty: &VarType| ty.elements(request.rows()).unwrap_or(0);
    let count = elements(&inputs[2]) / (recurrence.cell.states() * units);
    let part = |(index, sequences): (usize, Range<usize>)| {
        let mut layer = Layer::new(recurrence, steps, units, is_backward)?;
        let mut scratch = Scratch::new([BLOCK * layer.state_len(), BLOCK * layer.gates_len()])?;
        let mut part = Part::new(move |args| {
            layer.pack(args.input(0));
            scratch.with(
                |room| if is_backward { layer.backward(args, room) } else { layer.forward(args, room) },
            );
            Ok(())
        });
        let span =
            |ty| Span::from(sequences.start * (elements(ty) / count)..sequences.end * (elements(ty) / count));
        for (input, ty) in inputs.iter().enumerate().skip(1) {
            let is_shared = input == 1 || (input == 3 && !is_backward);
            part = part.reads(Operand::Input(input), if is_shared { Span::Whole } else { span(ty) });
        }
        let outputs = request.outputs().iter().enumerate();
        Ok(crew.assign(outputs.fold(part, |part, (output, ty)| part.writes(output, span(ty))), index))
    };
    let runs = Crew::cut(count, crew.parts(count, LEAST_PART_SEQUENCES), 2);
    Ok(Kernel::from_parts(runs.enumerate().map(part).collect::<Result<Vec<_>>>()?))
}

struct Layer {
    recurrence: Recurrence,
    steps: usize,
    units: usize,
    is_backward: bool,
    method: Method,
    /// Runs of the weight's rows, each packed as a right factor. The second is that of a gate which has to wait
    /// for the reset gate, and may be empty.
    factors: [(Range<usize>, Floats); 2],
}

/// One sequence at one step.
#[derive(Clone, Copy)]
struct Turn {
    /// The sequence's number within its block.
    slot: usize,
    /// The step's number among those of all sequences.
    at: usize,
}

/// Entry `index` of those that have this length.
#[inline(always)]
fn entry(index: usize, len: usize) -> Range<usize> {
    index * len..(index + 1) * len
}

impl Layer {
    fn new(recurrence: Recurrence, steps: usize, units: usize, is_backward: bool) -> Result<Self> {
        let (method, rows) = (Method::choose(Precision::F32, units, units), recurrence.cell.gates() * units);
        let cut = if recurrence.cell == Cell::GruResetFirst { 2 * units } else { rows };
        let factor = |rows: Range<usize>| {
            let [inner, columns] = if is_backward { [rows.len(), units] } else { [units, rows.len()] };
            Floats::zeroed(method.packed_span(inner, 0..columns).len()).map(|packed| (rows, packed))
        };
        Ok(Self {
            recurrence,
            steps,
            units,
            is_backward,
            method,
            factors: [factor(0..cut)?, factor(cut..rows)?],
        })
    }

    fn gates_len(&self) -> usize {
        self.recurrence.cell.gates() * self.units
    }

    fn state_len(&self) -> usize {
        self.recurrence.cell.states() * self.units
    }

    fn pack(&mut self, weight: &[f32]) {
        let weight = Matrix::new(weight, self.gates_len(), self.units, self.units);
        for (rows, packed) in self.factors.iter_mut().filter(|factor| !factor.0.is_empty()) {
            let part = weight.row_range(rows.clone());
            self.method.pack(if self.is_backward { part } else { part.transposed() }, packed);
        }
    }

    /// Multiplies the rows of `left`, which start `pitch` apart, by one of the factors.
    fn multiply(
        &self,
        factor: usize,
        left: &[f32],
        [rows, pitch]: [usize; 2],
        start: Start,
        sums: &mut [f32],
    ) {
        let (run, values) = &self.factors[factor];
        let [inner, columns] =
            if self.is_backward { [run.len(), self.units] } else { [self.units, run.len()] };
        let product = Product::new(Matrix::new(left, rows, inner, pitch), Right::Packed { values, columns });
        Product { start, ..product }.run(self.method, sums);
    }

    /// The step that is taken after so many others.
    fn step(&self, taken: usize) -> usize {
        if self.recurrence.reversed { self.steps - 1 - taken } else { taken }
    }

    fn turns(&self, block: &Range<usize>, step: usize) -> impl Iterator<Item = Turn> + use<> {
        let steps = self.steps;
        block.clone().enumerate().map(move |(slot, sequence)| Turn { slot, at: sequence * steps + step })
    }

    /// Whether the step with some number is taken.
    fn mask<'a>(&self, args: &Args<'a>) -> impl Fn(usize) -> bool + use<'a> {
        let flags = self.recurrence.masked.then(|| args.input::<u8>(args.input_count() - 1));
        move |at| flags.is_none_or(|flags| flags[at] != 0)
    }

    fn blocks(&self, initial: &[f32]) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = initial.len() / self.state_len();
        Crew::cut(count, count.div_ceil(BLOCK), BLOCK / 4)
    }

    fn forward(&self, args: &mut Args<'_>, [states, sums]: [&mut [f32]; 2]) {
        let (initial, bias, is_taken) = (args.input::<f32>(1), args.input::<f32>(2), self.mask(args));
        let [gates, hidden, inner] = args.outputs::<f32, 3>([0, 1, 2]);
        let (cell, units, gates_len, state_len) =
            (self.recurrence.cell, self.units, self.gates_len(), self.state_len());
        for block in self.blocks(initial) {
            let states = &mut states[..block.len() * state_len];
            states.copy_from_slice(&initial[block.start * state_len..block.end * state_len]);
            for step in (0..self.steps).map(|taken| self.step(taken)) {
                self.multiply(0, states, [block.len(), state_len], Start::Zero, sums);
                let mut sums_len = gates_len;
                if cell == Cell::GruResetFirst {
                    vectorized(
                        #[inline(always)]
                        || {
                            for Turn { slot, at } in self.turns(&block, step) {
                                let (gates, sums) =
                                    (&mut gates[entry(at, gates_len)], &sums[entry(slot, 2 * units)]);
                                cells::reset(
                                    gates,
                                    sums,
                                    &states[entry(slot, units)],
                                    &mut inner[entry(at, units)],
                                );
                            }
                        },
                    );
                    let reset = &inner[(block.start * self.steps + step) * units..];
                    self.multiply(1, reset, [block.len(), self.steps * units], Start::Zero, sums);
                    sums_len = units;
                }
                vectorized(
                    #[inline(always)]
                    || {
                        for Turn { slot, at } in self.turns(&block, step) {
                            let (state, inner) =
                                (&mut states[entry(slot, state_len)], &mut inner[entry(at, units)]);
                            if is_taken(at) {
                                let (gates, sums) =
                                    (&mut gates[entry(at, gates_len)], &sums[entry(slot, sums_len)]);
                                cells::advance(cell, gates, sums, bias, state, inner);
                            } else {
                                inner.copy_from_slice(&state[state_len - units..]);
                            }
                            hidden[entry(at, units)].copy_from_slice(&state[..units]);
                        }
                    },
                );
            }
        }
    }

    /// `carried` has the gradients of a block's hidden states, and then those of an LSTM's memories.
    fn backward(&self, args: &mut Args<'_>, [carried, sums]: [&mut [f32]; 2]) {
        let [initial, hidden, inner, hidden_grads] = [1, 2, 3, 4].map(|input| args.input::<f32>(input));
        let has_memory_grads = args.input_count() - usize::from(self.recurrence.masked) > 5;
        let (memory_grads, is_taken) = (has_memory_grads.then(|| args.input::<f32>(5)), self.mask(args));
        let (cell, units, gates_len, state_len) =
            (self.recurrence.cell, self.units, self.gates_len(), self.state_len());
        let [gates, initial_grads, previous, reset_grads] = if cell == Cell::Gru {
            args.outputs::<f32, 4>([0, 1, 2, 3])
        } else {
            let [gates, initial_grads, previous] = args.outputs([0, 1, 2]);
            [gates, initial_grads, previous, &mut []]
        };
        for block in self.blocks(initial) {
            carried.fill(0.0);
            let (grads, carried_memory) = carried.split_at_mut(BLOCK * units);
            for taken in (0..self.steps).rev() {
                let step = self.step(taken);
                vectorized(
                    #[inline(always)]
                    || {
                        for Turn { slot, at } in self.turns(&block, step) {
                            let before = match taken.checked_sub(1) {
                                Some(taken) => [hidden, inner]
                                    .map(|all| &all[entry(at - step + self.step(taken), units)]),
                                None => {
                                    let state = &initial[entry(block.start + slot, state_len)];
                                    [&state[..units], &state[state_len - units..]]
                                }
                            };
                            let (own, gates) = (entry(at, units), &mut gates[entry(at, gates_len)]);
                            previous[own.clone()].copy_from_slice(before[0]);
                            let grad = &mut grads[entry(slot, units)];
                            let memory_grad = carried_memory.get_mut(entry(slot, units)).unwrap_or_default();
                            carry(grad, Some(&hidden_grads[own.clone()]));
                            carry(memory_grad, memory_grads.map(|grads| &grads[own.clone()]));
                            let reset_grad = reset_grads.get_mut(own.clone()).unwrap_or_default();
                            if is_taken(at) {
                                cells::retreat(
                                    cell,
                                    gates,
                                    before,
                                    &inner[own],
                                    [grad, memory_grad],
                                    reset_grad,
                                );
                            } else {
                                gates.fill(0.0);
                                reset_grad.fill(0.0);
                            }
                            // The state's product gets the gates' gradients, unless it was reset.
                            if cell == Cell::Gru {
                                let (first, last) = sums[entry(slot, gates_len)].split_at_mut(2 * units);
                                first.copy_from_slice(&gates[..2 * units]);
                                last.copy_from_slice(reset_grad);
                            }
                        }
                    },
                );
                let (first, rows) =
                    ((block.start * self.steps + step) * gates_len, [block.len(), self.steps * gates_len]);
                if cell == Cell::GruResetFirst {
                    self.multiply(1, &gates[first + 2 * units..], rows, Start::Zero, sums);
                    for Turn { slot, at } in self.turns(&block, step).filter(|turn| is_taken(turn.at)) {
                        let (gates, before) = (&mut gates[entry(at, gates_len)], &previous[entry(at, units)]);
                        cells::undo_reset(
                            gates,
                            before,
                            &sums[entry(slot, units)],
                            &mut grads[entry(slot, units)],
                        );
                    }
                }
                match cell {
                    Cell::Gru => self.multiply(0, sums, [block.len(), gates_len], Start::Continue, grads),
                    _ => self.multiply(0, &gates[first..], rows, Start::Continue, grads),
                }
            }
            for (slot, sequence) in block.enumerate() {
                let parts = initial_grads[entry(sequence, state_len)].chunks_mut(units);
                parts
                    .zip([&*grads, carried_memory])
                    .for_each(|(to, all)| to.copy_from_slice(&all[entry(slot, units)]));
            }
        }
    }
}

/// Adds what reaches a state from outside to what has come back from the later steps.
#[inline(always)]
fn carry(grads: &mut [f32], outside: Option<&[f32]>) {
    for grad in &mut *grads {
        *grad = if grad.abs() < LEAST_GRADIENT { 0.0 } else { *grad };
    }
    crate::strided::add_to(grads, outside.unwrap_or_default());
}
