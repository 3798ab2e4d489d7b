//! Deciding which initializers are weights, and which of those train.
//!
//! A file does not tell parameters from constants. PyTorch's `dynamo` exporter lists the parameters in its
//! notes. For other files every array of floats is taken for one.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};

use crate::graph::{fresh, shown};
use crate::limits;
use crate::proto::{Graph, Node, Tensor};
use crate::torch::{self, Origins};
use crate::weight::{Role, Weight};
use oarlock_messages::{ensure_usage, listed};

/// The names that a trainer may give to variables of its own. An initializer with such a name gets another.
const RESERVED_NAMES: [&str; 3] = ["label", "logits", "row_weight"];

/// The values that are read only to be transposed.
fn only_transposed(graph: &Graph) -> HashSet<&str> {
    let (mut transposed, mut plain) = (HashSet::new(), HashSet::new());
    for node in &graph.node {
        let flips_second =
            node.op_type == "Gemm" && node.attribute("transB").is_some_and(|flag| flag.i() != 0);
        for (position, name) in node.reads().into_iter().enumerate() {
            let is_flipped = node.op_type == "Transpose" || (flips_second && position == 1);
            (if is_flipped { &mut transposed } else { &mut plain }).insert(name);
        }
    }
    &transposed - &plain
}

/// Separates what an exporter merged, and gives the weights.
pub fn find(graph: &mut Graph, origins: &mut Origins, freeze: &[String]) -> Result<Vec<Weight>> {
    origins.separate(graph);
    rename_clashes(graph);
    separate_statistics(graph);
    torch::restore_sharing(graph, origins);
    let (graph, origins) = (&*graph, &*origins);
    let norms = graph.node.iter().filter(|node| node.op_type == "BatchNormalization");
    let statistics: HashSet<_> =
        norms.flat_map(|node| node.input.iter().skip(3)).map(String::as_str).collect();
    let is_named_by = |tensor: &Tensor, pattern: &String| is_named(origins, &tensor.name, pattern);
    let floats = || graph.initializer.iter().filter(|tensor| tensor.is_float());
    for pattern in freeze {
        ensure_usage!(
            graph.initializer.iter().any(|tensor| is_named_by(tensor, pattern)),
            "--freeze: the model has no initializer {}; it has {}",
            shown(pattern),
            listed(floats().map(|tensor| &tensor.name))
        );
    }

    let output = [graph.first_output()];
    let (needed, learning) =
        (graph.needed_for(output), graph.reached_from(output, Node::differentiable_reads));
    let casts = graph.node.iter().filter(|node| node.casts_to_whole_numbers());
    let in_ids = graph.needed_for(casts.flat_map(Node::reads));
    let frozen_statistics = torch::frozen_statistics(graph, origins);
    let (mut weights, flipped) = (Vec::new(), only_transposed(graph));
    for tensor in floats().filter(|tensor| needed.contains(tensor.name.as_str())) {
        let (name, is_scalar) = (tensor.name.as_str(), tensor.dims.is_empty());
        let is_finite = tensor.float_values().all(f32::is_finite);
        // An attention mask holds minus infinity.
        ensure!(
            is_finite || is_scalar || tensor.float_values().all(|value| value < f32::INFINITY),
            "the initializer {} holds NaN or infinity",
            shown(name)
        );
        let is_parameter = match origins.lists_parameters() {
            true => origins.parameters_in(name).next().is_some(),
            // Other tools keep their constants in scalar initializers, and `dynamo=False` in nodes.
            false => !is_scalar || (origins.is_script && learning.contains(name)),
        };
        // Ids must follow from the data alone, so that they can be checked before training.
        let only_makes_ids = in_ids.contains(name) && !learning.contains(name);
        let role =
            if !is_finite || origins.is_constant(tensor) || only_makes_ids || (is_scalar && !is_parameter) {
                continue;
            } else if freeze.iter().any(|pattern| is_named_by(tensor, pattern)) {
                Role::Frozen
            } else if statistics.contains(name) {
                if frozen_statistics.contains(name) { Role::Buffer } else { Role::Statistic }
            } else if is_parameter {
                Role::Trained
            } else if origins.persistent.contains(name)
                || tensor.raw_data.len() / 4 > limits::CONSTANT_ELEMENTS
            {
                Role::Buffer
            } else {
                continue;
            };
        let mut shape = tensor.shape()?;
        let transposed = shape.len() == 2 && flipped.contains(name);
        if transposed {
            shape.reverse();
        }
        weights.push(Weight { name: tensor.name.clone(), shape, role, transposed });
    }
    Ok(weights)
}

pub fn check_some_train(weights: &[Weight]) -> Result<()> {
    let has = |role| weights.iter().any(|weight| weight.role == role);
    ensure_usage!(has(Role::Trained) || !has(Role::Frozen), "--freeze leaves no weights to train");
    ensure!(has(Role::Trained), "the model has no weights to train: no parameter leads to its output");
    Ok(())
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
    for tensor in &mut graph.initializer {
        if tensor.name.contains('@')
            || tensor.name == "__metadata__"
            || RESERVED_NAMES.contains(&&*tensor.name)
        {
            let name = fresh(&mut taken, &(tensor.name.replace('@', "_") + "_"));
            renamed.insert(std::mem::replace(&mut tensor.name, name.clone()), name);
        }
    }
    let rename = |name: &mut String| renamed.get(name).into_iter().for_each(|new| name.clone_from(new));
    graph.input.iter_mut().chain(&mut graph.output).for_each(|value| rename(&mut value.name));
    graph.visit_nodes(&mut |node| node.input.iter_mut().for_each(rename));
}

/// Gives each `BatchNormalization` running statistics that nothing else reads.
fn separate_statistics(graph: &mut Graph) {
    let mut readers = graph.reader_counts();
    let mut tensors: HashMap<_, _> =
        graph.initializer.iter().map(|tensor| (tensor.name.clone(), tensor.clone())).collect();
    let mut taken = graph.names();
    for node in &mut graph.node {
        if let ("Identity", [input], [output]) = (node.op_type.as_str(), &node.input[..], &node.output[..]) {
            tensors.extend(tensors.get(input).map(|tensor| (output.clone(), tensor.clone())));
        }
        for input in node.input.iter_mut().skip(3).filter(|_| node.op_type == "BatchNormalization") {
            let (Some(tensor), Some(count)) = (tensors.get(input), readers.get_mut(input)) else { continue };
            if *count > 1 || tensor.name != *input {
                *count -= 1;
                *input = fresh(&mut taken, input);
                graph.initializer.push(Tensor { name: input.clone(), ..tensor.clone() });
            }
        }
    }
}
