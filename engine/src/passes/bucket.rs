//! Groups gradients into buckets, so that small ones share a collective and an optimizer op.

use oarlock_ir::Place;

use super::step::{Bucket, Gradient, StepGraph};

/// Dense gradients of one owner fill buckets in the order in which they become ready. Owners do not
/// depend on the buckets, so neither does any sum.
pub(super) fn assign(step: &mut StepGraph<'_>, owners: Option<Vec<Place>>) {
    let places = step.graph.places();
    // For each owner: the bucket that is being filled, and its bytes so far.
    let mut open: Vec<Option<(usize, usize)>> = vec![None; places];
    for (index, Gradient { ty, .. }) in step.gradients.iter().enumerate() {
        let owner = owners.as_ref().map(|owners| owners[index]);
        let (open, bytes) = (&mut open[owner.unwrap_or_default().0], ty.fixed_bytes());
        let can_share = step.training.fuse && !ty.is_sparse();
        match open {
            Some((bucket, filled)) if can_share && *filled + bytes <= step.training.bucket_bytes => {
                step.buckets[*bucket].members.push(index);
                *filled += bytes;
            }
            _ => {
                if can_share {
                    *open = Some((step.buckets.len(), bytes));
                }
                step.buckets.push(Bucket { members: vec![index], owner });
            }
        }
    }
    step.buckets.sort_by_key(|bucket| bucket.members.last().copied());
}
