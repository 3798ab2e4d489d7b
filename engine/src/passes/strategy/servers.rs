//! Parameter servers make the update. Each bucket is reduced to the first place and sent from there.
//! After the gate the servers update, and the first place receives and broadcasts the result.

use anyhow::{Context, Result};
use oarlock_backend::{Reduction, SyncMode};
use oarlock_ir::{Attributes, Edit, Graph, Op, OpHandle, Place, Rewriter, VarId, VarType};
use oarlock_ops::{
    BroadcastOpHandle, FusedBroadcastOpHandle, RecvOpHandle, ReduceOpHandle, SendOpHandle, Split,
};

use super::stages::UpdateStrategy;
use crate::passes::step::{Bucket, Gradient, StepGraph, on};
use crate::passes::{exchange, tables};

/// The place that talks to the servers.
const SENDER: Place = Place(0);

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

/// The parameter servers of a step.
pub(crate) struct Servers {
    pub mode: SyncMode,
    /// For each of the step's gradients.
    splits: Vec<Split>,
    /// The program's sparse tables, trained or not.
    tables: Vec<String>,
    /// Written by the latest op that talks to the servers.
    last_call: Option<VarId>,
}

impl Servers {
    pub fn new(mode: SyncMode, splits: Vec<Split>, tables: Vec<String>) -> Self {
        Self { mode, splits, tables, last_call: None }
    }

    /// Adds an op that talks to the servers, after the one before it.
    fn call(
        &mut self,
        step: &mut StepGraph<'_>,
        op: impl Into<OpHandle>,
        inputs: &[String],
        outputs: &[String],
    ) -> Result<()> {
        let done = step.graph.add_dummy();
        let (mut inputs, mut outputs) =
            (step.read(on(inputs, &[SENDER])), step.write(on(outputs, &[SENDER])));
        inputs.extend(self.last_call.replace(done));
        outputs.push(done);
        step.graph.add_op(step.conditional(op.into()).on(SENDER), &inputs, &outputs).map(drop)
    }

    /// Whether an op reads a table's rows. Its gradient takes the table too, but for its size alone.
    fn is_pull(&self, graph: &Graph, handle: &OpHandle) -> bool {
        let ([table, _, ..], [output, ..]) = (handle.inputs(), handle.outputs()) else { return false };
        graph.var(*table).is_some_and(|var| self.tables.iter().any(|name| name == var.name()))
            && graph.type_of(*output).is_some_and(|ty| !ty.is_sparse())
    }
}

impl UpdateStrategy for Servers {
    /// Gives each pull, in place of its table and its positions, the servers' current rows for its
    /// batch and the positions among those.
    fn prepare(&mut self, step: &mut StepGraph<'_>) -> Result<()> {
        if self.tables.is_empty() {
            return Ok(());
        }
        let old = &step.graph;
        step.graph = Rewriter::new(old)?.run(|rewriter, handle| {
            if !self.is_pull(old, handle) {
                return Ok(Edit::Keep);
            }
            let pulled = old.var(handle.outputs()[0]).context("a pull has an output")?;
            let (mut inputs, graph) = (rewriter.translate(handle.inputs())?, rewriter.graph());
            let fetched = ["ROWS", "POSITIONS"].map(|role| {
                let name = format!("{}@{role}", pulled.name());
                graph.declare_temporary(&name);
                graph.next_version(&name, pulled.place())
            });
            graph.add_op(Op::new("prefetch_sparse"), &inputs[..2], &fetched)?;
            inputs[..2].copy_from_slice(&fetched);
            Ok(Edit::Replace { op: handle.op().clone(), inputs })
        })?;
        Ok(())
    }

    fn owners(&self, step: &StepGraph<'_>) -> Option<Vec<Place>> {
        Some(vec![SENDER; step.gradients.len()])
    }

    /// Sends a bucket while the backward pass goes on. The servers apply nothing before the verdict.
    fn exchange(&mut self, step: &mut StepGraph<'_>, bucket: &Bucket) -> Result<()> {
        exchange::combine(step, bucket, step.within_rank(exchange::collective(step, bucket)))?;
        let mut splits = bucket.members.iter().map(|&member| &self.splits[member]);
        let first = SendOpHandle::new(splits.next().context("a bucket has a member")?);
        let (send, names) = (splits.fold(first, SendOpHandle::and), step.gradient_names(&bucket.members));
        self.call(step, send.asynchronous(), &names, &[])
    }

    fn exchange_table(&mut self, step: &mut StepGraph<'_>, gradient: &[String]) -> Result<()> {
        if step.graph.places() > 1 {
            let reduce = step.within_rank(ReduceOpHandle::new(Reduction::Sum));
            step.add(reduce, on(gradient, &step.everywhere()), on(gradient, &[SENDER]))?;
        }
        self.call(step, Op::new("send_sparse"), gradient, &[])
    }

    /// In sync mode only the servers see the gradients' sum, so they give its norm.
    fn squared_norm(&mut self, step: &mut StepGraph<'_>, norm: &[String]) -> Result<()> {
        if self.mode != SyncMode::Sync {
            return exchange::squares_of_owners(step, norm);
        }
        self.call(step, Op::new("server_norm"), &[], norm)?;
        step.add(
            step.within_rank(BroadcastOpHandle::new()),
            on(norm, &[SENDER]),
            on(norm, &step.everywhere()),
        )
    }

    fn update(&mut self, step: &mut StepGraph<'_>) -> Result<()> {
        let mut update = Op::new("server_update");
        if !step.tables.is_empty() {
            update = tables::scaling(step).write(update);
        }
        let controls = [step.training.verdict(), step.training.rate()];
        self.call(step, update, &controls, &[])?;

        let mut parts = self.splits.iter().zip(step.gradients.iter().map(|it| it.parameter_type.clone()));
        let Some((split, ty)) = parts.next() else { return Ok(()) };
        let receive = parts.fold(RecvOpHandle::new(split, ty), |receive, (split, ty)| receive.and(split, ty));
        let names: Vec<String> = step.gradients.iter().map(|gradient| gradient.parameter.clone()).collect();
        self.call(step, receive, &[], &names)?;
        let broadcast = step.within_rank(FusedBroadcastOpHandle::new());
        step.add(broadcast, on(&names, &[SENDER]), on(&names, &step.everywhere()))
    }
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
