//! Proves that a training step writes nothing persistent before its gate.
//!
//! That is what lets a step that fails early be retried. The proof has three parts:
//!
//! - the gate waits for every call that the plan has before it, so all of them have succeeded;
//! - a call that writes a scope variable waits for the gate's verdict;
//! - the exception is a fence's own variables, such as the totals of merged steps. The fence guards those
//!   as the gate guards the rest, and no other call may write them before it.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{Graph, OpId, OpSchema, VarHandle};
use rustc_hash::FxHashSet;

use crate::plan::call::Call;
use crate::plan::tasks::Tasks;

/// A graph without a gate passes. The tasks are known to be numbered in an order that their edges keep.
pub(super) fn check(graph: &Graph, schemas: &[&OpSchema], calls: &[Call], tasks: &Tasks) -> Result<()> {
    let Some(gate) = calls.iter().position(|call| call.is_gate) else { return Ok(()) };
    let name = |call: usize| graph.describe_op(calls[call].op);
    if let Some(call) = leading_to(gate, tasks)[..gate].iter().position(|leads| !leads) {
        bail!("the gate, {}, does not wait for {}", name(gate), name(call));
    }

    let written = |op: OpId| {
        let kept = graph.op(op).outputs().iter().filter_map(|&var| graph.var(var));
        kept.map(VarHandle::name).filter(|name| !graph.is_temporary(name))
    };
    let fences = graph.ops().filter(|op| schemas[op.index()].is_fence());
    let of_fences: FxHashSet<&str> = fences.flat_map(written).collect();
    let after_fence = following(|call| calls[call].is_fence, tasks);
    let after_verdict = following(|call| calls[call].is_gate && calls[call].output_count > 0, tasks);
    for (index, call) in
        calls.iter().enumerate().filter(|&(index, call)| call.writes_scope && !after_verdict[index])
    {
        let unguarded = written(call.op).find(|name| !(after_fence[index] && of_fences.contains(name)));
        ensure!(
            unguarded.is_none(),
            "{} may write `{}` before the gate",
            name(index),
            unguarded.unwrap_or_default()
        );
    }
    Ok(())
}

/// For each call, whether it is a start or waits for one.
fn following(is_start: impl Fn(usize) -> bool, tasks: &Tasks) -> Vec<bool> {
    let (mut follows, mut task_follows) = (vec![false; tasks.call_count()], vec![false; tasks.len()]);
    for task in tasks.ids() {
        let mut is_reached = task_follows[task as usize];
        for &call in tasks.calls(task) {
            is_reached |= is_start(call as usize);
            follows[call as usize] = is_reached;
        }
        tasks.successors.get(task).iter().for_each(|&next| task_follows[next as usize] |= is_reached);
    }
    follows
}

/// For each call, whether it is `end` or `end` waits for it.
fn leading_to(end: usize, tasks: &Tasks) -> Vec<bool> {
    let (mut leads, mut task_leads) = (vec![false; tasks.call_count()], vec![false; tasks.len()]);
    for task in tasks.ids().rev() {
        let mut is_reached = tasks.successors.get(task).iter().any(|&next| task_leads[next as usize]);
        for &call in tasks.calls(task).iter().rev() {
            is_reached |= call as usize == end;
            leads[call as usize] = is_reached;
        }
        task_leads[task as usize] = is_reached;
    }
    leads
}

#[cfg(test)]
mod tests {
    use oarlock_backend::Stream;
    use oarlock_ir::{Op, Place};

    use super::*;
    use crate::plan::lists::Lists;

    /// Each op is its kind, the scope variable that it writes if any, and the ops that it waits for.
    fn fault(ops: &[(&str, &str, &[u32])]) -> Option<String> {
        let (mut graph, mut calls, mut schemas) = (Graph::new(1), Vec::new(), Vec::new());
        let mut predecessors = Lists::default();
        for &(kind, output, waits) in ops {
            let outputs = Vec::from_iter((!output.is_empty()).then(|| graph.next_version(output, Place(0))));
            let schema = OpSchema::new(kind, |_| Ok(Vec::new()));
            let schema = match kind {
                "gate" => schema.fence().gate(),
                "fence" => schema.fence(),
                _ => schema,
            };
            calls.push(Call {
                op: graph.add_op(Op::new(kind), &[], &outputs).unwrap(),
                places: [0][..].into(),
                stream: Stream::Compute,
                first_access: 0,
                input_count: 0,
                output_count: outputs.len() as u32,
                has_condition: false,
                writes_scope: !outputs.is_empty(),
                is_fence: schema.is_fence(),
                is_gate: schema.is_gate(),
                is_remote: false,
            });
            schemas.push(schema);
            predecessors.push(waits.iter().copied());
        }
        let tasks = Tasks::group(&calls, &predecessors, 1);
        check(&graph, &Vec::from_iter(&schemas), &calls, &tasks).err().map(|error| error.to_string())
    }

    #[test]
    fn a_write_must_wait_for_the_verdict() {
        let with_update_after =
            |waits| fault(&[("loss", "", &[]), ("gate", "verdict", &[0]), ("sgd", "w", waits)]);
        assert_eq!(with_update_after(&[1]), None);
        assert_eq!(with_update_after(&[0]).unwrap(), "op2 (sgd) may write `w` before the gate");
        let early = fault(&[("blend", "mean", &[]), ("gate", "verdict", &[0])]);
        assert_eq!(early.unwrap(), "op0 (blend) may write `mean` before the gate");
        assert_eq!(fault(&[("blend", "mean", &[])]), None);
    }

    #[test]
    fn the_gate_must_wait_for_all_before_it() {
        let skipped = fault(&[("loss", "", &[]), ("inspect", "", &[]), ("gate", "verdict", &[0])]);
        assert_eq!(skipped.unwrap(), "the gate, op2 (gate), does not wait for op1 (inspect)");
    }

    #[test]
    fn a_fence_guards_only_its_own_variables() {
        let with_sum_of =
            |name| fault(&[("fence", "total", &[]), ("sum", name, &[0]), ("gate", "verdict", &[1])]);
        assert_eq!(with_sum_of("total"), None);
        assert_eq!(with_sum_of("w").unwrap(), "op1 (sum) may write `w` before the gate");
    }
}
