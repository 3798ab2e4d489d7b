//! The gradients of sparse tables, which have no bucket and no optimizer.

use anyhow::Result;
use oarlock_backend::Reduction::Sum;
use oarlock_ir::{Op, Place};
use oarlock_ops::{AllReduceOpHandle, ReduceOpHandle};

use super::{Gradient, StepGraph};
use crate::LossScale;

/// A table's gradient, and the op that applies it.
pub(crate) struct TableGradient {
    pub gradient: Gradient,
    pub push: Op,
}

/// Shows the gradients to the gate, and joins them wherever there is a working set.
pub(super) fn exchange(step: &mut StepGraph<'_>) -> Result<()> {
    let (everywhere, report) = (step.holders(None), [step.report.clone()]);
    for index in 0..step.tables.len() {
        let gradient = &step.tables[index].gradient;
        let inspect = Op::new("inspect").with("variables", vec![gradient.number as i64]);
        let name = [gradient.name.clone()];
        step.add_each(&inspect, &everywhere, &[&report, &name[..]].concat(), &report)?;
        if step.servers.is_some() {
            super::servers::send_sparse(step, &name)?;
        } else if !step.shares_working_sets {
            step.add(AllReduceOpHandle::new(Sum), (&name, &everywhere), (&name, &everywhere))?;
        } else if everywhere.len() * step.world.size() > 1 {
            step.add(ReduceOpHandle::new(Sum), (&name, &everywhere), (&name, &[Place(0)]))?;
        }
    }
    Ok(())
}

/// Places that share a working set leave its update to the first.
pub(super) fn push(step: &mut StepGraph<'_>) -> Result<()> {
    let (training, holders) = (step.training, step.holders(step.shares_working_sets.then_some(Place(0))));
    let (scale, by_rows) = match training.loss_scale {
        LossScale::Rows => (1.0, training.knows_rows_early(step.world)),
        LossScale::Constant(scale) => (if scale == 0.0 { 0.0 } else { 1.0 / scale }, false),
    };
    for TableGradient { gradient, push } in std::mem::take(&mut step.tables) {
        let inputs = [gradient.parameter.clone(), gradient.name, training.verdict()];
        let push = push.with("scale", scale).with("by_rows", by_rows);
        match &mut step.servers {
            Some(servers) => servers.update_table_like(&push)?,
            None => step.add_each(&push, &holders, &inputs, &[gradient.parameter])?,
        }
    }
    Ok(())
}
