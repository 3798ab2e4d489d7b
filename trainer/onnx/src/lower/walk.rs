//! Going through a graph's nodes, and applying each one's rule.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use oarlock_engine::Var;

use super::call::Call;
use super::lowering::{Batch, Lowering};
use super::selection::VARYING_LENGTH;
use super::table::{Rule, op_named};
use super::value::{Rows, Value};
use crate::proto::{Graph, Node};
use crate::weight::{Role, Weight};

impl Lowering<'_> {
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

    /// Adds what leads to `name` from the values that are there, and from the constants that `whole` has found.
    /// Gives nothing if that takes a weight, or needs the rows of a batch to meet.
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
        self.whole_rows = None;
        self.add(graph, &needed)?;
        match std::mem::take(&mut self.problems).into_result() {
            Err(_) if whole.whole_rows.is_some() => Ok(None),
            result => result.map(|()| self.value(name).cloned()),
        }
    }

    fn graph(&mut self, graph: &Graph, count: usize) -> Result<Vec<Value>> {
        let names = || graph.output.iter().take(count).map(|output| output.name.as_str());
        self.add(graph, &graph.needed_for(names()))?;
        ensure!(names().all(|name| !self.selections.contains_key(name)), VARYING_LENGTH);
        names().map(|name| self.values.get(name).cloned().context("a node before it failed")).collect()
    }

    /// Adds those of the `needed` values that are not there yet.
    fn add(&mut self, graph: &Graph, needed: &HashSet<&str>) -> Result<()> {
        for tensor in &graph.initializer {
            if needed.contains(tensor.name.as_str()) && !self.values.contains_key(&tensor.name) {
                let value = self.constant(&tensor.decode()?)?;
                self.values.insert(tensor.name.clone(), value);
            }
        }
        for node in graph.node.iter().filter(|node| node.output.iter().any(|name| needed.contains(&**name))) {
            let is_there =
                |name: &String| self.values.contains_key(name) || self.sequences.contains_key(name);
            let is_ready = node.input.iter().all(|name| name.is_empty() || is_there(name));
            if is_ready
                && !node.makes_only(is_there)
                && let Err(error) = self.node(node, needed)
            {
                self.problems.add(node.describe(), format!("{}: {error:#}", node.op_type));
            }
        }
        Ok(())
    }

    fn node(&mut self, node: &Node, needed: &HashSet<&str>) -> Result<()> {
        let inputs = node.input.iter().map(|name| self.values.get(name).cloned()).collect();
        let call = self.detached(Call { node, inputs, needed })?;
        let growth = self.growth_of(&call)?;
        let rule = op_named(&node.op_type).context("the op is not supported")?.rule;
        let apply = |to: &mut Self, call: &Call| {
            Ok(match (to.as_read(call)?, rule) {
                (Some(value), _) => vec![value],
                (None, Rule::Map(op)) => vec![to.map(call.input(0)?, op)?],
                (None, Rule::Function(fold, op)) => vec![to.function(call.input(0)?, fold, op)?],
                (None, Rule::One(rule)) => vec![rule(to, call)?],
                (None, Rule::Many(rule) | Rule::Sequence(rule)) => rule(to, call)?,
                (None, Rule::Branch) => to.branch(call)?,
            })
        };
        let outputs = self.with_selections(&call, |to, call| to.with_meeting(call, apply))?;
        if let Rule::Sequence(_) = rule {
            self.sequences.insert(call.name().to_owned(), outputs);
            return Ok(());
        }
        self.note_growth(growth, &outputs);
        let unmade = (outputs.len()..node.output.len()).find(|&output| call.wants(output));
        ensure!(unmade.is_none(), "reading its output {} is not supported", unmade.unwrap_or_default() + 1);
        let named = node.output.iter().zip(outputs).filter(|(name, _)| !name.is_empty());
        self.values.extend(named.map(|(name, value)| (name.clone(), value)));
        Ok(())
    }

    /// `If`, whose condition the exporters derive from shapes.
    fn branch(&mut self, call: &Call) -> Result<Vec<Value>> {
        let holds = call.number(0)?.context("it has no condition")?.int()? != 0;
        let attribute = call.node.attribute(if holds { "then_branch" } else { "else_branch" });
        let branch = attribute.and_then(|attribute| attribute.g.as_ref()).context("a branch is missing")?;
        let outputs = self.graph(branch, usize::MAX);
        branch.names().iter().for_each(|name| _ = self.values.remove(name));
        outputs
    }
}
