//! Proves that a plan is safe to run, sharing no logic with the passes that made it:
//!
//! - each call is in exactly one task, and the executor's counts match the edges;
//! - tasks and calls are numbered in an order that the edges keep;
//! - no write of a call overlaps another of its operands;
//! - of two calls that touch a byte, where one writes it, the earlier is ordered before the later;
//! - nothing persistent is written before the gate, as [`gate`] explains.

mod gate;

use anyhow::{Result, bail, ensure};
use oarlock_ir::OpSchema;

use super::lists::Lists;
use super::{Access, Call, Plan, Tasks};

/// A plan that has passed the checker.
pub(crate) struct CheckedPlan(Plan);

impl CheckedPlan {
    /// `schemas` has each op's.
    pub(super) fn new(plan: Plan, schemas: &[&OpSchema]) -> Result<Self> {
        let name = |call: u32| plan.graph.describe_op(plan.calls[call as usize].op);
        match first_conflict(&plan.calls, &plan.accesses, &plan.tasks, plan.spaces.len())? {
            None => gate::check(&plan.graph, schemas, &plan.calls, &plan.tasks).map(|()| Self(plan)),
            Some((a, b)) if a == b => bail!("{} writes memory that it also uses as another operand", name(a)),
            Some((a, b)) => bail!("{} and {} use the same memory in no fixed order", name(a), name(b)),
        }
    }

    pub fn into_inner(self) -> Plan {
        self.0
    }
}

const NOBODY: u32 = u32::MAX;

/// The bytes between two neighbouring ends of accesses.
#[derive(Clone, Copy)]
struct Segment {
    writer: u32,
    /// The head of a linked list of the readers since.
    readers: u32,
}

fn first_conflict(
    calls: &[Call],
    accesses: &[Access],
    tasks: &Tasks,
    spaces: usize,
) -> Result<Option<(u32, u32)>> {
    let mut order = Order::new(tasks, calls.len())?;
    let mut cuts: Vec<Vec<usize>> = vec![Vec::new(); spaces];
    for (space, range, _) in calls.iter().flat_map(|call| call.touched(accesses)) {
        cuts[space].extend([range.start, range.end]);
    }
    for cuts in &mut cuts {
        cuts.sort_unstable();
        cuts.dedup();
    }
    let unused = Segment { writer: NOBODY, readers: NOBODY };
    let mut segments: Vec<Vec<Segment>> = cuts.iter().map(|cuts| vec![unused; cuts.len()]).collect();
    let mut reader_links: Vec<(u32, u32)> = Vec::new();
    let mut earlier = Vec::new();
    for (index, call) in (0u32..).zip(calls) {
        earlier.clear();
        for (space, range, writes) in call.touched(accesses) {
            let [first, end] =
                [range.start, range.end].map(|byte| cuts[space].partition_point(|&cut| cut < byte));
            for segment in &mut segments[space][first..end] {
                earlier.push(segment.writer);
                if !writes {
                    reader_links.push((index, segment.readers));
                    segment.readers = reader_links.len() as u32 - 1;
                    continue;
                }
                while let Some(&(reader, next)) = reader_links.get(segment.readers as usize) {
                    earlier.push(reader);
                    segment.readers = next;
                }
                segment.writer = index;
            }
        }
        earlier.retain(|&call| call != NOBODY);
        if earlier.contains(&index) {
            return Ok(Some((index, index)));
        }
        if let Some(unordered) = order.first_not_before(&mut earlier, index) {
            return Ok(Some((unordered, index)));
        }
    }
    Ok(None)
}

/// Answers whether the executor runs one call before another.
struct Order {
    task_of: Vec<u32>,
    predecessors: Lists,
    /// For each task, the last call whose search reached it.
    reached_by: Vec<u32>,
    frontier: std::collections::BinaryHeap<u32>,
}

impl Order {
    fn new(tasks: &Tasks, calls: usize) -> Result<Self> {
        let mut task_of = vec![NOBODY; calls];
        let predecessors = tasks.successors.reversed();
        for task in tasks.ids() {
            ensure!(tasks.calls(task).is_sorted_by(|a, b| a < b), "task {task} makes its calls out of order");
            tasks.calls(task).iter().for_each(|&call| task_of[call as usize] = task);
            let before = predecessors.get(task);
            ensure!(before.iter().all(|&other| other < task), "task {task} waits for a later one");
            ensure!(before.len() == tasks.predecessor_count(task) as usize, "task {task} has a wrong count");
        }
        ensure!(
            tasks.call_count() == calls && !task_of.contains(&NOBODY),
            "the tasks do not make each call once"
        );
        Ok(Self {
            task_of,
            predecessors,
            reached_by: vec![NOBODY; tasks.len()],
            frontier: Default::default(),
        })
    }

    /// Searches backwards from `call`, latest task first, and no further than it must.
    fn first_not_before(&mut self, earlier: &mut Vec<u32>, call: u32) -> Option<u32> {
        let (task_of, own) = (&self.task_of, self.task_of[call as usize]);
        let direct = self.predecessors.get(own);
        earlier.retain(|&other| {
            task_of[other as usize] != own && direct.binary_search(&task_of[other as usize]).is_err()
        });
        earlier.sort_unstable_by_key(|&other| task_of[other as usize]);
        let oldest = task_of[*earlier.first()? as usize];
        self.frontier.clear();
        self.frontier.push(own);
        for &other in earlier.iter().rev() {
            let wanted = task_of[other as usize];
            while self.reached_by[wanted as usize] != call {
                let Some(task) = self.frontier.pop().filter(|&task| task > wanted) else {
                    return Some(other);
                };
                for &before in
                    self.predecessors.get(task).iter().rev().take_while(|&&before| before >= oldest)
                {
                    if std::mem::replace(&mut self.reached_by[before as usize], call) != call {
                        self.frontier.push(before);
                    }
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use oarlock_backend::Stream;
    use oarlock_ir::{DType, Graph, Op};

    use super::*;
    use crate::plan::{Extent, hazards};

    /// Calls that each read one range and write another.
    fn calls(ranges: &[[Range<usize>; 2]]) -> (Vec<Call>, Vec<Access>) {
        let op = Graph::new(1).add_op(Op::new("any"), &[], &[]).unwrap();
        let call = |index: usize| Call {
            op,
            places: [0][..].into(),
            stream: Stream::Compute,
            first_access: 2 * index as u32,
            input_count: 1,
            output_count: 1,
            has_condition: false,
            writes_scope: false,
            is_fence: false,
            is_gate: false,
            is_remote: false,
        };
        let access =
            |bytes: &Range<usize>| Access { space: 0, extent: Extent::Bytes(bytes.clone(), DType::Bool) };
        ((0..ranges.len()).map(call).collect(), ranges.iter().flatten().map(access).collect())
    }

    fn conflict(calls: &[Call], accesses: &[Access], predecessors: &Lists) -> Option<(u32, u32)> {
        first_conflict(calls, accesses, &Tasks::group(calls, predecessors, 1), 1).unwrap()
    }

    #[test]
    fn every_edge_that_planning_keeps_is_missed_when_removed() {
        use rand::{Rng, SeedableRng};
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for _ in 0..20 {
            let mut pair = || loop {
                let [a, b] =
                    [(); 2].map(|()| random.random_range(0..200)).map(|start| start..start + 1 + start % 23);
                if a.end <= b.start || b.end <= a.start {
                    break [a, b];
                }
            };
            let (calls, accesses) = calls(&(0..150).map(|_| pair()).collect::<Vec<_>>());
            let edges = hazards::find(&calls, &accesses, &Lists::from_pairs(calls.len(), [].into_iter()), 1);
            assert_eq!(conflict(&calls, &accesses, &edges), None);
            for (after, before) in edges.pairs() {
                let fewer =
                    Lists::from_pairs(calls.len(), edges.pairs().filter(|&edge| edge != (after, before)));
                assert_eq!(conflict(&calls, &accesses, &fewer).map(|pair| pair.1), Some(after));
            }
        }
    }

    #[test]
    fn a_call_may_not_write_what_it_reads() {
        let (calls, accesses) = calls(&[[0..8, 7..9]]);
        assert_eq!(conflict(&calls, &accesses, &Lists::from_pairs(1, [].into_iter())), Some((0, 0)));
    }
}
