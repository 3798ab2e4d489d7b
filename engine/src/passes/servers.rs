//! Moves the update to parameter servers. Each bucket is reduced to the first place and sent from
//! there. After the gate the servers update, and the first place receives and broadcasts the result.

use anyhow::{Context, Result};
use oarlock_backend::{Reduction, SyncMode};
use oarlock_ir::{Graph, Op, OpHandle, Place, VarId, VarType};
use oarlock_ops::{
    BroadcastOpHandle, FusedBroadcastOpHandle, RecvOpHandle, ReduceOpHandle, SendOpHandle, Split,
};

use super::{Gradient, StepGraph};

/// The place that talks to the servers.
pub(super) const SENDER: Place = Place(0);

/// How each gradient's parameter is sliced. The blocks go to the servers in turn.
pub(crate) fn slice_parameters(gradients: &[Gradient], servers: usize, min_elements: usize) -> Vec<Split> {
    let mut turns = (0..servers).cycle();
    let split = |gradient: &Gradient| {
        let sections = sections(&gradient.parameter_type, servers, min_elements);
        let endpoints: Vec<usize> = turns.by_ref().take(sections.len()).collect();
        Split::by_sections(&gradient.parameter, &sections, &endpoints)
    };
    gradients.iter().map(split).collect()
}

/// The heights of at most `servers` blocks, each but the last of `min_elements` or more.
fn sections(ty: &VarType, servers: usize, min_elements: usize) -> Vec<usize> {
    let (elements, height) = (ty.width(), ty.dims().first().copied().unwrap_or(1));
    if elements == 0 {
        return vec![height];
    }
    let count = (elements / min_elements).clamp(1, servers);
    let rows = elements.div_ceil(count).div_ceil(elements / height);
    (0..height).step_by(rows).map(|start| rows.min(height - start)).collect()
}

/// The servers of a step whose update they make.
pub(crate) struct Servers {
    mode: SyncMode,
    /// For each of the step's gradients.
    splits: Vec<Split>,
    update: Op,
    /// Written by the latest op that talks to them.
    last_call: Option<VarId>,
}

impl Servers {
    pub fn new(mode: SyncMode, splits: Vec<Split>) -> Self {
        Self { mode, splits, update: Op::new("server_update"), last_call: None }
    }

    /// Has the servers scale the sparse table's gradient as this push op would.
    pub(super) fn update_table_like(&mut self, push: &Op) -> Result<()> {
        self.update =
            self.update.clone().with("scale", push.float("scale")?).with("by_rows", push.flag("by_rows")?);
        Ok(())
    }
}

/// Adds an op that talks to the servers, after the one before it.
fn call(
    step: &mut StepGraph<'_>,
    op: impl Into<OpHandle>,
    inputs: &[String],
    outputs: &[String],
) -> Result<()> {
    let graph = &mut step.graph;
    let done = graph.add_dummy();
    let earlier = step.servers.as_mut().and_then(|servers| servers.last_call.replace(done));
    let inputs: Vec<VarId> = inputs.iter().map(|name| graph.latest(name, SENDER)).chain(earlier).collect();
    let outputs: Vec<VarId> =
        outputs.iter().map(|name| graph.next_version(name, SENDER)).chain([done]).collect();
    let handle = step.condition.iter().fold(op.into(), |handle, condition| handle.when(condition));
    graph.add_op(handle.on(SENDER), &inputs, &outputs).map(drop)
}

/// Sends a bucket while the backward pass goes on. The servers apply nothing before the verdict.
pub(super) fn send(step: &mut StepGraph<'_>, bucket: usize) -> Result<()> {
    let Some(Servers { splits, .. }) = &step.servers else { return Ok(()) };
    let members = &step.buckets[bucket].members;
    let mut splits = members.iter().map(|&member| &splits[member]);
    let Some(first) = splits.next() else { return Ok(()) };
    let (send, names) =
        (splits.fold(SendOpHandle::new(first), SendOpHandle::and), step.gradient_names(members));
    call(step, send.asynchronous(), &names, &[])
}

/// Gives a pull, in place of its table and its positions, the servers' current rows for its batch and
/// the positions among those.
pub(super) fn prefetch(graph: &mut Graph, inputs: &mut [VarId], pulled: VarId) -> Result<()> {
    let pulled = graph.var(pulled).context("a pull has an output")?.clone();
    let outputs = ["ROWS", "POSITIONS"].map(|role| {
        let name = format!("{}@{role}", pulled.name());
        graph.declare_temporary(&name);
        graph.next_version(&name, pulled.place())
    });
    graph.add_op(Op::new("prefetch_sparse"), &inputs[..2], &outputs)?;
    inputs[..2].copy_from_slice(&outputs);
    Ok(())
}

pub(super) fn send_sparse(step: &mut StepGraph<'_>, gradient: &[String]) -> Result<()> {
    if step.graph.places() > 1 {
        let reduce = step.within_rank(ReduceOpHandle::new(Reduction::Sum));
        step.add(reduce, (gradient, &step.holders(None)), (gradient, &[SENDER]))?;
    }
    call(step, Op::new("send_sparse"), gradient, &[])
}

/// In sync mode only the servers see the gradients' sum, so they give its norm. Says whether they do.
pub(super) fn squared_norm(step: &mut StepGraph<'_>, norm: &[String]) -> Result<bool> {
    if step.servers.as_ref().is_none_or(|servers| servers.mode != SyncMode::Sync) {
        return Ok(false);
    }
    call(step, Op::new("server_norm"), &[], norm)?;
    step.add(step.within_rank(BroadcastOpHandle::new()), (norm, &[SENDER]), (norm, &step.holders(None)))?;
    Ok(true)
}

pub(super) fn update_and_receive(step: &mut StepGraph<'_>) -> Result<()> {
    let Some(Servers { splits, update, .. }) = &step.servers else { return Ok(()) };
    let receive =
        step.gradients.iter().zip(splits).fold(None, |receive: Option<RecvOpHandle>, (gradient, split)| {
            let ty = gradient.parameter_type.clone();
            Some(match receive {
                Some(receive) => receive.and(split, ty),
                None => RecvOpHandle::new(split, ty),
            })
        });
    let controls = [step.training.verdict(), step.training.rate()];
    call(step, update.clone(), &controls, &[])?;
    let Some(receive) = receive else { return Ok(()) };
    let names: Vec<String> = step.gradients.iter().map(|gradient| gradient.parameter.clone()).collect();
    call(step, receive, &[], &names)?;
    step.add(
        step.within_rank(FusedBroadcastOpHandle::new()),
        (&names, &[SENDER]),
        (&names, &step.holders(None)),
    )
}

#[cfg(test)]
mod tests {
    use oarlock_ir::DType;

    use super::*;

    fn block_sizes(dims: &[usize], min_elements: usize) -> Vec<usize> {
        let row: usize = dims.iter().skip(1).product();
        sections(&VarType::fixed(DType::F32, dims), 10, min_elements).iter().map(|rows| rows * row).collect()
    }

    #[test]
    fn parameters_are_sliced_into_whole_rows_for_ten_servers() {
        assert_eq!(block_sizes(&[28, 784], 8192), [10976; 2]);
        assert_eq!(block_sizes(&[8, 1020], 8192), [8160]);
        assert_eq!(block_sizes(&[6, 33, 33, 33], 8192), [35937; 6]);
        assert_eq!(block_sizes(&[28, 784], 1024), [&[2352; 9][..], &[784]].concat());
        assert_eq!(block_sizes(&[800, 10], 1024), [&[1150; 6][..], &[1100]].concat());
        assert_eq!([block_sizes(&[], 1), block_sizes(&[0, 3], 1), block_sizes(&[3, 0], 1)], [[1], [0], [0]]);
    }
}
