//! Making the graph share what the module shared, and nothing else.

use std::collections::{HashMap, HashSet};

use super::origins::{Origins, replace_aliases};
use crate::proto::{Graph, Node, Tensor};

/// Parts scalars that were merged for being equal, and lets all calls of one batch norm update the same
/// running statistics. Doing it again changes nothing.
pub fn restore_sharing(graph: &mut Graph, origins: &Origins) {
    if origins.is_script {
        replace_aliases(graph, Tensor::is_float);
    }
    graph.node.iter_mut().for_each(reclaim_names);
    let stored: HashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
    // Calls of one module have its scale in common.
    let module_of = |node: &Node| {
        let ("BatchNormalization", [_, scale, _, _, _]) = (node.op_type.as_str(), &node.input[..]) else {
            return None;
        };
        let is_own = origins.is_parameter(scale) || (origins.is_script && stored.contains(scale));
        is_own.then(|| scale.clone())
    };
    let mut statistics = HashMap::new();
    for node in &graph.node {
        if let Some(scale) = module_of(node)
            && let Some(module) = scale.strip_suffix("weight")
        {
            let names = ["running_mean", "running_var"].map(|part| format!("{module}{part}"));
            let calls: &mut Vec<_> = statistics.entry(names).or_default();
            calls.push(node.output.clone());
        }
    }
    statistics.retain(|names, calls| calls.len() > 1 && names.iter().all(|name| stored.contains(name)));
    let shared: HashMap<_, _> =
        statistics.iter().flat_map(|(names, calls)| calls.iter().map(move |call| (call, names))).collect();
    for node in &mut graph.node {
        if let (Some(names), [_, _, _, own @ ..]) = (shared.get(&node.output), &mut node.input[..]) {
            own.clone_from_slice(&names[..]);
        }
    }
}

/// With `affine=False`, the scale of ones and the shift of zeros are merged with the fresh running statistics.
/// Those have been given copies since, but it is they that must have the module's names.
fn reclaim_names(node: &mut Node) {
    if let ("BatchNormalization", [_, scale, shift, mean, variance]) =
        (node.op_type.as_str(), &mut node.input[..])
    {
        for (constant, statistic, part) in [(scale, variance, "running_var"), (shift, mean, "running_mean")] {
            if constant.ends_with(part) && statistic.starts_with(constant.as_str()) {
                std::mem::swap(constant, statistic);
            }
        }
    }
}
