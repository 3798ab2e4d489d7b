//! What an accelerator must know of a plan's calls before it runs them.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use oarlock_backend::internal::RawOperand;
use oarlock_backend::{DeviceContext, Growable};

use crate::plan::{Action, Call, Plan};

/// A plan with more conditions than this has too many combinations to remember.
const MAX_CONDITIONS: usize = 4;

#[derive(Default)]
pub(super) struct Survey {
    /// Whether the calls may be made with their work withheld, and the host can leave faults to the device.
    pub can_rehearse: bool,
    pub can_record: bool,
    /// The calls whose work may differ between runs: those on growable values, and those across ranks.
    pub varying: Vec<usize>,
    /// The kernels among the others.
    pub constant: Vec<usize>,
    pub remote: Vec<usize>,
    /// The calls that the host carries out, on copies of their operands.
    pub on_host: Vec<usize>,
    /// A call under each distinct condition.
    pub conditional: Vec<usize>,
    /// The first call that writes a scope's value.
    pub first_write: Option<usize>,
    /// From this call on, a fault leaves the scopes changed.
    pub no_return: usize,
}

impl Survey {
    pub fn of(plan: &Plan, operands: &[RawOperand], contexts: &[Arc<dyn DeviceContext>]) -> Result<Self> {
        let (mut survey, sites) = (Self::default(), &plan.calls);
        let (mut needs_host, mut has_growables, mut fetches_growables) = (false, false, false);
        for (call, (site, action)) in sites.iter().zip(&plan.actions).enumerate() {
            let own = &operands[site.inputs().start..site.outputs().end];
            // SAFETY: the operands are live, and no run is making calls.
            let uses_host = own.iter().any(|operand| unsafe { operand.is_in_host_memory() });
            let is_growable = own.iter().any(|operand| matches!(operand, RawOperand::Growable(_)));
            (needs_host, has_growables) = (needs_host || uses_host, has_growables || is_growable);
            survey.remote.extend(site.is_remote.then_some(call));
            match action {
                Action::Kernel(_) | Action::RowWiseKernel(..) if uses_host => {
                    let error = anyhow!(
                        "{} cannot reach an operand in host memory, where the global scope and single booleans are",
                        contexts[site.place().0].device()
                    );
                    return Err(site.blame(&plan.graph, error));
                }
                Action::Kernel(kernel) | Action::RowWiseKernel(kernel, _) => {
                    // A rehearsal would repeat an embedder's own code, and a replay would skip it.
                    needs_host |= !kernel.is_device_code();
                    let varies = is_growable || site.is_remote;
                    if varies { &mut survey.varying } else { &mut survey.constant }.push(call);
                }
                Action::HostKernel(_) => {
                    needs_host = true;
                    survey.on_host.push(call);
                }
                Action::Fetch { .. } => fetches_growables |= is_growable,
                _ => survey.varying.extend(is_growable.then_some(call)),
            }
        }

        // Fences and what follows the gate change nothing after a fault. A training step has no other writes.
        let first = |is_it: fn(&Call) -> bool| sites.iter().position(is_it).unwrap_or(sites.len());
        let (fence, gate) = (first(|site| site.is_fence), first(|site| site.is_gate));
        let last_unguarded = sites[..gate].iter().rposition(|site| site.writes_scope && !site.is_fence);
        let needs_checkpoint = last_unguarded.is_some_and(|call| has_growables || call > fence);
        survey.no_return = if last_unguarded.is_some() { 0 } else { fence };
        survey.first_write = sites.iter().position(|site| site.writes_scope);
        survey.conditional = one_for_each_condition(sites, operands);
        survey.can_rehearse = !needs_host && !needs_checkpoint && survey.conditional.len() <= MAX_CONDITIONS;
        survey.can_record = survey.can_rehearse && !fetches_growables;
        Ok(survey)
    }
}

/// The growable outputs of the calls that write a scope's values.
pub(super) fn written_growables(sites: &[Call], operands: &[RawOperand]) -> Vec<*mut Growable> {
    let outputs = sites.iter().filter(|site| site.writes_scope).flat_map(|site| &operands[site.outputs()]);
    let growable =
        |operand: &RawOperand| if let RawOperand::Growable(value) = *operand { Some(value) } else { None };
    outputs.filter_map(growable).collect()
}

fn one_for_each_condition(sites: &[Call], operands: &[RawOperand]) -> Vec<usize> {
    let mut seen = Vec::new();
    let is_first = |call: &usize| match sites[*call].condition().map(|operand| operands[operand]) {
        Some(RawOperand::Fixed { address, .. }) if !seen.contains(&address) => {
            seen.push(address);
            true
        }
        _ => false,
    };
    (0..sites.len()).filter(is_first).collect()
}
