//! The collectives that add a bucket's gradients over the places, and that give the norm of the sums.

use anyhow::Result;
use oarlock_backend::Reduction::Sum;
use oarlock_ir::{Op, OpHandle};
use oarlock_ops::{
    AllReduceOpHandle, FusedAllReduceOpHandle, FusedGradMergeAllReduceOpHandle, FusedReduceOpHandle,
    GradMergeAllReduceOpHandle, ReduceOpHandle,
};

use super::step::{Bucket, StepGraph, on};

/// A sparse gradient has a bucket to itself.
fn is_sparse(step: &StepGraph<'_>, bucket: &Bucket) -> bool {
    step.gradients[bucket.members[0]].ty.is_sparse()
}

/// A reduce to the bucket's owner, or an all-reduce if it has none.
pub(super) fn collective(step: &StepGraph<'_>, bucket: &Bucket) -> OpHandle {
    match (bucket.owner, &step.condition, step.training.fuse && !is_sparse(step, bucket)) {
        (Some(_), _, false) => ReduceOpHandle::new(Sum).into(),
        (Some(_), _, true) => FusedReduceOpHandle::new(Sum).into(),
        (None, None, false) => AllReduceOpHandle::new(Sum).into(),
        (None, None, true) => FusedAllReduceOpHandle::new(Sum).into(),
        (None, Some(condition), false) => GradMergeAllReduceOpHandle::new(Sum, condition).into(),
        (None, Some(condition), true) => FusedGradMergeAllReduceOpHandle::new(Sum, condition).into(),
    }
}

/// Leaves the bucket's sums on the places that hold it.
pub(super) fn combine(step: &mut StepGraph<'_>, bucket: &Bucket, collective: OpHandle) -> Result<()> {
    let names = step.gradient_names(&bucket.members);
    step.add(collective, on(&names, &step.everywhere()), on(&names, &step.holders(bucket.owner)))?;
    merge_rows(step, bucket)
}

/// Adds up the rows of a sparse gradient that have the same id, as an optimizer needs.
pub(super) fn merge_rows(step: &mut StepGraph<'_>, bucket: &Bucket) -> Result<()> {
    if !is_sparse(step, bucket) {
        return Ok(());
    }
    let name = step.gradient_names(&bucket.members);
    step.add_each(&Op::new("merge_rows"), &step.holders(bucket.owner), &name, &name)
}

/// Each place sums the squares of the gradients that it holds, parameter by parameter.
pub(super) fn squares(step: &mut StepGraph<'_>, norm: &[String]) -> Result<()> {
    for place in step.everywhere() {
        let held = step.buckets.iter().filter(|bucket| bucket.owner.is_none_or(|owner| owner == place));
        let mut members: Vec<usize> = held.flat_map(|bucket| bucket.members.iter().copied()).collect();
        members.sort_unstable();
        step.add_each(&Op::new("square_sum"), &[place], &step.gradient_names(&members), norm)?;
    }
    Ok(())
}

/// Where each gradient is held by its owner alone, the places' squares must be added up.
pub(super) fn squares_of_owners(step: &mut StepGraph<'_>, norm: &[String]) -> Result<()> {
    squares(step, norm)?;
    let everywhere = step.everywhere();
    step.add(step.within_rank(AllReduceOpHandle::new(Sum)), on(norm, &everywhere), on(norm, &everywhere))
}
