//! A sparse table's gradient has no bucket and no optimizer. It is joined wherever there is a working
//! set, and pushed there by the table's own rule.

use anyhow::Result;
use oarlock_backend::Reduction::Sum;
use oarlock_ir::{Attributes, Place};
use oarlock_ops::comm::ServerUpdate;
use oarlock_ops::{AllReduceOpHandle, ReduceOpHandle};

use super::settings::LossScale;
use super::step::{StepGraph, TableGradient, on};

pub(super) fn join(step: &mut StepGraph<'_>, gradient: &[String]) -> Result<()> {
    let everywhere = step.everywhere();
    if !step.target.shares_working_sets {
        step.add(AllReduceOpHandle::new(Sum), on(gradient, &everywhere), on(gradient, &everywhere))?;
    } else if everywhere.len() * step.target.world.size() > 1 {
        step.add(ReduceOpHandle::new(Sum), on(gradient, &everywhere), on(gradient, &[Place(0)]))?;
    }
    Ok(())
}

/// Places that share a working set leave its update to the first.
pub(super) fn push(step: &mut StepGraph<'_>) -> Result<()> {
    let holders = step.holders(step.target.shares_working_sets.then_some(Place(0)));
    for TableGradient { gradient, push } in std::mem::take(&mut step.tables) {
        let inputs = [gradient.parameter, gradient.name, step.training.verdict()];
        step.add_each(&scaling(step).write(push), &holders, &inputs, &inputs[..1])?;
    }
    Ok(())
}

/// Tables take sums over rows, so whoever applies a table's gradient is told how to undo the loss's scale.
pub(super) fn scaling(step: &StepGraph<'_>) -> ServerUpdate {
    let (scale, by_rows) = match step.training.loss_scale {
        LossScale::Rows => (1.0, step.training.knows_rows_early(step.target.world)),
        LossScale::Constant(scale) => (if scale == 0.0 { 0.0 } else { 1.0 / scale }, false),
    };
    ServerUpdate { scale: Some(scale), by_rows }
}
