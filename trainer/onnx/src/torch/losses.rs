//! What PyTorch's losses do that their exported nodes do not show.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::record::Record;
use super::trace::Trace;
use crate::closing::scalars;
use crate::proto::Node;
use crate::reading::{Detached, Rule};

/// The position of `label_smoothing` among the arguments of `cross_entropy_loss`.
const SMOOTHING: usize = 5;

/// By each node's first output.
pub fn rules(trace: &Trace, detached: &Detached) -> BTreeMap<String, Rule> {
    let numbers = scalars(trace.graph);
    let bounds = trace.nodes.iter().filter(|node| matches!(node.op_type.as_str(), "Max" | "Clip"));
    let bounded: HashSet<&String> = bounds.filter_map(|node| node.input.first()).collect();
    let rule = |node: &Node| match node.op_type.as_str() {
        // The exporter leaves the smoothing out of the node, and only its note has it.
        "SoftmaxCrossEntropyLoss" => {
            let record = Record::of(node).filter(|record| record.function() == "cross_entropy_loss")?;
            record.positional().get(SMOOTHING)?.parse().ok().filter(|&share| share > 0.0).map(Rule::Smoothed)
        }
        "Log" => match complemented_logit(trace, node, &numbers, detached) {
            Some(logit) => Some(Rule::LogOfComplement(logit.clone())),
            None => bounded.contains(&node.output[0]).then_some(Rule::BoundedLog),
        },
        _ => None,
    };
    trace.nodes.iter().filter_map(|node| Some((node.output[0].clone(), rule(node)?))).collect()
}

/// The `z` of `log(1 - sigmoid(z))`. From a `z` of 17 on the difference rounds to 0, where the binary
/// cross-entropy that it stands for is finite.
fn complemented_logit<'a>(
    trace: &Trace<'a>,
    log: &Node,
    numbers: &HashMap<&str, f32>,
    detached: &Detached,
) -> Option<&'a String> {
    // The rule reads past these nodes, and would miss a gradient that stops at one.
    let is_open = |node: &Node| !detached.contains_key(&node.output[0]);
    let made_by = |name: &String, op: &str| trace.maker(name).filter(|it| it.op_type == op && is_open(it));
    let is_one = |name: &String| numbers.get(name.as_str()) == Some(&1.0);
    let difference = trace.maker(log.input.first()?).filter(|it| is_open(it) && is_open(log))?;
    let probability = match (difference.op_type.as_str(), &difference.input[..]) {
        ("Sub", [one, probability]) if is_one(one) => probability,
        ("Add", [negated, one]) if is_one(one) => made_by(negated, "Neg")?.input.first()?,
        _ => return None,
    };
    made_by(probability, "Sigmoid")?.input.first()
}
