//! Blends each batch's statistics into the running ones of batch norm, if the gate allows the update.

use anyhow::{Context, Result};
use oarlock_ir::{Attributes, OpHandle, Property};
use oarlock_ops::nn::UpdateRunning;

use super::properties::ops_with;
use super::step::StepGraph;

pub(super) fn update_running(step: &mut StepGraph<'_>) -> Result<()> {
    let found: Vec<OpHandle> =
        ops_with(&step.graph, Property::RunningStatistics, step.target.schemas).cloned().collect();
    for handle in found {
        let update = UpdateRunning { momentum: handle.op().float("momentum")? }.op("update_running");
        let names = handle.inputs().iter().filter_map(|&var| Some(step.graph.var(var)?.name().to_owned()));
        let inputs: Vec<String> = names.chain([step.training.verdict()]).collect();
        let running = inputs.get(..2).context("running statistics are a mean and a variance")?;
        step.add_each(&update, &step.everywhere(), &inputs, running)?;
    }
    Ok(())
}
