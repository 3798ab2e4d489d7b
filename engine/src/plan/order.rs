//! Which ops run, and one order in which they could.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Result, bail};
use oarlock_ir::{Graph, OpId, OpSchema, Role, VarId};

use super::lists::Lists;

/// `before` must finish before `after` overwrites the storage of `var`.
pub(super) struct StorageEdge {
    pub before: OpId,
    pub after: OpId,
    pub var: VarId,
}

/// An op is dead if all that it writes are temporaries which no live op reads.
pub(crate) fn live_ops(graph: &Graph, temporary: &[bool]) -> Vec<bool> {
    let has_effect = |&op: &OpId| {
        let outputs = graph.op(op).outputs();
        outputs.is_empty() || outputs.iter().any(|var| !temporary[var.index()])
    };
    let mut pending: Vec<OpId> = graph.ops().filter(has_effect).collect();
    let mut live = vec![false; graph.ops().len()];
    pending.iter().for_each(|op| live[op.index()] = true);
    while let Some(op) = pending.pop() {
        for writer in graph.reads(op).filter_map(|var| graph.writer(var)) {
            if !std::mem::replace(&mut live[writer.index()], true) {
                pending.push(writer);
            }
        }
    }
    live
}

/// The live ops in the order of their adding, as far as the edges allow. A fetch comes as early as
/// it can, so that it does not keep its input from being overwritten.
pub(super) fn sort(
    graph: &Graph,
    schemas: &[&OpSchema],
    live: &[bool],
    extra: &[StorageEdge],
) -> Result<Vec<OpId>> {
    let ops: Vec<OpId> = graph.ops().collect();
    let live_ops = || ops.iter().copied().filter(|op| live[op.index()]);
    let data_edges =
        live_ops().flat_map(|op| graph.reads(op).filter_map(move |var| Some((graph.writer(var)?, op))));
    let edges: Vec<(u32, u32)> = data_edges
        .chain(extra.iter().map(|edge| (edge.before, edge.after)))
        .map(|(before, after)| (before.index() as u32, after.index() as u32))
        .collect();
    let successors = Lists::from_pairs(ops.len(), edges.iter().copied());
    let mut waiting_for = vec![0u32; ops.len()];
    edges.iter().for_each(|&(_, after)| waiting_for[after as usize] += 1);

    let rank = |op: OpId| Reverse((schemas[op.index()].role() != Role::Fetch, op));
    let mut ready: BinaryHeap<_> = live_ops().filter(|op| waiting_for[op.index()] == 0).map(rank).collect();
    let mut order = Vec::with_capacity(ops.len());
    while let Some(Reverse((_, op))) = ready.pop() {
        order.push(op);
        for &successor in successors.get(op.index() as u32) {
            waiting_for[successor as usize] -= 1;
            if waiting_for[successor as usize] == 0 {
                ready.push(rank(ops[successor as usize]));
            }
        }
    }
    // The graph itself has no cycle, so one of the extra edges closes any that is left.
    if let Some(edge) = extra.iter().find(|edge| waiting_for[edge.before.index()] > 0) {
        bail!(
            "{} uses {}, but cannot run before {} overwrites that storage; declare the variable temporary, or copy it",
            graph.describe_op(edge.before),
            graph.describe_var(edge.var),
            graph.describe_op(edge.after)
        );
    }
    Ok(order)
}
