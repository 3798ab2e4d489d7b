//! A graph beside the exporter's notes, and where the two differ.
//!
//! The exporter's optimizer drops and merges nodes, but leaves the notes of the others as they were. A note
//! that names a value which the graph lacks thus shows where it has been at work.

use std::collections::{HashMap, HashSet};

use super::origins::Origins;
use super::record::{Record, is_detached, is_rearranged, stem};
use crate::proto::{Graph, Node, Tensor};
use crate::weight::{Role, Weight};

pub struct Trace<'a> {
    pub graph: &'a Graph,
    pub origins: &'a Origins,
    /// Those that lead to the first output.
    pub nodes: Vec<&'a Node>,
    pub initializers: Vec<&'a Tensor>,
    pub calls: Vec<Call<'a>>,
    roles: HashMap<&'a str, Role>,
    makers: HashMap<&'a str, &'a Node>,
    /// The values that depend on a weight that trains, in a way that has a gradient.
    learning: HashSet<&'a str>,
    /// The names in PyTorch's graph that still stand for something.
    surviving: HashSet<&'a str>,
}

/// One call in PyTorch's graph.
pub struct Call<'a> {
    pub record: Record<'a>,
    pub nodes: Vec<&'a Node>,
    /// Where its nodes read values from outside the call that have a gradient.
    pub slots: Vec<Slot<'a>>,
}

/// One input of a node.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub node: &'a Node,
    pub position: usize,
}

impl<'a> Slot<'a> {
    pub fn value(self) -> &'a str {
        &self.node.input[self.position]
    }
}

impl<'a> Trace<'a> {
    pub fn new(graph: &'a Graph, origins: &'a Origins, weights: &'a [Weight]) -> Self {
        let needed = graph.needed_for([graph.first_output()]);
        let is_needed = |name: &String| needed.contains(name.as_str());
        let nodes: Vec<_> = graph.node.iter().filter(|node| node.output.iter().any(is_needed)).collect();
        let trained = weights.iter().filter(|weight| weight.role == Role::Trained);
        let mut learning: HashSet<_> = trained.map(|weight| weight.name.as_str()).collect();
        for node in &nodes {
            if node.differentiable_reads().iter().any(|name| learning.contains(name)) {
                // An empty name is an output or input that is left out, and no value.
                learning.extend(node.output.iter().map(String::as_str).filter(|name| !name.is_empty()));
            }
        }
        let makers = graph.makers();
        let mut surviving: HashSet<_> = makers.keys().copied().chain(origins.declared_names()).collect();
        surviving.extend(graph.initializer.iter().map(|tensor| tensor.name.as_str()));
        surviving.extend(graph.node.iter().filter_map(Record::of).map(|record| record.name));
        let mut trace = Self {
            graph,
            origins,
            nodes,
            initializers: graph.initializer.iter().filter(|tensor| is_needed(&tensor.name)).collect(),
            calls: Vec::new(),
            roles: weights.iter().map(|weight| (weight.name.as_str(), weight.role)).collect(),
            makers,
            learning,
            surviving,
        };
        trace.calls = trace.group_calls();
        trace
    }

    fn group_calls(&self) -> Vec<Call<'a>> {
        let (mut calls, mut numbers) = (Vec::new(), HashMap::new());
        for &node in &self.nodes {
            let Some(record) = Record::of(node) else { continue };
            let number = *numbers.entry(record.name).or_insert_with(|| {
                calls.push(Call { record, nodes: Vec::new(), slots: Vec::new() });
                calls.len() - 1
            });
            let is_outside =
                |slot: &Slot| self.record_of(slot.value()).is_none_or(|it| it.name != record.name);
            calls[number].slots.extend(self.learning_slots(node).filter(is_outside));
            calls[number].nodes.push(node);
        }
        calls
    }

    /// The inputs through which the node passes a gradient on towards a weight.
    pub fn learning_slots(&self, node: &'a Node) -> impl Iterator<Item = Slot<'a>> {
        let slots = (0..node.differentiable_inputs().len()).map(move |position| Slot { node, position });
        slots.filter(|slot| self.learning.contains(slot.value()))
    }

    /// `None` for what is no weight.
    pub fn role(&self, name: &str) -> Option<Role> {
        self.roles.get(name).copied()
    }

    pub fn maker(&self, value: &str) -> Option<&'a Node> {
        self.makers.get(value).copied()
    }

    fn record_of(&self, value: &str) -> Option<Record<'a>> {
        self.maker(value).and_then(Record::of)
    }

    /// Whether the optimizer has dropped the value with this name, or merged it into another.
    pub fn is_gone(&self, operand: &str) -> bool {
        !self.surviving.contains(operand)
    }

    /// Whether a value of this graph is the one that has this name in PyTorch's, or is folded from it.
    pub fn stands_for(&self, value: &str, operand: &str) -> bool {
        value == operand
            || self.record_of(value).is_some_and(|record| record.name == operand)
            || self.origins.history(value).iter().any(|step| step == operand)
            || self.origins.target_of(operand).is_some_and(|name| self.origins.sources(value).contains(&name))
    }

    /// The nodes whose results the call reads in place of those of other calls of the same function.
    pub fn merged_reads(&self, call: &Call<'a>) -> Vec<&'a Node> {
        let is_merged = |name: &&str| self.is_gone(name) && !is_detached(name) && !is_rearranged(name);
        let functions: Vec<_> = call.record.operands().filter(is_merged).map(stem).collect();
        let makers = self.strangers(call).into_iter().filter_map(|slot| self.maker(slot.value()));
        makers.filter(|node| Record::of(node).is_some_and(|it| functions.contains(&stem(it.name)))).collect()
    }

    /// The slots that hold another value than any that the call names.
    pub fn strangers(&self, call: &Call<'a>) -> Vec<Slot<'a>> {
        let is_named = |slot: &Slot| call.record.operands().any(|name| self.stands_for(slot.value(), name));
        call.slots.iter().copied().filter(|slot| !is_named(slot)).collect()
    }
}
