//! Inserts the gate: every place learns the total weight, the norm and whether all is finite.

use anyhow::Result;
use oarlock_backend::Reduction;
use oarlock_ir::{Op, Place};
use oarlock_ops::gate::verdict_type;
use oarlock_ops::{AllGatherOpHandle, AllReduceOpHandle, FetchOpHandle};

use super::{Kept, State, StepGraph};
use crate::{LossScale, Strategy};

pub(super) fn insert(step: &mut StepGraph<'_>) -> Result<()> {
    let (training, everywhere) = (step.training, step.holders(None));
    let (verdict, reports) = ([training.verdict()], [training.variable("REPORTS")]);
    step.state.push(State {
        variables: vec![(verdict[0].clone(), verdict_type())],
        owner: None,
        kept: Kept::Alike,
    });
    step.graph.declare_temporary(&reports[0]);
    let report = [step.report.clone()];
    step.add(AllGatherOpHandle::new(), (&report, &everywhere), (&reports, &everywhere))?;

    let gradients = match training.loss_scale {
        LossScale::Rows if training.knows_rows_early(step.world) => "mean",
        LossScale::Rows => "sum",
        LossScale::Constant(_) => "scaled",
    };
    let mut gate = Op::new("gate").with("gradients", gradients);
    let mut inputs = [&verdict[..], &reports].concat();
    if let Some(limit) = training.clip_norm {
        gate = gate.with("clip_norm", limit);
        inputs.push(squared_norm(step)?);
    }
    step.add_each(&gate, &everywhere, &inputs, &verdict)?;
    step.add(FetchOpHandle::new(), (&verdict, &[Place(0)]), (&[], &[]))
}

/// Each place sums the squares of the gradients that it will apply, parameter by parameter.
fn squared_norm(step: &mut StepGraph<'_>) -> Result<String> {
    let (norm, everywhere) = ([step.training.variable("SQUARED_NORM")], step.holders(None));
    step.graph.declare_temporary(&norm[0]);
    if super::servers::squared_norm(step, &norm)? {
        return Ok(norm[0].clone());
    }
    for place in step.places() {
        let held = step.buckets.iter().filter(|bucket| bucket.owner.is_none_or(|owner| owner == place));
        let mut members: Vec<usize> = held.flat_map(|bucket| bucket.members.iter().copied()).collect();
        members.sort_unstable();
        step.add_each(&Op::new("square_sum"), &[place], &step.gradient_names(&members), &norm)?;
    }
    if step.training.strategy == Strategy::Reduce || step.servers.is_some() {
        step.add(
            step.within_rank(AllReduceOpHandle::new(Reduction::Sum)),
            (&norm, &everywhere),
            (&norm, &everywhere),
        )?;
    }
    let [norm] = norm;
    Ok(norm)
}
