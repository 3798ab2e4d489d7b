//! A recurrent layer over a whole sequence.
//!
//! Only what must go step by step is in `oarlock.recurrence` and its gradient. The product of the inputs and
//! their weight is an ordinary one over all steps, and so are those that make the weights' gradients.

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{
    AttrValue, Attributes, DType, GradContext, Layout, Op, OpSchema, Output, Program, Schemas, Tensor, Var,
    VarType, attributes,
};

use crate::tensor::arithmetic::add;
use crate::tensor::broadcast::{expand, stretches_to};
use crate::tensor::cast::cast;
use crate::tensor::concat::concat;
use crate::tensor::constant::constant;
use crate::tensor::logic::{apply_stretched, select};
use crate::tensor::matmul;
use crate::tensor::sums::sum_to;
use crate::tensor::view::{reshape, slice};

/// What a recurrent layer does at each step. The gates are in the order that ONNX has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// The hyperbolic tangent of one gate.
    Tanh,
    /// The ReLU of one gate.
    Relu,
    /// PyTorch's GRU, with the gates update, reset and new. It resets the state's product, with its bias.
    Gru,
    /// The GRU that resets the state before its product.
    GruResetFirst,
    /// An LSTM, with the gates input, output, forget and new.
    Lstm,
}

impl Cell {
    const NAMES: [(Self, &str); 5] = [
        (Self::Tanh, "tanh"),
        (Self::Relu, "relu"),
        (Self::Gru, "gru"),
        (Self::GruResetFirst, "gru_reset_first"),
        (Self::Lstm, "lstm"),
    ];

    /// The number of gates. A weight has this many rows for each unit.
    pub fn gates(self) -> usize {
        match self {
            Self::Tanh | Self::Relu => 1,
            Self::Gru | Self::GruResetFirst => 3,
            Self::Lstm => 4,
        }
    }

    /// The values that each unit hands to the next step: the hidden state, and then an LSTM's memory.
    pub fn states(self) -> usize {
        1 + usize::from(self == Self::Lstm)
    }
}

impl AttrValue for Cell {
    fn read(op: &Op, name: &str) -> Result<Self> {
        let text = op.text(name)?;
        let found = Self::NAMES.iter().find(|cell| cell.1 == text);
        Ok(found.with_context(|| format!("attribute `{name}` is `{text}`, which is no cell"))?.0)
    }

    fn write(&self, op: Op, name: &str) -> Op {
        op.with(name, Self::NAMES[*self as usize].1)
    }
}

attributes! {
    /// The attributes of `oarlock.recurrence` and its gradient.
    #[derive(Copy)]
    pub struct Recurrence {
        /// What a step does.
        pub cell: Cell,
        /// Whether the last step comes first.
        pub reversed: bool,
        /// Whether a last input says of each step if it is taken. One that is not hands the state on.
        pub masked: bool,
    }
}

impl Recurrence {
    /// The op's inputs are the gates' sums without the state's share, the state's weight, the initial state,
    /// and the bias that [`Cell::Gru`] resets.
    ///
    /// It activates the gates in place. For each step it also gives the hidden state, and an inner value: an
    /// LSTM's memory, what a GRU's reset gate multiplies, or with [`Cell::GruResetFirst`] that gate's result.
    pub const FORWARD: &str = "oarlock.recurrence";
    /// The op's inputs are the activated gates, the weight, the initial state, the hidden states, the inner
    /// values, the hidden states' gradients, and perhaps those of an LSTM's memory.
    ///
    /// It turns the gates into their sums' gradients. It also gives the gradient of the initial state, the
    /// hidden state before each step, and for [`Cell::Gru`] the gradient of what is reset.
    pub const BACKWARD: &str = "oarlock.recurrence_grad";

    /// Checks what both ops read. Gives the type of the hidden states, and the inputs in which the ops differ.
    fn check(self, inputs: &[VarType]) -> Result<(VarType, &[VarType])> {
        let [gates, weight, initial, rest @ ..] = inputs else {
            bail!("expected gates, a weight and a state")
        };
        let ([stack @ .., steps @ (1..), width], &[_, units @ (1..)]) = (gates.dims(), weight.dims()) else {
            bail!("{gates} must have steps, and {weight} units")
        };
        ensure!(gates.dtype() == DType::F32 && !gates.is_growable(), "expected f32 steps, found {gates}");
        let is_weight = *weight == VarType::fixed(DType::F32, [*width, units]);
        ensure!(is_weight && *width == self.cell.gates() * units, "{gates} does not go with {weight}");
        let each = |dims: &[usize]| gates.with_dims([stack, dims].concat());
        ensure!(*initial == each(&[self.cell.states() * units]), "{initial} is no state for {gates}");
        let mask = self.masked.then(|| each(&[*steps, 1]).with_dtype(DType::Bool));
        let rest =
            rest.strip_suffix(mask.as_slice()).context("the last input must be a flag for each step")?;
        Ok((each(&[*steps, units]), rest))
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let forward = OpSchema::typed(Recurrence::FORWARD, |cx, recurrence: Recurrence| {
        let (states, rest) = recurrence.check(cx.inputs())?;
        let bias = [VarType::fixed(DType::F32, &cx.inputs()[1].dims()[1..])];
        ensure!(rest == bias, "expected a bias of {}", bias[0]);
        Ok(vec![Output::InPlace(0), Output::New(states.clone()), Output::New(states)])
    });
    schemas.add(forward.gradient(gradient))?;
    schemas.add(OpSchema::typed(Recurrence::BACKWARD, |cx, recurrence: Recurrence| {
        let (states, rest) = recurrence.check(cx.inputs())?;
        let fits = (3..=2 + recurrence.cell.states()).contains(&rest.len());
        ensure!(fits && rest.iter().all(|ty| *ty == states), "expected states and gradients of {states}");
        let mut outputs = vec![Output::InPlace(0), Output::New(cx.inputs()[2].clone())];
        outputs.resize(3 + usize::from(recurrence.cell == Cell::Gru), Output::New(states));
        Ok(outputs)
    }))
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (recurrence, inputs) = (Recurrence::of(cx.op())?, cx.inputs());
    let (&[gates, hidden, inner], &[None, hidden_grad, memory_grad]) = (cx.outputs(), cx.output_grads())
    else {
        bail!("only the states can be differentiated")
    };
    let hidden_grad = hidden_grad.map_or_else(|| zeros(cx.program(), hidden, &[], 0), Ok)?;
    let mut operands = vec![gates, inputs[1], inputs[2], hidden, inner, hidden_grad];
    operands.extend(memory_grad.iter().chain(&inputs[4..]));
    let results = cx.program().apply_many(recurrence.op(Recurrence::BACKWARD), &operands)?;
    let (gate_grads, previous, units) = (results[0], results[2], cx.var_type(inputs[3])?.width());
    cx.set(1, |program| {
        let product = matmul::op("matmul", [true, false]);
        let mut of_gates = |from: usize, to: usize, states: Var| {
            let grads = slice(program, gate_grads, -1, (from * units) as i64, (to * units) as i64, 1)?;
            program.apply(product.clone(), &[grads, states])
        };
        let parts = match recurrence.cell {
            Cell::Gru => [of_gates(0, 2, previous)?, program.apply(product, &[results[3], previous])?],
            Cell::GruResetFirst => [of_gates(0, 2, previous)?, of_gates(2, 3, inner)?],
            cell => return of_gates(0, cell.gates(), previous),
        };
        concat(program, &parts, 0)
    })?;
    if recurrence.cell == Cell::Gru {
        cx.set(3, |program| sum_to(program, results[3], &[units]))?;
    }
    cx.set(2, |_| Ok(results[1]))?;
    cx.set(0, |_| Ok(gate_grads))
}

/// Zeros of the type of `like`, with `dims` in the place of its last `replaced` dimensions.
fn zeros(program: &mut Program, like: Var, dims: &[usize], replaced: usize) -> Result<Var> {
    let own = program.var_type(like)?.dims();
    let dims = [&own[..own.len() - replaced], dims].concat();
    constant(program, &Tensor::scalar(0f32)).and_then(|zero| expand(program, zero, like, &dims))
}

/// The operands and settings of [`Ops::recurrent`](crate::Ops::recurrent).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Recurrent {
    cell: Cell,
    weights: [Var; 2],
    biases: Option<[Var; 2]>,
    initial: [Option<Var>; 2],
    lengths: Option<Var>,
    reversed: bool,
}

/// What [`Ops::recurrent`](crate::Ops::recurrent) gives.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct States {
    /// The hidden state after each step, `[.., steps, units]`, in the order of the input.
    pub all: Var,
    /// The one after the step that is taken last, `[.., units]`.
    pub last: Var,
    /// An LSTM's memory after that step.
    pub memory: Option<Var>,
}

impl Recurrent {
    /// The weights are `[gates * units, inputs]` and `[gates * units, units]`, gate after gate.
    pub fn new(cell: Cell, input_weight: Var, state_weight: Var) -> Self {
        let weights = [input_weight, state_weight];
        Self { cell, weights, biases: None, initial: [None; 2], lengths: None, reversed: false }
    }

    /// Adds `[gates * units]` to the product of each weight.
    pub fn biases(self, input_bias: Var, state_bias: Var) -> Self {
        Self { biases: Some([input_bias, state_bias]), ..self }
    }

    /// Sets the hidden state before the first step, which broadcasts to `[.., units]`. Default: zeros.
    pub fn initial(self, hidden: Var) -> Self {
        Self { initial: [Some(hidden), self.initial[1]], ..self }
    }

    /// The same for an LSTM's memory.
    pub fn initial_memory(self, memory: Var) -> Self {
        Self { initial: [self.initial[0], Some(memory)], ..self }
    }

    /// Ends each sequence after its own number of steps, an `i32` or `i64`. The steps beyond are not taken,
    /// and give zeros.
    pub fn lengths(self, lengths: Var) -> Self {
        Self { lengths: Some(lengths), ..self }
    }

    /// Whether to go from the last step to the first, as half of a bidirectional layer does.
    pub fn reversed(self, reversed: bool) -> Self {
        Self { reversed, ..self }
    }

    pub(crate) fn apply(self, program: &mut Program, x: Var) -> Result<States> {
        let (ty, weight) = (program.var_type(x)?.clone(), program.var_type(self.weights[1])?);
        let ([stack @ .., steps @ (1..), inputs], &[_, units @ (1..)]) = (ty.dims(), weight.dims()) else {
            bail!("expected steps of inputs, and a weight with units, but found {ty} and {weight}")
        };
        let width = self.cell.gates() * units;
        let shapes: [&[usize]; 4] = [&[width, *inputs], &[width, units], &[width], &[width]];
        for (&var, shape) in self.weights.iter().chain(self.biases.iter().flatten()).zip(shapes) {
            let (found, expected) = (program.var_type(var)?, VarType::fixed(DType::F32, shape));
            ensure!(*found == expected, "{} must be {expected}, but is {found}", program.describe(var));
        }

        let (gates, reset_bias) = self.input_share(program, x, units)?;
        let mut operands = vec![gates, self.weights[1], self.initial_state(program, x, units)?, reset_bias];
        let is_taken = self.lengths.map(|lengths| taken_steps(program, lengths, &ty)).transpose()?;
        operands.extend(is_taken);
        let op = Recurrence { cell: self.cell, reversed: self.reversed, masked: is_taken.is_some() };
        let outputs = program.apply_many(op.op(Recurrence::FORWARD), &operands)?;

        let mut at_end = |states: Var| {
            let step = if self.reversed { 0 } else { *steps as i64 - 1 };
            let last = slice(program, states, -2, step, step + 1, 1)?;
            reshape(program, last, &[stack, &[units]].concat())
        };
        let (last, memory) = (at_end(outputs[1])?, (self.cell == Cell::Lstm).then(|| at_end(outputs[2])));
        let mut all = outputs[1];
        if let Some(is_taken) = is_taken {
            all = constant(program, &Tensor::scalar(0f32))
                .and_then(|zero| select(program, is_taken, all, zero))?;
        }
        Ok(States { all, last, memory: memory.transpose()? })
    }

    /// The gates' sums without the state's product, and the bias that cannot be among them since it is reset.
    fn input_share(self, program: &mut Program, x: Var, units: usize) -> Result<(Var, Var)> {
        let product = program.apply(matmul::op("matmul", [false, true]), &[x, self.weights[0]])?;
        let mut reset_bias = zeros(program, self.weights[1], &[units], 2)?;
        let Some([input_bias, mut state_bias]) = self.biases else { return Ok((product, reset_bias)) };
        if self.cell == Cell::Gru {
            let parts = [slice(program, state_bias, 0, 0, 2 * units as i64, 1)?, reset_bias];
            reset_bias = slice(program, state_bias, 0, 2 * units as i64, i64::MAX, 1)?;
            state_bias = concat(program, &parts, 0)?;
        }
        let bias = add(program, input_bias, state_bias)?;
        Ok((add(program, product, bias)?, reset_bias))
    }

    fn initial_state(self, program: &mut Program, x: Var, units: usize) -> Result<Var> {
        ensure!(self.cell == Cell::Lstm || self.initial[1].is_none(), "only an LSTM has a memory");
        let none = zeros(program, x, &[units], 2)?;
        let (ty, mut parts) = (program.var_type(none)?.clone(), Vec::new());
        for state in self.initial[..self.cell.states()].iter().map(|state| state.unwrap_or(none)) {
            let found = program.var_type(state)?;
            ensure!(stretches_to(found, &ty), "the initial state must broadcast to {ty}, but is {found}");
            parts.push(expand(program, state, x, ty.dims())?);
        }
        if let [hidden] = parts[..] { Ok(hidden) } else { concat(program, &parts, -1) }
    }
}

/// For sequences of type `x`, whether each step is within the length, as `[.., steps, 1]`.
fn taken_steps(program: &mut Program, lengths: Var, x: &VarType) -> Result<Var> {
    let (found, (stack, sequence)) = (program.var_type(lengths)?, x.dims().split_at(x.dims().len() - 2));
    let is_valid = matches!(found.dtype(), DType::I32 | DType::I64)
        && matches!(found.layout(), Layout::Fixed | Layout::Rows)
        && (found.layout(), found.dims()) == (x.layout(), stack);
    ensure!(is_valid, "{found} is not a whole number for each sequence of {x}");
    let lengths = cast(program, lengths, DType::I64)?;
    let lengths = reshape(program, lengths, &[stack, &[1, 1]].concat())?;
    let steps = constant(program, &Tensor::new([sequence[0], 1], (0..sequence[0] as i64).collect())?)?;
    apply_stretched(program, "less", &[steps, lengths])
}
