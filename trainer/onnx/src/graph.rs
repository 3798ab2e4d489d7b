//! Questions about a graph and its parts, as methods of the generated messages.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use oarlock_engine::DType;

use crate::proto::{
    Attribute, Dimension, Entry, Graph, Model, Node, Size, Tensor, TensorType, TypeKind, ValueInfo,
};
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
        self.opset_import.iter().find(|opset| is_standard(&opset.domain)).map(|opset| opset.version)
    }
}

impl Graph {
    /// The name of the output that is trained. Reading a file checks that there is one.
    pub fn first_output(&self) -> &str {
        &self.output[0].name
    }

    /// The inputs that no initializer fills.
    pub fn fed_inputs(&self) -> Vec<&ValueInfo> {
        let filled: HashSet<_> = self.initializer.iter().map(|tensor| &tensor.name).collect();
        self.input.iter().filter(|input| !filled.contains(&input.name)).collect()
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
        for node in self.node.iter().rev() {
            if node.output.iter().any(|output| reached.contains(output.as_str())) {
                reached.extend(step(node));
            }
        }
        reached
    }

    /// The node that makes each value, outside branches.
    pub fn makers(&self) -> HashMap<&str, &Node> {
        let outputs = self.node.iter().flat_map(|node| node.output.iter().map(move |name| (&**name, node)));
        outputs.filter(|(name, _)| !name.is_empty()).collect()
    }

    /// How often each value is read.
    pub fn reader_counts(&self) -> HashMap<String, usize> {
        let mut counts = HashMap::new();
        for name in self.node.iter().flat_map(Node::reads) {
            *counts.entry(name.to_owned()).or_default() += 1;
        }
        counts
    }

    /// Every value's name, in branches too.
    pub fn names(&self) -> HashSet<String> {
        let declared = self.input.iter().map(|input| &input.name);
        let filled = self.initializer.iter().map(|tensor| &tensor.name);
        let made = self.node.iter().flat_map(|node| &node.output);
        let nested = self.node.iter().flat_map(Node::branches).flat_map(Graph::names);
        declared.chain(filled).chain(made).cloned().chain(nested).collect()
    }

    /// Visits every node, in branches too.
    pub fn visit_nodes(&mut self, visit: &mut impl FnMut(&mut Node)) {
        for node in &mut self.node {
            visit(node);
            for branch in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_mut()) {
                branch.visit_nodes(visit);
            }
        }
    }

    /// Visits every tensor, in attributes and branches too. An error there names the node.
    pub fn visit_tensors(&mut self, visit: &mut impl FnMut(&mut Tensor) -> Result<()>) -> Result<()> {
        self.initializer.iter_mut().try_for_each(&mut *visit)?;
        for node in &mut self.node {
            let visited = node.attribute.iter_mut().try_for_each(|attribute| {
                attribute.t.as_deref_mut().map_or(Ok(()), &mut *visit)?;
                attribute.g.as_mut().map_or(Ok(()), |branch| branch.visit_tensors(visit))
            });
            visited.with_context(|| node.describe())?;
        }
        Ok(())
    }
}

impl Node {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }

    pub fn branches(&self) -> impl Iterator<Item = &Graph> {
        self.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
    }

    /// Its inputs, and whatever its branches read.
    pub fn reads(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.input.iter().map(String::as_str).collect();
        for branch in self.branches() {
            names.extend(branch.node.iter().flat_map(Node::reads));
            names.extend(branch.output.iter().map(|output| output.name.as_str()));
        }
        names.retain(|name| !name.is_empty());
        names
    }

    /// Whether `holds` for every value that it makes.
    pub fn makes_only(&self, holds: impl Fn(&String) -> bool) -> bool {
        self.output.iter().all(|name| name.is_empty() || holds(name))
    }

    /// Whether it casts to `int32` or `int64`.
    pub fn casts_to_whole_numbers(&self) -> bool {
        let to = self.attribute("to").and_then(|to| dtype_of(to.i()).ok());
        self.op_type == "Cast" && matches!(to, Some(DType::I32 | DType::I64))
    }

    /// Whether its inputs are scores, labels and perhaps the classes' weights.
    pub fn is_loss(&self) -> bool {
        matches!(self.op_type.as_str(), "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss")
    }

    /// The inputs, from the first on, that can get a gradient.
    pub fn differentiable_inputs(&self) -> &[String] {
        let count = match self.op_type.as_str() {
            "Equal" | "Greater" | "GreaterOrEqual" | "IsNaN" | "Less" | "LessOrEqual" | "Shape" | "Size" => 0,
            "ArgMax" | "ArgMin" | "Bernoulli" | "EyeLike" | "Hardmax" | "IsInf" | "NonZero" => 0,
            "RandomNormalLike" | "RandomUniformLike" => 0,
            "Cast" => usize::from(self.attribute("to").is_some_and(|to| to.i() == i64::from(FLOAT32))),
            "CastLike" | "Dropout" => 1,
            _ if self.is_loss() => 2,
            _ => usize::MAX,
        };
        &self.input[..count.min(self.input.len())]
    }

    /// The values that can get a gradient from it. With branches, that is all that it reads.
    pub fn differentiable_reads(&self) -> Vec<&str> {
        match self.branches().next() {
            Some(_) => self.reads(),
            None => {
                self.differentiable_inputs().iter().map(String::as_str).filter(|it| !it.is_empty()).collect()
            }
        }
    }

    /// How a message points to the node.
    pub fn describe(&self) -> String {
        match self.output.first() {
            Some(output) if self.name.is_empty() => format!("the node that makes {}", shown(output)),
            _ => format!("node {}", shown(&self.name)),
        }
    }
}

impl ValueInfo {
    pub fn tensor_type(&self) -> Option<&TensorType> {
        match self.r#type.as_ref()?.value.as_ref()? {
            TypeKind::TensorType(tensor) => Some(tensor),
            TypeKind::SequenceType(_) => None,
        }
    }

    pub fn tensor_type_mut(&mut self) -> Option<&mut TensorType> {
        match self.r#type.as_mut()?.value.as_mut()? {
            TypeKind::TensorType(tensor) => Some(tensor),
            TypeKind::SequenceType(_) => None,
        }
    }

    pub fn dims(&self) -> Option<&[Dimension]> {
        Some(&self.tensor_type()?.shape.as_ref()?.dim)
    }

    pub fn dims_mut(&mut self) -> &mut [Dimension] {
        let shape = self.tensor_type_mut().and_then(|ty| ty.shape.as_mut());
        shape.map_or(&mut [], |shape| &mut shape.dim)
    }
}

impl Dimension {
    pub fn fixed(&self) -> Option<usize> {
        match self.value {
            Some(Size::DimValue(size)) => size.try_into().ok(),
            _ => None,
        }
    }
}
