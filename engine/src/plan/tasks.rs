//! Groups calls into the tasks that the executor counts and queues.

use super::Call;
use super::lists::Lists;

/// A graph of tasks, numbered so that every edge leads to a higher number.
#[derive(Debug)]
pub(crate) struct Tasks {
    calls: Lists,
    pub(super) successors: Lists,
    predecessor_counts: Vec<u32>,
    /// `None` for a task that waits for other processes.
    task_places: Vec<Option<u16>>,
    has_remote: bool,
    roots: Vec<u32>,
    sink_count: usize,
    places: usize,
}

impl Tasks {
    /// A straight chain of calls on one place becomes one task.
    pub(super) fn group(calls: &[Call], predecessors: &Lists, places: usize) -> Self {
        let successors = predecessors.reversed();
        let site = |call: u32| (calls[call as usize].place(), calls[call as usize].is_remote);
        let continuation = |call: u32| match *successors.get(call) {
            [next] if predecessors.get(next).len() == 1 && site(next) == site(call) => Some(next),
            _ => None,
        };
        // Tasks are numbered in the order of their last calls.
        let all = 0..calls.len() as u32;
        let lasts: Vec<u32> = all.clone().filter(|&call| continuation(call).is_none()).collect();
        let mut task_of = vec![0; calls.len()];
        (0..).zip(&lasts).for_each(|(task, &last)| task_of[last as usize] = task);
        for call in all.clone().rev() {
            if let Some(next) = continuation(call) {
                task_of[call as usize] = task_of[next as usize];
            }
        }

        let mut task_successors = Lists::default();
        let mut predecessor_counts = vec![0; lasts.len()];
        for &last in &lasts {
            task_successors.push(successors.get(last).iter().map(|&next| task_of[next as usize]));
        }
        task_successors.pairs().for_each(|(_, successor)| predecessor_counts[successor as usize] += 1);
        let ids = 0..lasts.len() as u32;
        Self {
            calls: Lists::from_pairs(lasts.len(), all.map(|call| (task_of[call as usize], call))),
            task_places: lasts
                .iter()
                .map(|&last| &calls[last as usize])
                .map(|call| (!call.is_remote).then(|| call.places[0]))
                .collect(),
            has_remote: calls.iter().any(|call| call.is_remote),
            roots: ids.clone().filter(|&task| predecessor_counts[task as usize] == 0).collect(),
            sink_count: ids.filter(|&task| task_successors.get(task).is_empty()).count(),
            successors: task_successors,
            predecessor_counts,
            places,
        }
    }

    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn ids(&self) -> std::ops::Range<u32> {
        0..self.len() as u32
    }

    pub fn call_count(&self) -> usize {
        self.calls.item_count()
    }

    pub fn calls(&self, task: u32) -> &[u32] {
        self.calls.get(task)
    }

    pub fn successors(&self, task: u32) -> &[u32] {
        self.successors.get(task)
    }

    pub fn predecessor_count(&self, task: u32) -> u32 {
        self.predecessor_counts[task as usize]
    }

    /// `None` for a remote task.
    pub fn place(&self, task: u32) -> Option<usize> {
        self.task_places[task as usize].map(usize::from)
    }

    pub fn has_remote(&self) -> bool {
        self.has_remote
    }

    pub fn places(&self) -> usize {
        self.places
    }

    pub fn roots(&self) -> &[u32] {
        &self.roots
    }

    pub fn sink_count(&self) -> usize {
        self.sink_count
    }
}
