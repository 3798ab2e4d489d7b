//! From a graph's nodes to the engine's ops.

mod activations;
mod attention;
mod call;
mod constants;
mod elementwise;
mod gradients;
mod indexing;
mod known;
mod layout;
mod normalization;
mod number;
mod products;
mod reductions;
mod sequences;
mod table;
mod value;

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use oarlock_engine::{DType, Ops, Program, Tensor, Var, VarType};

#[cfg(test)]
pub use table::OPS;
pub use table::{attribute_kind, op_named};
pub use value::Value;

use super::limits;
use super::proto::{Graph, Node};
use super::reading::Reading;
use super::survey::Problems;
use super::tensor::element_count;
use super::weights::{Role, Weight};
use call::Call;
use known::Known;
use table::Rule;
use value::Rows;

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

pub struct Lowering<'a> {
    program: &'a mut Program,
    batch: Batch,
    reading: &'a Reading,
    /// Some variable with rows, from which others can take their number.
    any_rows: Option<Var>,
    weights: HashSet<String>,
    /// The running statistics that training updates.
    statistics: HashSet<Var>,
    /// A name that is absent was to be made by a node that failed.
    values: HashMap<String, Value>,
    sequences: HashMap<String, Vec<Value>>,
    problems: Problems,
    folded: usize,
    pub findings: Findings,
}

impl<'a> Lowering<'a> {
    pub fn new(program: &'a mut Program, batch: Batch, reading: &'a Reading) -> Self {
        let (weights, statistics, values, sequences, problems, findings) = Default::default();
        Self {
            program,
            batch,
            reading,
            any_rows: None,
            weights,
            statistics,
            values,
            sequences,
            problems,
            folded: 0,
            findings,
        }
    }

    /// Lets a name of the graph stand for an input, which has this shape for a batch of one row.
    pub fn bind_input(&mut self, name: &str, var: Var, shape: &[usize]) -> Result<()> {
        let rows = if self.batch == Batch::OneRow { Rows::Implied } else { Rows::On { axis: 0, outer: 1 } };
        let value = self.live(var, shape, rows)?;
        self.any_rows = Some(var);
        self.values.insert(name.to_owned(), value);
        Ok(())
    }

    pub fn bind_weight(&mut self, weight: &Weight, var: Var) -> Result<()> {
        self.statistics.extend((weight.role == Role::Statistic).then_some(var));
        self.weights.insert(weight.name.clone());
        let held = self.live(var, &weight.shape, Rows::None)?;
        let value = if weight.transposed { self.swap_last_axes(&held)? } else { held };
        self.values.insert(weight.name.clone(), value);
        Ok(())
    }

    /// Adds what leads to the first `count` outputs, and gives those. An error lists every node that fails.
    pub fn outputs(&mut self, graph: &Graph, count: usize) -> Result<Vec<Value>> {
        let outputs = self.graph(graph, count);
        std::mem::take(&mut self.problems).into_result().and(outputs)
    }

    /// The value of a name that has been lowered.
    pub fn value(&self, name: &str) -> Option<&Value> {
        self.values.get(name)
    }

    /// Adds what leads to `name` from the values that are there, and from the constants that `whole` has found.
    /// Gives nothing if that takes a weight.
    pub fn part(&mut self, graph: &Graph, name: &str, whole: &Lowering) -> Result<Option<Value>> {
        let constant = |name: &str| whole.value(name).filter(|value| value.known().is_ok());
        let is_ready = |name: &String| self.values.contains_key(name) || constant(name).is_some();
        let step = |node| if Node::makes_only(node, is_ready) { Vec::new() } else { Node::reads(node) };
        let needed = graph.reached_from([name], step);
        if needed.iter().any(|&name| whole.weights.contains(name)) {
            return Ok(None);
        }
        self.values
            .extend(needed.iter().filter_map(|&name| Some((name.to_owned(), constant(name)?.clone()))));
        self.add(graph, &needed)?;
        std::mem::take(&mut self.problems).into_result().map(|()| self.value(name).cloned())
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

    fn graph(&mut self, graph: &Graph, count: usize) -> Result<Vec<Value>> {
        let names = || graph.outputs.iter().take(count).map(|output| output.name.as_str());
        self.add(graph, &graph.needed_for(names()))?;
        names().map(|name| self.values.get(name).cloned().context("a node before it failed")).collect()
    }

    /// Adds those of the `needed` values that are not there yet.
    fn add(&mut self, graph: &Graph, needed: &HashSet<&str>) -> Result<()> {
        for tensor in &graph.initializers {
            if needed.contains(tensor.name.as_str()) && !self.values.contains_key(&tensor.name) {
                let value = self.constant(&tensor.decode()?)?;
                self.values.insert(tensor.name.clone(), value);
            }
        }
        for node in graph.nodes.iter().filter(|node| node.outputs.iter().any(|name| needed.contains(&**name)))
        {
            let is_there =
                |name: &String| self.values.contains_key(name) || self.sequences.contains_key(name);
            let is_ready = node.inputs.iter().all(|name| name.is_empty() || is_there(name));
            if is_ready
                && !node.makes_only(is_there)
                && let Err(error) = self.node(node, needed)
            {
                self.problems.add(node.describe(), format!("{}: {error:#}", node.op));
            }
        }
        Ok(())
    }

    fn node(&mut self, node: &Node, needed: &HashSet<&str>) -> Result<()> {
        let inputs = node.inputs.iter().map(|name| self.values.get(name).cloned()).collect();
        let call = self.detached(Call { node, inputs, needed })?;
        let outputs =
            match (self.as_read(&call)?, op_named(&node.op).context("the op is not supported")?.rule) {
                (Some(value), _) => vec![value],
                (None, Rule::One(rule)) => vec![rule(self, &call)?],
                (None, Rule::Many(rule)) => rule(self, &call)?,
                (None, Rule::Sequence(rule)) => {
                    let parts = rule(self, &call)?;
                    self.sequences.insert(node.outputs[0].clone(), parts);
                    return Ok(());
                }
            };
        let unmade = (outputs.len()..node.outputs.len()).find(|&output| call.wants(output));
        ensure!(unmade.is_none(), "reading its output {} is not supported", unmade.unwrap_or_default() + 1);
        let named = node.outputs.iter().zip(outputs).filter(|(name, _)| !name.is_empty());
        self.values.extend(named.map(|(name, value)| (name.clone(), value)));
        Ok(())
    }

    /// `If`, whose condition the exporters derive from shapes.
    fn branch(&mut self, call: &Call) -> Result<Vec<Value>> {
        let holds = call.number(0)?.context("it has no condition")?.int()? != 0;
        let attribute = call.node.attribute(if holds { "then_branch" } else { "else_branch" });
        let branch =
            attribute.and_then(|attribute| attribute.graph.as_ref()).context("a branch is missing")?;
        let outputs = self.graph(branch, usize::MAX);
        branch.names().iter().for_each(|name| _ = self.values.remove(name));
        outputs
    }

    fn constant(&mut self, tensor: &Tensor) -> Result<Value> {
        if tensor.dtype() == DType::F64 || self.folds(tensor.shape())? {
            return Known::from_tensor(tensor).map(Value::Known);
        }
        let var = self.program.constant(tensor)?;
        self.live(var, tensor.shape(), Rows::None)
    }

    /// Whether a constant of this shape is to be computed now.
    fn folds(&mut self, shape: &[usize]) -> Result<bool> {
        element_count(shape)?;
        // Loops over an empty tensor's other axes take time too.
        let work = shape.iter().map(|&size| size.max(1)).product();
        Ok(work <= limits::FOLDED_ELEMENTS && self.count_folded(work).map(|()| true)?)
    }

    fn count_folded(&mut self, elements: usize) -> Result<()> {
        self.folded += elements;
        ensure!(self.folded <= limits::FOLDED_TOTAL, "the model computes with too many constants");
        Ok(())
    }
}
