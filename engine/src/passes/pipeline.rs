//! The passes that complete a training step, in their order.

use anyhow::{Context, Result};

use super::step::StepGraph;
use super::strategy::UpdateStrategy;
use super::{bucket, gate, grad_merge, precision, random, statistics};

pub(super) type Pass = fn(&mut StepGraph<'_>, &mut dyn UpdateStrategy) -> Result<()>;

pub(super) const PASSES: [(&str, Pass); 11] = [
    ("precision", |step, _| precision::round_factors(step)),
    ("random numbers", |step, _| random::supply(step)),
    ("preparation", |step, strategy| strategy.prepare(step)),
    ("bucketing", |step, strategy| {
        bucket::assign(step, strategy.owners(step));
        Ok(())
    }),
    ("gradient merge", |step, _| grad_merge::accumulate(step)),
    ("exchange", exchange),
    ("gate", |step, strategy| gate::insert(step, |step, norm| strategy.squared_norm(step, norm))),
    ("update", |step, strategy| strategy.update(step)),
    ("running statistics", |step, _| statistics::update_running(step)),
    ("clearing", |step, _| grad_merge::clear(step)),
    ("position", |step, _| random::advance(step)),
];

/// Runs every pass. Each op is typed as it is added, and the finished graph is verified when it is
/// loaded. A debug build also verifies it after each pass that adds ops, to name the one that is at fault.
pub(crate) fn complete(step: &mut StepGraph<'_>, strategy: &mut dyn UpdateStrategy) -> Result<()> {
    for (name, pass) in PASSES {
        let (ops, context) = (step.graph.ops().len(), || format!("in the {name} pass"));
        pass(step, strategy).with_context(context)?;
        if cfg!(debug_assertions) && step.graph.ops().len() != ops {
            step.graph.verify(step.target.schemas).with_context(context)?;
        }
    }
    Ok(())
}

/// The gate is shown each gradient before the strategy may mix it with those of other places.
fn exchange(step: &mut StepGraph<'_>, strategy: &mut dyn UpdateStrategy) -> Result<()> {
    for bucket in step.buckets.clone() {
        gate::inspect(step, bucket.members.iter().map(|&member| step.gradients[member].clone()).collect())?;
        strategy.exchange(step, &bucket)?;
    }
    for index in 0..step.tables.len() {
        let gradient = step.tables[index].gradient.clone();
        let name = [gradient.name.clone()];
        gate::inspect(step, vec![gradient])?;
        strategy.exchange_table(step, &name)?;
    }
    Ok(())
}
