//! Gradient merge: every step adds its gradients to totals, and only a step whose condition is true
//! exchanges and applies them. The totals are sums over rows, so short steps weigh what they should.

use anyhow::Result;
use oarlock_ir::Op;
use oarlock_ops::gate::report_type;

use super::{Kept, State, StepGraph};

/// Adds the totals, and puts the condition on every op that later passes add.
pub(super) fn accumulate(step: &mut StepGraph<'_>) -> Result<()> {
    let training = step.training;
    if training.merge_steps == 1 {
        return Ok(());
    }
    let mut pairs = Vec::new();
    let mut redirect = |name: &mut String, total: String| {
        pairs.extend([total.clone(), std::mem::replace(name, total.clone())]);
        total
    };
    let report = (redirect(&mut step.report, training.variable("MERGED_REPORT")), report_type());
    step.state.push(State { variables: vec![report], owner: None, kept: Kept::WithinGroup });
    for bucket in &step.buckets {
        let mut variables = Vec::new();
        for &member in &bucket.members {
            let gradient = &mut step.gradients[member];
            let total = training.state_of(&gradient.parameter, "merged");
            variables.push((redirect(&mut gradient.name, total), gradient.ty.clone()));
        }
        step.state.push(State { variables, owner: None, kept: Kept::WithinGroup });
    }
    for gradient in step.tables.iter_mut().map(|table| &mut table.gradient) {
        let total = training.state_of(&gradient.parameter, "merged");
        let variables = vec![(redirect(&mut gradient.name, total), gradient.ty.clone())];
        step.state.push(State { variables, owner: None, kept: Kept::WithinGroup });
    }
    step.add_each(&Op::new("grad_merge_accumulate"), &step.holders(None), &pairs, &totals(step))?;
    step.condition = Some(training.condition());
    Ok(())
}

/// Empties the totals after the update, whether or not the gate allowed it.
pub(super) fn clear(step: &mut StepGraph<'_>) -> Result<()> {
    if step.condition.is_none() {
        return Ok(());
    }
    let totals = totals(step);
    step.add_each(&Op::new("clear"), &step.holders(None), &totals, &totals)
}

fn totals(step: &StepGraph<'_>) -> Vec<String> {
    let states = step.state.iter().filter(|state| state.kept == Kept::WithinGroup);
    states.flat_map(|state| state.variables.iter().map(|variable| variable.0.clone())).collect()
}
