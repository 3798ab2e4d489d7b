//! The state of a lowering, and the way between a graph's values and a program's variables.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use oarlock_engine::{DType, Ops, Program, Tensor, Var, VarType};

use super::call::Call;
use super::growth::Growth;
use super::known::Known;
use super::value::{Frame, Rows, Value, View};
use crate::limits;
use crate::problems::Problems;
use crate::reading::{Reading, Rule};
use crate::tensor::element_count;

/// How a graph's batch axis is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Batch {
    /// It has any size.
    Dynamic,
    /// The file declares one size, but nothing in the graph may rely on that.
    Relaxed,
    /// Shapes in the graph spell this size out.
    Spelled(usize),
    /// The graph is for one row, and is run on each.
    OneRow,
}

/// What is learnt about a graph on the way.
#[derive(Clone, Default)]
pub struct Findings {
    /// The elements of its values with rows.
    pub per_row: usize,
    /// The elements of its other values.
    pub fixed: usize,
    /// For the output of each `Reshape` that spells the batch size out, its shape with -1 for the batch.
    pub reshapes: HashMap<String, Vec<i64>>,
    /// The last variable that was counted.
    counted: Option<usize>,
}

impl Findings {
    fn add(&mut self, var: Var, ty: &VarType) -> Result<()> {
        ensure!(var.index() <= limits::OPS, "the model takes more than {} ops", limits::OPS);
        if self.counted < Some(var.index()) {
            self.counted = Some(var.index());
            *(if ty.has_rows() { &mut self.per_row } else { &mut self.fixed }) += ty.width();
        }
        Ok(())
    }
}

/// What a mask selects, as in `x[mask]`.
#[derive(Clone)]
pub(super) struct Selection {
    /// The mask's name in the graph.
    pub name: String,
    pub mask: Value,
    pub stage: Stage,
}

/// The exporters write a selection as `NonZero`, `Transpose` and `GatherND`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// After `NonZero`.
    Positions,
    /// After `Transpose`.
    Indices,
    /// The shape of the indices.
    Count,
    /// After `GatherND`. The value has all entries, selected or not.
    Entries,
}

/// A program on its way from a graph, with the values of the names that have been lowered so far.
pub struct Lowering<'a> {
    pub(super) program: &'a mut Program,
    pub(super) batch: Batch,
    /// The number of rows on all places and ranks, if it is given so that they can meet.
    pub whole_rows: Option<usize>,
    /// For some variables with rows, the one that has all those of the batch.
    pub(super) wholes: HashMap<Var, Var>,
    pub(super) reading: &'a Reading,
    /// Some variable with rows, from which others can take their number.
    pub(super) any_rows: Option<Var>,
    pub(super) weights: HashSet<String>,
    /// The running statistics that training updates.
    pub(super) statistics: HashSet<Var>,
    /// A name that is absent was to be made by a node that failed.
    pub(super) values: HashMap<String, Value>,
    pub(super) sequences: HashMap<String, Vec<Value>>,
    /// The names whose values stand for a selection.
    pub(super) selections: HashMap<String, Selection>,
    /// The variables that follow from the numbers of the rows.
    pub(super) growths: HashMap<Var, Growth>,
    pub(super) problems: Problems,
    /// The elements of constants that have been computed.
    folded: usize,
    pub findings: Findings,
}

impl<'a> Lowering<'a> {
    pub fn new(program: &'a mut Program, batch: Batch, reading: &'a Reading) -> Self {
        Self {
            program,
            batch,
            whole_rows: None,
            wholes: HashMap::new(),
            reading,
            any_rows: None,
            weights: HashSet::new(),
            statistics: HashSet::new(),
            values: HashMap::new(),
            sequences: HashMap::new(),
            selections: HashMap::new(),
            growths: HashMap::new(),
            problems: Problems::default(),
            folded: 0,
            findings: Findings::default(),
        }
    }

    /// The value of a name that has been lowered.
    pub fn value(&self, name: &str) -> Option<&Value> {
        self.values.get(name)
    }

    /// What the reading says about this node.
    pub(super) fn rule(&self, call: &Call) -> Option<&'a Rule> {
        self.reading.rules.get(call.name())
    }

    /// The value as a variable with these fixed dimensions.
    pub fn var(&mut self, value: &Value, dims: &[usize]) -> Result<Var> {
        let view = match value {
            Value::Live(view) => view,
            Value::Known(known) => {
                self.count_folded(known.values.len())?;
                return self.program.constant(&known.clone().shaped(dims).to_tensor()?);
            }
        };
        let mut var = view.var;
        if let (true, [rest @ .., rows, columns]) = (view.swapped, &view.shape[..]) {
            var = self.with_dims(var, &[rest.iter().product(), *columns, *rows])?;
            let order: &[usize] = if view.rows == Rows::None { &[0, 2, 1] } else { &[0, 1, 3, 2] };
            var = self.program.transpose(var, order)?;
        }
        self.with_dims(var, dims)
    }

    /// The value as a variable with the dimensions that it has in `frame`.
    pub fn framed(&mut self, value: &Value, frame: Frame) -> Result<Var> {
        self.var(value, &frame.dims(value.shape()))
    }

    pub fn with_dims(&mut self, var: Var, dims: &[usize]) -> Result<Var> {
        if self.program.var_type(var)?.dims() == dims { Ok(var) } else { self.program.reshape(var, dims) }
    }

    /// The value as an operand that broadcasts within `frame`.
    pub fn operand(&mut self, value: &Value, frame: Frame) -> Result<Var> {
        let dims = frame.dims(value.shape());
        let repeated = dims.iter().take_while(|&&size| size == 1 && value.rows() == Rows::None).count();
        self.var(value, &dims[repeated..])
    }

    /// The value with the engine's rows, in whatever dimensions it has.
    pub fn any_var(&mut self, value: &Value) -> Result<Var> {
        match value {
            Value::Live(view) if !view.swapped => Ok(view.var),
            _ => self.var(value, value.shape()),
        }
    }

    /// The value that `var` holds.
    pub fn live(&mut self, var: Var, shape: &[usize], rows: Rows) -> Result<Value> {
        let (count, ty) = (element_count(shape)?, self.program.var_type(var)?);
        ensure!(ty.width() == count && ty.has_rows() == (rows != Rows::None), "{ty} cannot hold {shape:?}");
        self.findings.add(var, ty)?;
        Ok(Value::Live(View { var, dtype: ty.dtype(), shape: shape.to_vec(), rows, swapped: false }))
    }

    /// The value as `[rows, width]`, if it has an entry for each row.
    pub fn as_rows(&mut self, value: &Value) -> Result<Var> {
        let leads = match value.rows() {
            Rows::None => false,
            Rows::Implied => true,
            Rows::On { axis, outer } => outer == 1 && value.shape()[..axis].iter().all(|&size| size == 1),
        };
        ensure!(leads, "it must have the batch on its first axis, but has the shape {:?}", value.dims());
        self.var(value, &[element_count(value.shape())?])
    }

    /// Repeats a variable without rows for each row of the batch.
    pub fn for_each_row(&mut self, var: Var) -> Result<Var> {
        self.program.expand_rows(var, self.any_rows.context("the model has no input")?)
    }

    pub(super) fn constant(&mut self, tensor: &Tensor) -> Result<Value> {
        if tensor.dtype() == DType::F64 || self.folds(tensor.shape())? {
            return Known::from_tensor(tensor).map(Value::Known);
        }
        let var = self.program.constant(tensor)?;
        self.live(var, tensor.shape(), Rows::None)
    }

    /// Whether a constant of this shape is to be computed now.
    pub(super) fn folds(&mut self, shape: &[usize]) -> Result<bool> {
        element_count(shape)?;
        // Loops over an empty tensor's other axes take time too.
        let work = shape.iter().map(|&size| size.max(1)).product();
        Ok(work <= limits::FOLDED_ELEMENTS && self.count_folded(work).map(|()| true)?)
    }

    pub(super) fn count_folded(&mut self, elements: usize) -> Result<()> {
        self.folded += elements;
        // Where rows meet, a mask has an entry for each pair of them.
        let most = limits::FOLDED_TOTAL * if self.whole_rows.is_some() { 4 } else { 1 };
        ensure!(self.folded <= most, "the model computes with too many constants");
        Ok(())
    }
}
