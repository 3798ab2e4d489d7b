//! Gradient merge: every step adds its gradients to totals, and only a step whose condition is true
//! exchanges and applies them. The totals are sums over rows, so short steps weigh what they should.

use anyhow::Result;
use oarlock_ir::{DType, Op, VarType};
use oarlock_ops::step::{COPY_TOTALS, report_type};

use super::step::{Gradient, Kept, StepGraph};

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
    let mut groups =
        vec![vec![(redirect(&mut step.report, training.variable("MERGED_REPORT")), report_type())]];
    let mut total_of = |gradient: &mut Gradient| {
        (redirect(&mut gradient.name, training.state_of(&gradient.parameter, "merged")), gradient.ty.clone())
    };
    for bucket in &step.buckets {
        groups.push(bucket.members.iter().map(|&member| total_of(&mut step.gradients[member])).collect());
    }
    groups.extend(step.tables.iter_mut().map(|table| vec![total_of(&mut table.gradient)]));
    groups.into_iter().for_each(|variables| step.keep(variables, None, Kept::WithinGroup));
    step.add_each(&Op::new("grad_merge_accumulate"), &step.everywhere(), &pairs, &totals(step))?;
    step.graph.declare_type(&training.condition(), &VarType::fixed(DType::Bool, []));
    step.condition = Some(training.condition());
    if step.target.runs_past_faults { go_on_with_copies(step) } else { Ok(()) }
}

/// A collective cannot be called off from the device. So that a step with bad data leaves the totals as
/// they were, the exchange works on copies of them.
fn go_on_with_copies(step: &mut StepGraph<'_>) -> Result<()> {
    let (totals, copy_of) = (totals(step), |total: &String| format!("{total}.copy"));
    let copies: Vec<String> = totals.iter().map(copy_of).collect();
    copies.iter().for_each(|copy| step.graph.declare_temporary(copy));
    let gradients = step.gradients.iter_mut().chain(step.tables.iter_mut().map(|table| &mut table.gradient));
    for name in gradients.map(|gradient| &mut gradient.name).chain([&mut step.report]) {
        *name = copy_of(name);
    }
    step.add_each(&Op::new(COPY_TOTALS), &step.everywhere(), &totals, &copies)
}

/// Empties the totals after the update, whether or not the gate allowed it.
pub(super) fn clear(step: &mut StepGraph<'_>) -> Result<()> {
    if step.condition.is_none() {
        return Ok(());
    }
    let totals = totals(step);
    step.add_each(&Op::new("clear"), &step.everywhere(), &totals, &totals)
}

fn totals(step: &StepGraph<'_>) -> Vec<String> {
    let states = step.state.iter().filter(|state| state.kept == Kept::WithinGroup);
    states.flat_map(|state| state.variables.iter().map(|variable| variable.0.clone())).collect()
}
