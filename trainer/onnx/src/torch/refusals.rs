//! What a module does in training that its ONNX graph does not.

use std::collections::BTreeSet;

use super::bags::is_bag;
use super::layers;
use super::record::{Frame, Record};
use super::trace::Trace;
use crate::graph::shown;
use crate::problems::Problems;
use crate::proto::{Node, Tensor};
use crate::weight::Role;
use oarlock_messages::listed;

pub fn check(trace: &Trace, problems: &mut Problems) {
    for &node in &trace.nodes {
        let reason = match node.op_type.as_str() {
            "BatchNormalization" => against_batch_norm(trace, node),
            "Gather" => against_embedding(trace, node),
            "ScatterElements" => against_scatter(node),
            _ => None,
        };
        let reason = layers::dropped_option(node).or(reason);
        reason.into_iter().for_each(|reason| problems.add(node.describe(), reason));
    }
    for call in trace.calls.iter().filter(|call| !call.slots.is_empty()) {
        if Frame::all(call.nodes[0]).any(|frame| frame.code.contains(".apply(")) {
            let reason = "the file lacks the backward pass of a torch.autograd.Function (write it with \
                plain ops and detach())";
            problems.add(call.nodes[0].describe(), reason);
        }
    }
    for tensor in &trace.initializers {
        if !matches!(trace.role(&tensor.name), Some(Role::Statistic | Role::Frozen)) {
            for name in trace.origins.sources(&tensor.name) {
                if trace.origins.mutated.contains(name) {
                    let reason = "the module's forward pass changes a tensor, which the file does not do";
                    problems.add(shown(name), reason);
                }
            }
        }
    }
}

fn against_batch_norm(trace: &Trace, node: &Node) -> Option<&'static str> {
    let (mean, record) = (node.input.get(3)?, Record::of(node));
    if trace.role(mean) != Some(Role::Statistic) {
        let updates = record?.function() == "_native_batch_norm_legit_functional";
        return (updates && trace.maker(mean).is_some()).then_some(
            "a batch norm with affine=False is called twice (give each call a module of its own)",
        );
    }
    // With momentum=None, PyTorch passes 0 in evaluation mode and 1 for the first batch. ONNX counts the
    // other way round.
    let kept = node.attribute("momentum")?.f();
    let is_cumulative = kept == 1.0 || (kept == 0.0 && trace.origins.is_script);
    (trace.origins.is_pytorch && is_cumulative).then_some(
        "batch norm with momentum=None is not supported, and the file cannot tell it from a momentum of 0 or \
         1 (set a momentum between those, or --freeze the running statistics)",
    )
}

fn against_embedding(trace: &Trace, node: &Node) -> Option<&'static str> {
    let table = trace.learning_slots(node).next()?.value();
    match Record::of(node) {
        Some(record) => ((record.function() == "embedding" || is_bag(record))
            && record.positional().get(3) == Some(&"True"))
        .then_some("an embedding with scale_grad_by_freq=True is not supported"),
        None if trace.origins.is_script && node.attribute("axis").is_none() => {
            let table = trace.initializers.iter().find(|tensor| tensor.name == table)?;
            has_one_zero_row(table).then_some(
                "one row of an embedding is zero, as with padding_idx, which dynamo=False does not record \
                 (export with dynamo=True and optimize=False)",
            )
        }
        None => None,
    }
}

fn against_scatter(node: &Node) -> Option<&'static str> {
    let record = Record::of(node).filter(|record| record.function() == "scatter_reduce")?;
    let is_mean = node.attribute("reduction").is_some_and(|reduction| reduction.s() == b"mean");
    (record.positional().contains(&"mean") && !is_mean).then_some(
        "the exporter writes scatter_reduce's mean as a plain scatter (divide one scatter_add by another)",
    )
}

fn has_one_zero_row(table: &Tensor) -> bool {
    let &[height, width] = &table.dims[..] else { return false };
    let rows = table.raw_data.chunks(4 * width.max(1) as usize);
    height > 1 && rows.filter(|row| row.iter().all(|&byte| byte == 0)).count() == 1
}

/// Names what may train otherwise than in PyTorch, because `dynamo=False` does not record enough.
pub fn warnings(trace: &Trace) -> Vec<String> {
    if !trace.origins.is_script {
        return Vec::new();
    }
    let is_doubtful = |name: &&str| {
        trace.role(name) == Some(Role::Trained)
            && !(name.ends_with("weight") || name.ends_with("bias") || name.starts_with("onnx::"))
    };
    let doubtful: Vec<_> =
        trace.initializers.iter().map(|tensor| &*tensor.name).filter(is_doubtful).collect();
    let lookups =
        trace.nodes.iter().filter(|node| node.op_type == "Gather" && node.attribute("axis").is_none());
    let tables = lookups.filter_map(|node| node.input.first());
    let tables: BTreeSet<_> = tables.filter(|name| trace.role(name) == Some(Role::Trained)).collect();
    let mut warnings = Vec::new();
    if !doubtful.is_empty() {
        warnings.push(format!(
            "dynamo=False does not mark buffers, so {} are taken for parameters: name any buffer in \
             --freeze, or export with dynamo=True and optimize=False",
            listed(doubtful)
        ));
    }
    if !tables.is_empty() {
        warnings.push(format!(
            "dynamo=False does not record padding_idx, so every row of {} trains: if the module sets it, \
             export with dynamo=True and optimize=False",
            listed(tables)
        ));
    }
    warnings
}
