//! Inserts one optimizer op for each bucket, and the broadcast of what an owner has updated.

use anyhow::Result;
use oarlock_ir::OpHandle;
use oarlock_ops::{BroadcastOpHandle, FusedBroadcastOpHandle};

use super::step::{Kept, StepGraph, on};

pub(super) fn insert_optimizers(step: &mut StepGraph<'_>) -> Result<()> {
    let (training, everywhere) = (step.training, step.everywhere());
    let optimizer = training.optimizer.to_op()?;
    for index in 0..step.buckets.len() {
        let owner = step.buckets[index].owner;
        let (mut inputs, mut outputs, mut parameters, mut variables) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for gradient in step.buckets[index].members.iter().map(|&member| &step.gradients[member]) {
            let parameter = &gradient.parameter;
            let states =
                training.optimizer.state_names().iter().map(|state| training.state_of(parameter, state));
            inputs.extend([parameter.clone(), gradient.name.clone()].into_iter().chain(states.clone()));
            outputs.extend([parameter.clone()].into_iter().chain(states.clone()));
            variables.extend(states.map(|state| (state, gradient.parameter_type.clone())));
            parameters.push(parameter.clone());
        }
        inputs.extend([training.verdict(), training.rate()]);
        step.keep(variables, owner, Kept::Alike);
        step.add_each(&optimizer, &step.holders(owner), &inputs, &outputs)?;

        if let Some(owner) = owner {
            let broadcast: OpHandle = if training.fuse {
                FusedBroadcastOpHandle::new().into()
            } else {
                BroadcastOpHandle::new().into()
            };
            step.add(step.within_rank(broadcast), on(&parameters, &[owner]), on(&parameters, &everywhere))?;
        }
    }
    Ok(())
}
