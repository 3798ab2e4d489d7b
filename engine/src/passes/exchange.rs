//! Inserts each bucket's collective, after each place has inspected its own part.

use anyhow::Result;
use oarlock_backend::Reduction::Sum;
use oarlock_ir::{Op, OpHandle};
use oarlock_ops::{
    AllReduceOpHandle, FusedAllReduceOpHandle, FusedGradMergeAllReduceOpHandle, FusedReduceOpHandle,
    GradMergeAllReduceOpHandle, ReduceOpHandle,
};

use super::StepGraph;
use crate::Strategy;

pub(super) fn insert_collectives(step: &mut StepGraph<'_>) -> Result<()> {
    let (everywhere, report) = (step.holders(None), [step.report.clone()]);
    for index in 0..step.buckets.len() {
        let bucket = &step.buckets[index];
        let (names, holders) = (step.gradient_names(&bucket.members), step.holders(bucket.owner));
        let is_sparse = step.gradients[bucket.members[0]].ty.is_sparse();
        let collective: OpHandle = match (bucket.owner, &step.condition, step.training.fuse && !is_sparse) {
            (Some(_), _, false) => ReduceOpHandle::new(Sum).into(),
            (Some(_), _, true) => FusedReduceOpHandle::new(Sum).into(),
            (None, None, false) => AllReduceOpHandle::new(Sum).into(),
            (None, None, true) => FusedAllReduceOpHandle::new(Sum).into(),
            (None, Some(condition), false) => GradMergeAllReduceOpHandle::new(Sum, condition).into(),
            (None, Some(condition), true) => FusedGradMergeAllReduceOpHandle::new(Sum, condition).into(),
        };
        let collective = if step.servers.is_some() { step.within_rank(collective) } else { collective };

        // After the exchange a NaN is everywhere, and the place that it came from is unknown.
        let numbers: Vec<i64> =
            bucket.members.iter().map(|&member| step.gradients[member].number as i64).collect();
        let inspect = Op::new("inspect").with("variables", numbers);
        step.add_each(&inspect, &everywhere, &[&report, &names[..]].concat(), &report)?;
        if step.training.strategy != Strategy::NoReduce {
            step.add(collective, (&names, &everywhere), (&names, &holders))?;
        }
        if is_sparse {
            step.add_each(&Op::new("merge_rows"), &holders, &names, &names)?;
        }
        super::servers::send(step, index)?;
    }
    Ok(())
}
