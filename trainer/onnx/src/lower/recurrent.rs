//! `RNN`, `GRU` and `LSTM`. Each direction becomes one of the engine's recurrent layers.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::{Cell, Ops, Recurrent, Var};

use super::call::Call;
use super::lowering::{Batch, Lowering};
use super::number::Number;
use super::value::{Dim, Frame, MIXES_ROWS, Rows, Value};

pub const RNN: &str = "activations direction hidden_size layout";
pub const GRU: &str = "activations direction hidden_size layout linear_before_reset";
pub const LSTM: &str = "activations direction hidden_size input_forget layout";

const LENGTHS: usize = 4;
/// The input with the initial hidden states. An LSTM's memories follow.
const INITIAL: usize = 5;
const PEEPHOLES: usize = 7;

/// The cell of one of so many directions.
fn cell(call: &Call, direction: usize, directions: usize) -> Result<Cell> {
    let (cell, usual): (_, &[&str]) = match call.node.op_type.as_str() {
        "RNN" => (Cell::Tanh, &["Tanh"]),
        "GRU" if call.flag("linear_before_reset", false) => (Cell::Gru, &["Sigmoid", "Tanh"]),
        "GRU" => (Cell::GruResetFirst, &["Sigmoid", "Tanh"]),
        _ => (Cell::Lstm, &["Sigmoid", "Tanh", "Tanh"]),
    };
    let Some(listed) = call.node.attribute("activations").map(|it| &it.strings) else { return Ok(cell) };
    ensure!(listed.len() >= directions * usual.len(), "it lists too few activations");
    let own = &listed[direction * usual.len()..];
    let are =
        |names: &[&str]| own.iter().zip(names).all(|(own, name)| own.eq_ignore_ascii_case(name.as_bytes()));
    match cell {
        _ if are(usual) => Ok(cell),
        Cell::Tanh if are(&["Relu"]) => Ok(Cell::Relu),
        _ => bail!("other activations than {} are not supported", usual.join(", ")),
    }
}

/// A node's sequences, as `[sequences, steps, inputs]`.
struct Sequences {
    x: Value,
    frame: Frame,
    directions: usize,
    /// Whether the node has the sequences on its first axis too, and not on the second.
    come_first: bool,
}

impl Sequences {
    fn new(to: &mut Lowering, call: &Call, directions: usize) -> Result<Self> {
        let come_first = call.flag("layout", false);
        let mut x = to.transpose(call.input(0)?, if come_first { &[0, 1, 2] } else { &[1, 0, 2] })?;
        ensure!(x.rows().axis().is_none_or(|axis| axis == 0), MIXES_ROWS);
        // Where a graph is for one row, the same inputs may meet another state in each.
        if !x.has_rows() && call.inputs.iter().flatten().any(|input| input.rows() == Rows::Implied) {
            let var = to.any_var(&x).and_then(|var| to.for_each_row(var))?;
            x = to.live(var, x.shape(), Rows::Implied)?;
        }
        Ok(Self { frame: Frame::of(&[&x])?, x, directions, come_first })
    }

    /// The engine's dimensions for a value that has these for each sequence.
    fn dims(&self, each: &[usize]) -> Vec<usize> {
        let dims = self.frame.dims(self.x.shape());
        [&dims[..dims.len() - 2], each].concat()
    }

    /// The variable of a value that has these dimensions for each sequence.
    fn var(&self, to: &mut Lowering, value: &Value, each: &[usize], name: &str) -> Result<Var> {
        let expected: Vec<_> =
            self.x.dims().into_iter().take(1).chain(each.iter().copied().map(Dim::fixed)).collect();
        ensure!(value.dims() == expected, "its {name} must be {expected:?}, but are {:?}", value.dims());
        ensure!(!value.has_rows() || value.rows() == self.x.rows(), MIXES_ROWS);
        let var = to.var(value, &self.dims(each))?;
        if value.has_rows() == self.x.has_rows() { Ok(var) } else { to.for_each_row(var) }
    }

    /// One direction's part of an input with initial states. `None` stands for zeros.
    fn initial(
        &self,
        to: &mut Lowering,
        states: Option<&Value>,
        direction: usize,
        units: usize,
    ) -> Result<Option<Var>> {
        // A graph for one batch size has the zeros of that many rows. It trains on any, but cannot serve them.
        let is_relaxed = to.batch == Batch::Relaxed;
        let is_zero = |states: &&Value| {
            states.known().is_ok_and(|it| it.values.iter().all(|&it| it == Number::Float(0.0)))
        };
        let Some(states) = states.filter(|states| is_relaxed || !is_zero(states)) else { return Ok(None) };
        let axis = states.axis_in_row(self.come_first.into())?;
        ensure!(states.shape()[axis] == self.directions, "it needs an initial state for each direction");
        let own = to.slice(states, axis, direction..direction + 1)?;
        let own = to.without_axes(&own, &[axis])?;
        self.var(to, &own, &[units], "initial states").map(Some)
    }

    /// One output, from a variable for each direction that has these dimensions for each sequence.
    fn join(&self, to: &mut Lowering, vars: &[Var], each: &[usize], order: &[usize]) -> Result<Value> {
        let shape = [&self.x.shape()[..1], each].concat();
        let parts =
            vars.iter().map(|&var| to.live(var, &shape, self.x.rows())).collect::<Result<Vec<_>>>()?;
        let joined = match &parts[..] {
            [only] => only.clone(),
            _ => to.concat(&parts.iter().collect::<Vec<_>>(), -2)?,
        };
        if self.come_first { Ok(joined) } else { to.transpose(&joined, order) }
    }
}

/// One direction's part of a weight.
fn weight(to: &mut Lowering, all: &Value, direction: usize, directions: usize) -> Result<Var> {
    ensure!(!all.has_rows(), "its weights must be the same for every row");
    ensure!(
        all.shape().first() == Some(&directions),
        "a weight of {:?} is not for {directions} directions",
        all.shape()
    );
    let own = to.slice(all, 0, direction..direction + 1)?;
    to.var(&own, &all.shape()[1..])
}

pub fn layer(to: &mut Lowering, call: &Call) -> Result<Vec<Value>> {
    ensure!(call.optional(PEEPHOLES).is_none(), "peepholes are not supported");
    ensure!(!call.flag("input_forget", false), "coupled input and forget gates are not supported");
    let reversals: &[bool] = match call.text("direction") {
        b"" | b"forward" => &[false],
        b"reverse" => &[true],
        b"bidirectional" => &[false, true],
        _ => bail!("its direction is none that ONNX defines"),
    };
    let (directions, units) = (reversals.len(), *call.input(2)?.shape().last().context("it has no units")?);
    ensure!(
        call.int("hidden_size").is_none_or(|size| size == units as i64),
        "its hidden_size is not its weight's"
    );
    let sequences = Sequences::new(to, call, directions)?;
    let x = to.framed(&sequences.x, sequences.frame)?;
    let lengths =
        call.optional(LENGTHS).map(|lengths| sequences.var(to, lengths, &[], "lengths")).transpose()?;

    let mut results = [const { Vec::new() }; 3];
    for (direction, &reversed) in reversals.iter().enumerate() {
        let cell = cell(call, direction, directions)?;
        let [input_weight, state_weight] =
            [1, 2].map(|index| weight(to, call.input(index)?, direction, directions));
        let mut layer = Recurrent::new(cell, input_weight?, state_weight?).reversed(reversed);
        if let Some(biases) = call.optional(3) {
            let both = weight(to, biases, direction, directions)?;
            let halves = to.program.split(both, 0, &[cell.gates() * units; 2])?;
            layer = layer.biases(halves[0], halves[1]);
        }
        let [hidden, memory] =
            [INITIAL, INITIAL + 1].map(|index| sequences.initial(to, call.optional(index), direction, units));
        layer = hidden?.into_iter().fold(layer, Recurrent::initial);
        layer = memory?.into_iter().fold(layer, Recurrent::initial_memory);
        let states = to.program.recurrent(x, lengths.into_iter().fold(layer, Recurrent::lengths))?;
        for (vars, var) in results.iter_mut().zip([Some(states.all), Some(states.last), states.memory]) {
            vars.extend(var);
        }
    }
    let mut outputs =
        vec![sequences.join(to, &results[0], &[sequences.x.shape()[1], 1, units], &[1, 2, 0, 3])?];
    for vars in results[1..].iter().filter(|vars| !vars.is_empty()) {
        outputs.push(sequences.join(to, vars, &[1, units], &[1, 0, 2])?);
    }
    Ok(outputs)
}
