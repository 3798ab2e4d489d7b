//! Large gradients are compressed, and the others are all-reduced. Choosing what to send changes a
//! place's state, so it comes after the gate, and so does the exchange of what was chosen.

use anyhow::Result;
use oarlock_backend::Reduction;
use oarlock_ir::{Op, VarType};
use oarlock_ops::AllReduceOpHandle;
use oarlock_ops::step::Sgd;

use super::local::AllReduce;
use super::stages::UpdateStrategy;
use crate::passes::compression::Compression;
use crate::passes::gate;
use crate::passes::step::{Gradient, Kept, StepGraph, on};

pub(super) struct Compressed {
    pub compression: Compression,
    pub sgd: Sgd,
    /// Those that were taken out of the step, and so have no bucket.
    pub gradients: Vec<Gradient>,
}

impl UpdateStrategy for Compressed {
    fn sums(&self, gradient: &VarType) -> bool {
        !self.compression.applies_to(gradient)
    }

    fn prepare(&mut self, step: &mut StepGraph<'_>) -> Result<()> {
        self.gradients =
            step.gradients.extract_if(.., |gradient| self.compression.applies_to(&gradient.ty)).collect();
        if self.gradients.is_empty() { Ok(()) } else { gate::inspect(step, self.gradients.clone()) }
    }

    fn update(&mut self, step: &mut StepGraph<'_>) -> Result<()> {
        AllReduce.update(step)?;
        let (training, everywhere) = (step.training, step.everywhere());
        let places = everywhere.len() * step.target.world.size();
        for Gradient { parameter, name, ty, .. } in self.gradients.drain(..) {
            let [velocity, unsent, sent, received] = ["local_velocity", "unsent", "sent", "received"]
                .map(|role| training.state_of(&parameter, role));
            step.keep(
                [&velocity, &unsent].map(|name| (name.clone(), ty.clone())).to_vec(),
                None,
                Kept::PerPlace,
            );
            step.graph.declare_temporary(&sent);
            step.graph.declare_temporary(&received);

            let select = self.compression.select_op(self.sgd, ty.width(), places);
            let inputs = [velocity.clone(), unsent.clone(), name, parameter.clone(), training.verdict()];
            step.add_each(&select, &everywhere, &inputs, &[velocity, unsent, sent.clone()])?;
            let all = [received.clone()];
            step.add(
                AllReduceOpHandle::new(Reduction::Sum),
                on(&[sent], &everywhere),
                on(&all, &everywhere),
            )?;
            step.add_each(&Op::new("merge_rows"), &everywhere, &all, &all)?;
            let inputs = [parameter, received, training.rate()];
            step.add_each(&Op::new("dgc_apply"), &everywhere, &inputs, &inputs[..1])?;
        }
        Ok(())
    }
}
