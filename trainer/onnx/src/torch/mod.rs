//! What PyTorch's exporters tell about a module, and what they did to it.
//!
//! ONNX describes a forward pass. How a model trains is found in the exporter's notes, or not at all.

mod detach;
mod folding;
mod origins;
mod record;
mod refusals;
mod sharing;
mod slopes;
mod trace;

use anyhow::Result;

pub use origins::Origins;
pub use record::drop_paths;
pub use sharing::restore_sharing;
pub use slopes::frozen_statistics;

use super::proto::Graph;
use super::reading::Reading;
use super::survey::Problems;
use super::weights::Weight;
use trace::Trace;

/// How the graph's gradients are to flow, with any warning. It fails if they cannot flow as PyTorch's do.
pub fn read(graph: &Graph, origins: &Origins, weights: &[Weight]) -> Result<(Reading, Option<String>)> {
    let (trace, mut problems) = (Trace::new(graph, origins, weights), Problems::default());
    folding::check(&trace, &mut problems);
    refusals::check(&trace, &mut problems);
    let detached = detach::find(&trace, &mut problems);
    problems.into_result()?;
    let reading =
        Reading { rules: slopes::rules(&trace, &detached), detached, closing: None, has_exact_tails: true };
    Ok((reading, refusals::unmarked_tensors(&trace)))
}
