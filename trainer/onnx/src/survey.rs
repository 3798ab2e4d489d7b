//! Everything that can be held against a model before its shapes are known.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use oarlock_engine::DType;

use crate::graph::{is_standard, shown};
use crate::limits;
use crate::lower::{attribute_kind, op_named};
use crate::problems::Problems;
use crate::proto::{Attribute, Graph, Model, Node, TypeKind, ValueInfo};
use crate::tensor::{FLOAT32, dtype_name, dtype_of, narrow_range, unsupported_dtype};

/// Fails with a list of every op, attribute and dtype that is not supported, or at the first sign of damage.
pub fn survey(model: &Model) -> Result<()> {
    let mut survey = Survey::default();
    if let Some(opset) = model.opset().filter(|opset| !limits::OPSETS.contains(opset)) {
        let (first, last) = limits::OPSETS.into_inner();
        let reason =
            format!("opset {opset} is not supported (export with an opset_version from {first} to {last})");
        survey.problems.add("the model", reason);
    }
    for input in model.graph.fed_inputs() {
        if let Err(error) = check_input(input) {
            survey.problems.add(format!("input {}", shown(&input.name)), error.to_string());
        }
        survey.define(&input.name, true)?;
    }
    survey.graph(&model.graph)?;
    survey.problems.into_result()
}

#[derive(Default)]
struct Survey<'a> {
    problems: Problems,
    /// For each name, whether it depends on inputs or weights, and so cannot be folded.
    varies: HashMap<&'a str, bool>,
    /// Initializers of a dtype that is not supported.
    refused: HashMap<&'a str, i32>,
    nodes: usize,
}

impl<'a> Survey<'a> {
    fn define(&mut self, name: &'a str, varies: bool) -> Result<()> {
        let is_new = name.is_empty() || self.varies.insert(name, varies).is_none();
        ensure!(is_new, "the model is damaged: two values are called {}", shown(name));
        Ok(())
    }

    fn graph(&mut self, graph: &'a Graph) -> Result<()> {
        self.nodes += graph.node.len();
        ensure!(self.nodes <= limits::NODES, "the model has more than {} nodes", limits::NODES);
        if !graph.sparse_initializer.is_empty() {
            bail!("the model cannot be trained: sparse initializers are not supported");
        }
        let read: HashSet<_> = graph.node.iter().flat_map(Node::reads).collect();
        for tensor in &graph.initializer {
            self.define(&tensor.name, tensor.is_float_array())?;
            let dtype = dtype_of(tensor.data_type).ok();
            if dtype.is_none_or(|dtype| dtype == DType::F64 && !tensor.dims.is_empty()) {
                self.refused.insert(&tensor.name, tensor.data_type);
                if !read.contains(tensor.name.as_str()) {
                    let place = format!("initializer {}", shown(&tensor.name));
                    self.problems.add(place, unsupported_dtype(tensor.data_type));
                }
            }
        }
        graph.node.iter().try_for_each(|node| self.node(node))?;
        for output in &graph.output {
            if let Some(TypeKind::SequenceType(_)) = output.r#type.as_ref().and_then(|ty| ty.value.as_ref()) {
                self.problems.add(format!("output {}", shown(&output.name)), "only tensors are supported");
            }
            self.varies(&output.name)?;
        }
        Ok(())
    }

    fn varies(&self, name: &str) -> Result<bool> {
        match self.varies.get(name) {
            Some(&varies) => Ok(varies),
            None => bail!("the model is damaged: {} is read before anything makes it", shown(name)),
        }
    }

    fn node(&mut self, node: &'a Node) -> Result<()> {
        let mut varies = node.branches().next().is_some();
        for input in node.input.iter().filter(|input| !input.is_empty()) {
            varies |= self.varies(input)?;
            if let Some(&dtype) = self.refused.get(input.as_str()) {
                let place = format!("initializer {} of {}", shown(input), node.describe());
                self.problems.add(place, unsupported_dtype(dtype));
            }
        }
        for reason in reasons_against(node, varies) {
            self.problems.add(node.describe(), reason);
        }
        if node.op_type == "If" {
            for branch in node.branches() {
                self.graph(branch)?;
                branch.names().iter().for_each(|name| _ = self.varies.remove(name.as_str()));
            }
        }
        varies &= !matches!(node.op_type.as_str(), "Shape" | "Size");
        node.output.iter().try_for_each(|output| self.define(output, varies))
    }
}

fn check_input(input: &ValueInfo) -> Result<()> {
    let Some(ty) = input.tensor_type() else { bail!("only tensors are supported") };
    ensure!(dtype_of(ty.elem_type)? != DType::F64, unsupported_dtype(ty.elem_type));
    Ok(())
}

fn reasons_against(node: &Node, varies: bool) -> Vec<String> {
    let name: String = node.op_type.escape_debug().take(80).collect();
    if !is_standard(&node.domain) {
        return vec![format!("the op {name} of the domain {} is not supported", shown(&node.domain))];
    }
    let Some(op) = op_named(&node.op_type) else {
        let advice = match node.op_type.as_str() {
            "Loop" => {
                " (if it is an nn.EmbeddingBag, give it ids of the shape [batch, length] and no offsets)"
            }
            "Unique" => " (if it is an embedding's max_norm, leave that out)",
            _ => "",
        };
        return vec![format!("the op {name} is not supported{advice}")];
    };
    let mut reasons = Vec::new();
    if node.input.len() > op.most_inputs {
        reasons.push(format!("{name} with {} inputs is not supported", node.input.len()));
    }
    for attribute in &node.attribute {
        let is_known = op.attributes.split(' ').any(|known| known == attribute.name);
        let objection = if !is_known || attribute.name.is_empty() {
            Some(String::new())
        } else if attribute.r#type() != attribute_kind(op.name, &attribute.name) {
            Some(" with a value of this type".to_owned())
        } else {
            refused_value(attribute, varies).map(|value| format!(" = {value}"))
        };
        let attribute = shown(&attribute.name);
        reasons.extend(
            objection.map(|value| format!("{name} with the attribute {attribute}{value} is not supported")),
        );
    }
    reasons
}

/// The attribute's value, if it is one that is not supported.
fn refused_value(attribute: &Attribute, varies: bool) -> Option<String> {
    let (int, text) = (attribute.i(), String::from_utf8_lossy(attribute.s()));
    match attribute.name.as_str() {
        "to" if !varies && narrow_range(int).is_some() => None,
        "to" => dtype_of(int).ok().is_none_or(|dtype| varies && dtype == DType::F64).then(|| dtype_name(int)),
        "value" => {
            let code = attribute.t.as_ref().map_or(0, |tensor| tensor.data_type.into());
            dtype_of(code).is_err().then(|| format!("a tensor of {}", dtype_name(code)))
        }
        "stash_type" | "softmax_precision" => (int != i64::from(FLOAT32)).then(|| dtype_name(int)),
        "approximate" => (text != "none" && text != "tanh").then(|| shown(&text)),
        "softcap" => (attribute.f() != 0.0).then(|| attribute.f().to_string()),
        "left_window_size" | "right_window_size" => (int != -1).then(|| int.to_string()),
        _ => None,
    }
}
