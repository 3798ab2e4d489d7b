//! The strategies that a [`Strategy`](crate::Strategy) names, in which the places make the update.

use std::cmp::Reverse;

use anyhow::Result;
use oarlock_ir::{Place, VarType};

use super::stages::UpdateStrategy;
use crate::passes::exchange;
use crate::passes::step::{Bucket, StepGraph};

/// Every place gets every sum, and updates its own copy.
pub(super) struct AllReduce;

impl UpdateStrategy for AllReduce {}

/// Each parameter's owner alone gets its sum, updates it, and broadcasts it.
pub(super) struct Owners;

impl UpdateStrategy for Owners {
    /// The largest parameter first, each to the place that owns the fewest elements so far.
    fn owners(&self, step: &StepGraph<'_>) -> Option<Vec<Place>> {
        let (gradients, places) = (&step.gradients, step.graph.places());
        let size = |index: usize| gradients[index].parameter_type.width();
        let mut largest_first: Vec<usize> = (0..gradients.len()).collect();
        largest_first.sort_by_key(|&index| Reverse(size(index)));
        let (mut owners, mut loads) = (vec![Place(0); gradients.len()], vec![0; places]);
        for index in largest_first {
            let lightest = (0..places).min_by_key(|&place| loads[place]).unwrap_or(0);
            loads[lightest] += size(index);
            owners[index] = Place(lightest);
        }
        Some(owners)
    }

    fn squared_norm(&mut self, step: &mut StepGraph<'_>, norm: &[String]) -> Result<()> {
        exchange::squares_of_owners(step, norm)
    }
}

/// Each place applies its own part of the gradients.
pub(super) struct NoReduce;

impl UpdateStrategy for NoReduce {
    fn sums(&self, _: &VarType) -> bool {
        false
    }

    fn exchange(&mut self, step: &mut StepGraph<'_>, bucket: &Bucket) -> Result<()> {
        exchange::merge_rows(step, bucket)
    }
}
