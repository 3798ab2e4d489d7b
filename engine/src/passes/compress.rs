//! Compressed gradients, which have no bucket. Choosing what to send changes a place's state, so it
//! comes after the gate, and so does their exchange.

use anyhow::Result;
use oarlock_backend::Reduction;
use oarlock_ir::Op;
use oarlock_ops::AllReduceOpHandle;

use super::{Kept, State, StepGraph};

/// Moves the gradients that qualify out of the other passes' way, and shows them to the gate.
pub(super) fn set_aside(step: &mut StepGraph<'_>) -> Result<()> {
    let training = step.training;
    step.compressed = step.gradients.extract_if(.., |gradient| training.compresses(&gradient.ty)).collect();
    if step.compressed.is_empty() {
        return Ok(());
    }
    let numbers: Vec<i64> = step.compressed.iter().map(|gradient| gradient.number as i64).collect();
    let report = [step.report.clone()];
    let names = step.compressed.iter().map(|gradient| gradient.name.clone());
    let inputs: Vec<String> = report.iter().cloned().chain(names).collect();
    step.add_each(&Op::new("inspect").with("variables", numbers), &step.holders(None), &inputs, &report)
}

pub(super) fn exchange_and_update(step: &mut StepGraph<'_>) -> Result<()> {
    let (training, everywhere) = (step.training, step.holders(None));
    let Some(compression) = training.compression else { return Ok(()) };
    let (sgd, places) = (training.optimizer.to_op()?, everywhere.len() * step.world.size());
    for gradient in std::mem::take(&mut step.compressed) {
        let parameter = gradient.parameter;
        let [velocity, unsent, sent, received] =
            ["local_velocity", "unsent", "sent", "received"].map(|role| training.state_of(&parameter, role));
        let variables = [&velocity, &unsent].map(|name| (name.clone(), gradient.ty.clone())).to_vec();
        step.state.push(State { variables, owner: None, kept: Kept::PerPlace });
        step.graph.declare_temporary(&sent);
        step.graph.declare_temporary(&received);

        let select = compression.select_op(&sgd, gradient.ty.width(), places)?;
        let inputs = [velocity.clone(), unsent.clone(), gradient.name, parameter.clone(), training.verdict()];
        step.add_each(&select, &everywhere, &inputs, &[velocity, unsent, sent.clone()])?;
        let all = [received.clone()];
        step.add(AllReduceOpHandle::new(Reduction::Sum), (&[sent], &everywhere), (&all, &everywhere))?;
        step.add_each(&Op::new("merge_rows"), &everywhere, &all, &all)?;
        let inputs = [parameter.clone(), received, training.rate()];
        step.add_each(&Op::new("dgc_apply"), &everywhere, &inputs, &[parameter])?;
    }
    Ok(())
}
