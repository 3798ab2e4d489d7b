//! Chooses each gradient's owner and bucket.

use std::cmp::Reverse;

use anyhow::Result;
use oarlock_ir::Place;

use super::{Bucket, Gradient, StepGraph};
use crate::Strategy;

/// Dense gradients of one owner fill buckets in the order in which they become ready. Owners do not
/// depend on the buckets, so neither does any sum.
pub(super) fn assign(step: &mut StepGraph<'_>) -> Result<()> {
    let places = step.graph.places();
    let owners = match step.servers {
        Some(_) => Some(vec![super::servers::SENDER; step.gradients.len()]),
        None => (step.training.strategy == Strategy::Reduce).then(|| balance(&step.gradients, places)),
    };
    // For each owner: the bucket that is being filled, and its bytes so far.
    let mut open: Vec<Option<(usize, usize)>> = vec![None; places];
    for (index, Gradient { ty, .. }) in step.gradients.iter().enumerate() {
        let owner = owners.as_ref().map(|owners| owners[index]);
        let (open, bytes) = (&mut open[owner.unwrap_or_default().0], ty.width() * ty.dtype().size());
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
    Ok(())
}

/// The largest parameter first, each to the place that owns the fewest elements so far.
fn balance(gradients: &[Gradient], places: usize) -> Vec<Place> {
    let size = |index: usize| gradients[index].parameter_type.width();
    let mut largest_first: Vec<usize> = (0..gradients.len()).collect();
    largest_first.sort_by_key(|&index| Reverse(size(index)));
    let (mut owners, mut loads) = (vec![Place(0); gradients.len()], vec![0; places]);
    for index in largest_first {
        let lightest = (0..places).min_by_key(|&place| loads[place]).unwrap_or(0);
        loads[lightest] += size(index);
        owners[index] = Place(lightest);
    }
    owners
}
