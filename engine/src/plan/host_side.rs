//! Only the host can talk to parameter servers. Places on an accelerator therefore borrow the CPU's code
//! for the ops that do so, and for the collectives that the servers carry.

use std::sync::Arc;

use anyhow::{Result, bail};
use oarlock_backend::{Communicator, DeviceContext, Kernels, Stream};
use oarlock_cpu::CpuContext;
use oarlock_ir::{Device, OpHandle, Role, World};
use rustc_hash::FxHashSet;

use super::call::{Action, Call, HostKernel};
use super::cells::Step;

/// The inputs of which a kernel needs only the number of rows. A table's working set is too large to
/// copy in every step.
const SIZE_ONLY: [(&str, usize); 1] = [("prefetch_sparse", 0)];

pub(crate) struct HostSide {
    /// The places' own communicator, for the collectives that stay within the rank.
    pub(super) within_rank: Arc<dyn Communicator>,
    /// What stands for each place when the host's code is asked for.
    pub(super) contexts: Vec<Arc<dyn DeviceContext>>,
    ops: FxHashSet<String>,
}

impl HostSide {
    /// The host takes over the ops that `kernels` has for the CPU.
    pub fn new(places: usize, within_rank: Arc<dyn Communicator>, kernels: &Kernels) -> Self {
        Self {
            within_rank,
            contexts: (0..places).map(|_| Arc::new(CpuContext::default()) as _).collect(),
            ops: kernels.listed(Device::CPU).map(|(op, _)| op.to_owned()).collect(),
        }
    }

    pub(super) fn takes(&self, handle: &OpHandle, role: Role, world: World) -> Result<bool> {
        Ok(match role {
            Role::Collective(_) => world.spanned_by(handle.op())?.size() > 1,
            _ => self.ops.contains(handle.op().kind()),
        })
    }

    /// Has the calls of a step that it took work on copies of their operands.
    pub(super) fn adopt(
        &self,
        step: &Step,
        kind: &str,
        calls: &mut [Call],
        actions: &mut [Action],
    ) -> Result<()> {
        // A part may read what an earlier one wrote.
        let reads_outputs = step.inputs.contains(&None) || calls.len() > 1;
        let size_only = SIZE_ONLY.iter().find(|(op, _)| *op == kind).map(|&(_, input)| input);
        for (call, action) in calls.iter_mut().zip(actions) {
            let (code, sequences) = match std::mem::replace(action, Action::Join) {
                Action::Kernel(code) if !code.is_device_code() => (code, None),
                Action::RowWiseKernel(code, sequences) if !code.is_device_code() => (code, Some(sequences)),
                _ => bail!("only code for the host can talk to parameter servers"),
            };
            *action = Action::HostKernel(Box::new(HostKernel { code, sequences, reads_outputs, size_only }));
            // A place's memory makes its copies on that place's compute stream.
            let own = call.places[0];
            let others = (0..self.contexts.len() as u16).filter(|&place| place != own);
            (call.places, call.stream) = ([own].into_iter().chain(others).collect(), Stream::Compute);
        }
        Ok(())
    }
}
