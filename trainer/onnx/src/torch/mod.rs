//! What PyTorch's exporters tell about a module, and what they did to it.
//!
//! ONNX describes a forward pass. How a model trains is found in the exporter's notes, or not at all.
//! PyTorch has two exporters. The default one, `dynamo`, lists the module's parameters (see `origins`) and
//! notes on each node the call that it stands for (see `record`). The older one, of `dynamo=False`, is called
//! "script" here. It notes nothing, so only the names of its nodes and tensors give hints.

mod assignments;
mod bags;
mod detach;
mod detours;
mod flat_indices;
mod folding;
mod layers;
mod losses;
mod origins;
mod record;
mod refusals;
mod slopes;
mod trace;

use anyhow::Result;

use crate::editor::edit;
use crate::limits;
use crate::problems::Problems;
use crate::proto::Model;
use crate::reading::Reading;
pub use origins::{Origins, restore_sharing};
pub use record::drop_paths;
pub use refusals::warnings;
pub use slopes::frozen_statistics;
pub use trace::Trace;

/// Puts plain nodes in the place of what the exporters write with loops, or with shapes that depend on the data.
pub fn rewrite(model: &mut Model) {
    let opset = model.opset().unwrap_or(0);
    let is_done = model.graph.node.iter().any(|node| node.name.starts_with("rewritten/"));
    // A larger graph is about to be refused.
    if model.producer_name == "pytorch" && !is_done && model.graph.node.len() <= limits::NODES {
        edit(&mut model.graph, "rewritten", |editor| {
            bags::rewrite(editor, opset);
            assignments::rewrite(editor, opset);
            detours::rewrite(editor);
            flat_indices::rewrite(editor);
        });
    }
}

/// How the graph's gradients are to flow. It fails if they cannot flow as PyTorch's do.
pub fn read(trace: &Trace) -> Result<Reading> {
    let mut problems = Problems::default();
    folding::check(trace, &mut problems);
    refusals::check(trace, &mut problems);
    let detached = detach::find(trace, &mut problems);
    problems.into_result()?;
    let mut rules = losses::rules(trace, &detached);
    rules.extend(slopes::rules(trace, &detached));
    Ok(Reading { rules, detached, has_exact_tails: true, ..Reading::default() })
}
