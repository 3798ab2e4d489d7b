//! Where PyTorch's gradient is not the one that an op suggests: at ties, at bounds, and of padding.

use std::collections::{BTreeMap, HashSet};

use super::bags::is_bag;
use super::layers;
use super::origins::Origins;
use super::record::{Frame, Record, stem};
use super::trace::Trace;
use crate::graph::lookup;
use crate::proto::{Graph, Node};
use crate::reading::{Detached, Rule};

const MODULE_CLASSES: &str = "pkg.torch.onnx.class_hierarchy";

/// By each node's first output.
pub fn rules(trace: &Trace, detached: &Detached) -> BTreeMap<String, Rule> {
    trace
        .nodes
        .iter()
        .filter_map(|node| Some((node.output[0].clone(), rule(trace, node, detached)?)))
        .collect()
}

fn rule(trace: &Trace, node: &Node, detached: &Detached) -> Option<Rule> {
    let record = Record::of(node);
    let function = record.map_or("", Record::function);
    let is_clamp = matches!(function, "clamp" | "clamp_min" | "clamp_max" | "clip");
    // The exporter makes tensors of bounds that were numbers. Those that were tensors share a tie.
    let has_numbers =
        || record.is_some_and(|it| it.operands().skip(1).all(|name| stem(name) == "scalar_tensor_default"));
    let is_made_by =
        |op| node.input.first().and_then(|name| trace.maker(name)).is_some_and(|it| it.op_type == op);
    Some(match node.op_type.as_str() {
        "Clip" if is_clamp && !has_numbers() => Rule::SharedTies,
        "Clip" if matches!(function, "maximum" | "minimum") => Rule::SharedTies,
        "Clip" | "HardSigmoid" | "HardSwish" => Rule::FlatAtBounds,
        "Max" | "Min" if is_clamp && has_numbers() => Rule::FlatAtBounds,
        "ReduceMax" if layers::is_adaptive_max(node) => Rule::FirstTie,
        "ReduceMax" | "ReduceMin" if record.is_some_and(|it| it.target.ends_with(".dim") || is_bag(it)) => {
            Rule::FirstTie
        }
        "ReduceMax" | "ReduceMin" => Rule::SharedTies,
        // `std` and `norm` are written with plain roots. One of a sum with some epsilon never meets 0.
        "Sqrt" if !is_made_by("Add") => Rule::FlatAtZero,
        "Pow" if is_made_by("ReduceSum") => Rule::FlatAtZero,
        "Log" => {
            let sigmoid = trace.maker(node.input.first()?).filter(|maker| maker.op_type == "Sigmoid")?;
            // The rule reads past the sigmoid, and would miss a gradient that stops there.
            let is_open =
                !detached.contains_key(&sigmoid.output[0]) && !detached.contains_key(&node.output[0]);
            Rule::LogSigmoid(sigmoid.input.first().filter(|_| is_open)?.clone())
        }
        "Resize" if trace.origins.is_pytorch => {
            node.attribute("mode").is_none_or(|mode| mode.s() != b"cubic").then_some(Rule::KeepsWithSize)?
        }
        "GatherElements" | "ScatterElements" | "OneHot" if trace.origins.is_pytorch => {
            // Only an assignment to one entry of an axis may count from the end.
            (function != "select_scatter").then_some(Rule::FromStart)?
        }
        "Equal"
            if is_made_by("Unsqueeze") && Frame::of(node).is_some_and(|it| it.code.contains("one_hot(")) =>
        {
            let classes = trace.maker(node.input.get(1)?).map_or("Range", |maker| &maker.op_type);
            (classes == "Range" && record?.operands().nth(1).map(stem) == Some("arange"))
                .then_some(Rule::FromStart)?
        }
        "Gather" => {
            let is_embedding = match record {
                Some(record) => matches!(function, "embedding" | "index_select") || is_bag(record),
                // That exporter names the axis when it indexes, and not for an embedding.
                None if trace.origins.is_script => node.attribute("axis").is_none(),
                None => trace.role(node.input.first()?).is_some(),
            };
            let padding = record
                .filter(|_| function == "embedding")
                .and_then(|record| record.positional().get(2)?.parse().ok().filter(|&row: &i64| row >= 0));
            is_embedding.then_some(Rule::Embedding { padding })?
        }
        _ => return None,
    })
}

/// The running statistics of batch norms that are in evaluation mode while other layers are training.
///
/// A model that is in evaluation mode throughout says nothing by that: it is the usual way to export one.
pub fn frozen_statistics<'a>(graph: &'a Graph, origins: &Origins) -> HashSet<&'a str> {
    let function = |node| Record::of(node).map_or("", Record::function);
    let is_training = |node: &'a Node| match node.op_type.as_str() {
        "BatchNormalization" => {
            function(node) == "_native_batch_norm_legit_functional"
                || node.attribute("training_mode").is_some_and(|flag| flag.i() != 0)
                || node.output.len() > 1
        }
        "Dropout" => {
            Record::of(node).is_some_and(|record| record.positional().get(2) == Some(&"True"))
                && lookup(&node.metadata_props, MODULE_CLASSES)
                    .is_some_and(|it| it.contains("modules.dropout."))
        }
        _ => false,
    };
    if !origins.is_pytorch || !graph.node.iter().any(is_training) {
        return HashSet::new();
    }
    let frozen = graph.node.iter().filter(|node| node.op_type == "BatchNormalization" && !is_training(node));
    frozen.flat_map(|node| node.input.iter().skip(3)).map(String::as_str).collect()
}
