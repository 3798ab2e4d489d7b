//! Which initializers are weights, and which of those train.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::graph::{fresh, shown};
use super::proto::{Graph, Model, Tensor};
use super::pytorch::Origins;
use crate::console::{ensure_usage, listed};
use crate::model::{self, LABEL, LOGITS, ROW_WEIGHT};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Trained,
    Frozen,
    /// A running mean or variance.
    Statistic,
}

/// An initializer whose values the runtime holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Weight {
    pub name: String,
    /// As the engine holds it.
    pub shape: Vec<usize>,
    pub role: Role,
    /// Whether the engine holds this [out, in] matrix as [in, out], which it multiplies faster.
    pub transposed: bool,
}

impl Weight {
    pub fn as_stored(&self) -> model::Weight {
        model::Weight { name: self.name.clone(), shape: self.shape.clone(), is_transposed: self.transposed }
    }
}

/// The values that are read only to be transposed.
fn only_transposed(graph: &Graph) -> HashSet<&str> {
    let (mut transposed, mut plain) = (HashSet::new(), HashSet::new());
    for node in &graph.nodes {
        let flips_second = node.op == "Gemm" && node.attribute("transB").is_some_and(|flag| flag.int() != 0);
        for (position, name) in node.reads().into_iter().enumerate() {
            let is_flipped = node.op == "Transpose" || (flips_second && position == 1);
            (if is_flipped { &mut transposed } else { &mut plain }).insert(name);
        }
    }
    &transposed - &plain
}

/// Separates what an exporter merged, and gives the weights and any warnings.
pub fn find(model: &mut Model, freeze: &[String]) -> Result<(Vec<Weight>, Vec<String>)> {
    let mut origins = Origins::of(model);
    origins.separate(&mut model.graph);
    rename_clashes(&mut model.graph);
    let statistics = separate_statistics(&mut model.graph);
    let graph = &model.graph;
    let arrays = || graph.initializers.iter().filter(|tensor| tensor.is_float_array());
    let is_named_by = |tensor: &Tensor, pattern: &String| is_named(&origins, &tensor.name, pattern);
    for pattern in freeze {
        ensure_usage!(
            graph.initializers.iter().any(|tensor| is_named_by(tensor, pattern)),
            "--freeze: the model has no initializer {}; it has {}",
            shown(pattern),
            listed(arrays().map(|tensor| &tensor.name))
        );
    }

    let needed = graph.needed_for([graph.outputs[0].name.as_str()]);
    let (mut weights, flipped) = (Vec::new(), only_transposed(graph));
    for tensor in arrays().filter(|tensor| needed.contains(tensor.name.as_str())) {
        let is_finite = tensor.float_values().all(f32::is_finite);
        // An attention mask holds minus infinity.
        ensure!(
            is_finite || tensor.float_values().all(|value| value < f32::INFINITY),
            "the initializer {} holds NaN or infinity",
            shown(&tensor.name)
        );
        let role = if !is_finite || origins.is_constant(tensor) {
            continue;
        } else if freeze.iter().any(|pattern| is_named_by(tensor, pattern)) {
            Role::Frozen
        } else if statistics.contains(&tensor.name) {
            Role::Statistic
        } else {
            Role::Trained
        };
        let mut shape = tensor.shape()?;
        let transposed = shape.len() == 2 && flipped.contains(tensor.name.as_str());
        if transposed {
            shape.reverse();
        }
        weights.push(Weight { name: tensor.name.clone(), shape, role, transposed });
    }
    let trained: Vec<_> =
        weights.iter().filter(|weight| weight.role == Role::Trained).map(|weight| &*weight.name).collect();
    ensure_usage!(!trained.is_empty() || freeze.is_empty(), "--freeze leaves no weights to train");
    ensure!(
        !trained.is_empty(),
        "the model has no weights to train: no float initializer leads to its output"
    );
    let warnings = origins.warnings(graph, &trained);
    Ok((weights, warnings))
}

/// Whether `--freeze` means this initializer, by its own name or by that of what it was folded from.
pub fn is_named(origins: &Origins, initializer: &str, pattern: &str) -> bool {
    let fits =
        |name: &str| pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start));
    fits(initializer) || origins.sources(initializer).into_iter().any(fits)
}

/// Renames the initializers whose names the engine, the trainer or the weights' file keeps for itself.
fn rename_clashes(graph: &mut Graph) {
    let mut taken = graph.names();
    let mut renamed = HashMap::new();
    for tensor in &mut graph.initializers {
        if tensor.name.contains('@') || [LABEL, LOGITS, ROW_WEIGHT, "__metadata__"].contains(&&*tensor.name) {
            let name = fresh(&mut taken, &(tensor.name.replace('@', "_") + "_"));
            renamed.insert(std::mem::replace(&mut tensor.name, name.clone()), name);
        }
    }
    let rename = |name: &mut String| renamed.get(name).into_iter().for_each(|new| name.clone_from(new));
    graph.inputs.iter_mut().chain(&mut graph.outputs).for_each(|value| rename(&mut value.name));
    graph.visit_nodes(&mut |node| node.inputs.iter_mut().for_each(rename));
}

/// Gives each `BatchNormalization` running statistics that nothing else reads, and returns their names.
fn separate_statistics(graph: &mut Graph) -> HashSet<String> {
    let mut readers = graph.reader_counts();
    let mut tensors: HashMap<_, _> =
        graph.initializers.iter().map(|tensor| (tensor.name.clone(), tensor.clone())).collect();
    let mut taken = graph.names();
    let mut statistics = HashSet::new();
    for node in &mut graph.nodes {
        if let ("Identity", [input], [output]) = (node.op.as_str(), &node.inputs[..], &node.outputs[..]) {
            tensors.extend(tensors.get(input).map(|tensor| (output.clone(), tensor.clone())));
        }
        for input in node.inputs.iter_mut().skip(3).filter(|_| node.op == "BatchNormalization") {
            let (Some(tensor), Some(count)) = (tensors.get(input), readers.get_mut(input)) else { continue };
            if *count > 1 || tensor.name != *input {
                *count -= 1;
                *input = fresh(&mut taken, input);
                graph.initializers.push(Tensor { name: input.clone(), ..tensor.clone() });
            }
            statistics.insert(input.clone());
        }
    }
    statistics
}
