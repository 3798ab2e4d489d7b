//! Questions about a graph and its parts.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use oarlock_engine::DType;

use crate::proto::{Attribute, Dimension, Entry, Graph, Model, Node, Size, Tensor, TensorType, ValueInfo};
use crate::tensor::{FLOAT32, dtype_of};

pub fn lookup<'a>(entries: &'a [Entry], key: &str) -> Option<&'a str> {
    entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// A name from the file as a message shows it. Exporters write long ones, whose ends tell them apart.
pub fn shown(name: &str) -> String {
    const LONGEST: usize = 120;
    match name.char_indices().nth_back(LONGEST) {
        Some((start, _)) => format!("...{:?}", &name[start..]),
        None => format!("{name:?}"),
    }
}

/// `wanted`, or a name like it, that was not `taken` until now.
pub fn fresh(taken: &mut HashSet<String>, wanted: &str) -> String {
    let mut name = wanted.to_owned();
    let mut number = taken.len();
    while !taken.insert(name.clone()) {
        number += 1;
        name = format!("{wanted}_{number}");
    }
    name
}

impl Model {
    pub fn opset(&self) -> Option<i64> {
        self.opsets.iter().find(|opset| is_standard(&opset.domain)).map(|opset| opset.version)
    }
}

impl Graph {
    /// The inputs that no initializer fills.
    pub fn fed_inputs(&self) -> Vec<&ValueInfo> {
        let filled: HashSet<_> = self.initializers.iter().map(|tensor| &tensor.name).collect();
        self.inputs.iter().filter(|input| !filled.contains(&input.name)).collect()
    }

    /// The names on which `outputs` depend, themselves included.
    pub fn needed_for<'a>(&'a self, outputs: impl IntoIterator<Item = &'a str>) -> HashSet<&'a str> {
        self.reached_from(outputs, Node::reads)
    }

    /// The names that are reached by going back from `outputs`, at each node to those that `step` gives.
    pub fn reached_from<'a>(
        &'a self,
        outputs: impl IntoIterator<Item = &'a str>,
        step: impl Fn(&'a Node) -> Vec<&'a str>,
    ) -> HashSet<&'a str> {
        let mut reached: HashSet<_> = outputs.into_iter().collect();
        for node in self.nodes.iter().rev() {
            if node.outputs.iter().any(|output| reached.contains(output.as_str())) {
                reached.extend(step(node));
            }
        }
        reached
    }

    /// The node that makes each value, outside branches.
    pub fn makers(&self) -> HashMap<&str, &Node> {
        let outputs = self.nodes.iter().flat_map(|node| node.outputs.iter().map(move |name| (&**name, node)));
        outputs.filter(|(name, _)| !name.is_empty()).collect()
    }

    /// How often each value is read.
    pub fn reader_counts(&self) -> HashMap<String, usize> {
        let mut counts = HashMap::new();
        for name in self.nodes.iter().flat_map(Node::reads) {
            *counts.entry(name.to_owned()).or_default() += 1;
        }
        counts
    }

    /// Every value's name, in branches too.
    pub fn names(&self) -> HashSet<String> {
        let declared = self.inputs.iter().map(|input| &input.name);
        let filled = self.initializers.iter().map(|tensor| &tensor.name);
        let made = self.nodes.iter().flat_map(|node| &node.outputs);
        let nested = self.nodes.iter().flat_map(Node::branches).flat_map(Graph::names);
        declared.chain(filled).chain(made).cloned().chain(nested).collect()
    }

    /// Visits every node, in branches too.
    pub fn visit_nodes(&mut self, visit: &mut impl FnMut(&mut Node)) {
        for node in &mut self.nodes {
            visit(node);
            for branch in node.attributes.iter_mut().filter_map(|attribute| attribute.graph.as_mut()) {
                branch.visit_nodes(visit);
            }
        }
    }

    /// Visits every tensor, in attributes and branches too.
    pub fn visit_tensors(&mut self, visit: &mut impl FnMut(&mut Tensor) -> Result<()>) -> Result<()> {
        self.initializers.iter_mut().try_for_each(&mut *visit)?;
        for attribute in self.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
            attribute.tensor.as_deref_mut().map(&mut *visit).transpose()?;
            attribute.graph.as_mut().map(|branch| branch.visit_tensors(visit)).transpose()?;
        }
        Ok(())
    }
}

impl Node {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn branches(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|attribute| attribute.graph.as_deref())
    }

    /// Its inputs, and whatever its branches read.
    pub fn reads(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.inputs.iter().map(String::as_str).collect();
        for branch in self.branches() {
            names.extend(branch.nodes.iter().flat_map(Node::reads));
            names.extend(branch.outputs.iter().map(|output| output.name.as_str()));
        }
        names.retain(|name| !name.is_empty());
        names
    }

    /// Whether `holds` for every value that it makes.
    pub fn makes_only(&self, holds: impl Fn(&String) -> bool) -> bool {
        self.outputs.iter().all(|name| name.is_empty() || holds(name))
    }

    /// Whether it casts to `int32` or `int64`.
    pub fn casts_to_whole_numbers(&self) -> bool {
        let to = self.attribute("to").and_then(|to| dtype_of(to.int()).ok());
        self.op == "Cast" && matches!(to, Some(DType::I32 | DType::I64))
    }

    /// The inputs, from the first on, that can get a gradient.
    pub fn differentiable_inputs(&self) -> &[String] {
        let count = match self.op.as_str() {
            "Equal" | "Greater" | "GreaterOrEqual" | "IsNaN" | "Less" | "LessOrEqual" | "Shape" | "Size" => 0,
            "Cast" => usize::from(self.attribute("to").is_some_and(|to| to.int() == i64::from(FLOAT32))),
            "CastLike" | "Dropout" => 1,
            _ => usize::MAX,
        };
        &self.inputs[..count.min(self.inputs.len())]
    }

    /// Those, and whatever its branches read.
    pub fn differentiable_reads(&self) -> Vec<&str> {
        match self.branches().next() {
            Some(_) => self.reads(),
            None => self.differentiable_inputs().iter().map(String::as_str).collect(),
        }
    }

    /// How a message points to the node.
    pub fn describe(&self) -> String {
        match self.outputs.first() {
            Some(output) if self.name.is_empty() => format!("the node that makes {}", shown(output)),
            _ => format!("node {}", shown(&self.name)),
        }
    }
}

impl ValueInfo {
    pub fn tensor_type(&self) -> Option<&TensorType> {
        self.ty.as_ref()?.tensor.as_ref()
    }

    pub fn dims(&self) -> Option<&[Dimension]> {
        Some(&self.tensor_type()?.shape.as_ref()?.dims)
    }

    pub fn dims_mut(&mut self) -> &mut [Dimension] {
        let shape = self.ty.as_mut().and_then(|ty| ty.tensor.as_mut()?.shape.as_mut());
        shape.map_or(&mut [], |shape| &mut shape.dims)
    }
}

impl Dimension {
    pub fn fixed(&self) -> Option<usize> {
        match self.size {
            Some(Size::Fixed(size)) => size.try_into().ok(),
            _ => None,
        }
    }
}
