//! Streams that run late, in any order that their events allow, and CUDA's rules for capture.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::thread::{self, ThreadId};

use anyhow::{Context, Result, ensure};
use oarlock_cuda::seam::{Handle, NcclCall};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::heap::Heap;
use crate::work::{self, Work};
use crate::{Counts, Role};

/// Names one record of an event.
type Ticket = u64;

#[derive(Clone)]
pub(crate) enum Op {
    Work(Work),
    /// One rank's calls of an NCCL group. If it was captured, with how many were before it on its communicator.
    Group(Vec<NcclCall>, Option<usize>),
    Signal(Ticket),
    Await(Ticket),
}

/// A queue for each stream, by its number, with its GPU.
type Queues = BTreeMap<u64, (usize, VecDeque<Op>)>;

#[derive(Clone, Copy)]
struct Record {
    ticket: Ticket,
    role: Role,
    /// The capture that it was made in.
    capture: Option<u64>,
}

struct Capture {
    id: u64,
    origin: u64,
    queues: Queues,
}

pub(crate) struct Streams {
    pub heap: Heap,
    pub roles: HashMap<u64, Role>,
    /// By GPU, since ranks make their streams at the same time.
    pub streams_made: HashMap<usize, usize>,
    /// Each communicator's clique, rank and number of ranks.
    pub ranks: HashMap<u64, (u64, usize, usize)>,
    /// The communicators that the host has seen ready since their last call.
    pub ready: HashSet<u64>,
    /// Each communicator's group that is not yet on its stream.
    pub unlaunched: HashMap<u64, Vec<NcclCall>>,
    pub graphs: HashMap<u64, Queues>,
    pub ignored_wait: Option<(Role, Role)>,
    pub has_only_plain_products: bool,
    pub nccl_hangs: bool,
    pub nccl_stalls: bool,
    /// The cliques of which some communicator was aborted.
    pub aborted: HashSet<u64>,
    pub nccl_destroy_blocks: bool,
    pub runs_only_when_awaited: bool,
    pub counts: Counts,
    /// Once set, every query fails, as on a real GPU.
    pub failure: Option<String>,
    queues: Queues,
    records: HashMap<u64, Record>,
    pending: HashSet<Ticket>,
    captures: HashMap<ThreadId, Capture>,
    /// By communicator.
    captured_groups: HashMap<u64, usize>,
    /// The stream or event that each host thread is waiting for.
    awaited: HashMap<ThreadId, Handle>,
    random: ChaCha8Rng,
    last_number: u64,
}

impl Streams {
    pub fn new(seed: u64) -> Self {
        Self {
            heap: Heap::default(),
            roles: HashMap::new(),
            streams_made: HashMap::new(),
            ranks: HashMap::new(),
            ready: HashSet::new(),
            unlaunched: HashMap::new(),
            graphs: HashMap::new(),
            ignored_wait: None,
            has_only_plain_products: false,
            nccl_hangs: false,
            nccl_stalls: false,
            aborted: HashSet::new(),
            nccl_destroy_blocks: false,
            runs_only_when_awaited: false,
            counts: Counts::default(),
            failure: None,
            queues: Queues::new(),
            records: HashMap::new(),
            pending: HashSet::new(),
            captures: HashMap::new(),
            captured_groups: HashMap::new(),
            awaited: HashMap::new(),
            random: ChaCha8Rng::seed_from_u64(seed),
            last_number: 0,
        }
    }

    pub fn new_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// The id of this thread's capture.
    fn capture(&self) -> Option<u64> {
        self.captures.get(&thread::current().id()).map(|capture| capture.id)
    }

    pub fn check_not_capturing(&self, action: &str) -> Result<()> {
        ensure!(self.capture().is_none(), "{action} during a capture");
        Ok(())
    }

    pub fn push(&mut self, stream: Handle, op: Op) -> Result<()> {
        let is_captured = self.captures.values().any(|capture| capture.queues.contains_key(&stream.raw));
        let queue = match self.captures.get_mut(&thread::current().id()) {
            Some(capture) => {
                capture.queues.get_mut(&stream.raw).context("work on a stream outside the capture")?
            }
            None => {
                ensure!(!is_captured, "work on a stream that another thread is capturing");
                let computes = matches!(op, Op::Work(Work::Kernel(_) | Work::Gemm(_)));
                let is_loose =
                    matches!(op, Op::Group(..)) || (computes && self.roles[&stream.raw] != Role::Transfer);
                self.counts.loose_launches += usize::from(is_loose);
                self.queues.entry(stream.raw).or_insert((stream.gpu, VecDeque::new()))
            }
        };
        queue.1.push_back(op);
        Ok(())
    }

    pub fn push_group(&mut self, calls: Vec<NcclCall>) -> Result<()> {
        let number = self.capture().map(|_| {
            let count = self.captured_groups.entry(calls[0].communicator.raw).or_default();
            std::mem::replace(count, *count + 1)
        });
        self.push(calls[0].stream, Op::Group(calls, number))
    }

    pub fn record(&mut self, stream: Handle, event: Handle) -> Result<()> {
        ensure!(
            stream.gpu == event.gpu,
            "an event of cuda:{} was recorded on cuda:{}",
            event.gpu,
            stream.gpu
        );
        let (ticket, capture) = (self.new_number(), self.capture());
        self.pending.extend(capture.is_none().then_some(ticket));
        self.records.insert(event.raw, Record { ticket, role: self.roles[&stream.raw], capture });
        self.push(stream, Op::Signal(ticket))
    }

    pub fn wait(&mut self, stream: Handle, event: Handle) -> Result<()> {
        let record = *self.records.get(&event.raw).context("a wait for an event that was never recorded")?;
        ensure!(record.capture == self.capture(), "a wait crosses the edge of a capture");
        if let Some(capture) = self.captures.get_mut(&thread::current().id()) {
            capture.queues.entry(stream.raw).or_insert((stream.gpu, VecDeque::new()));
        }
        let is_ignored = self.ignored_wait == Some((self.roles[&stream.raw], record.role));
        if is_ignored { Ok(()) } else { self.push(stream, Op::Await(record.ticket)) }
    }

    pub fn begin_capture(&mut self, stream: Handle) -> Result<()> {
        self.check_not_capturing("a capture began")?;
        let queues = Queues::from([(stream.raw, (stream.gpu, VecDeque::new()))]);
        let capture = Capture { id: self.new_number(), origin: stream.raw, queues };
        self.captures.insert(thread::current().id(), capture);
        self.counts.captures += 1;
        Ok(())
    }

    pub fn end_capture(&mut self, stream: Handle) -> Result<u64> {
        let Capture { origin, queues, .. } =
            self.captures.remove(&thread::current().id()).context("no capture has begun")?;
        ensure!(origin == stream.raw, "a capture must end on the stream where it began");
        let is_awaited = |last: &Ticket| {
            queues[&origin].1.iter().any(|op| matches!(op, Op::Await(ticket) if ticket == last))
        };
        for (_, (_, ops)) in queues.iter().filter(|(number, _)| **number != origin) {
            let is_joined = matches!(ops.back(), Some(Op::Signal(last)) if is_awaited(last));
            ensure!(is_joined || self.ignored_wait.is_some(), "a stream of the capture was not joined");
        }
        let graph = self.new_number();
        self.graphs.insert(graph, queues);
        Ok(graph)
    }

    /// Gives each of the graph's branches a stream of its own, between two points of `stream`.
    pub fn launch_graph(&mut self, stream: Handle, graph: Handle) -> Result<()> {
        self.check_not_capturing("a graph was launched")?;
        let (branches, start) = (self.graphs[&graph.raw].clone(), self.new_number());
        // Captured tickets are small numbers, which this launch makes its own.
        let renamed = |ticket: Ticket| start << 32 | ticket;
        self.pending.insert(start);
        self.push(stream, Op::Signal(start))?;
        for (gpu, mut ops) in branches.into_values() {
            for op in &mut ops {
                if let Op::Signal(ticket) | Op::Await(ticket) = op {
                    *ticket = renamed(*ticket);
                    self.pending.insert(*ticket);
                }
            }
            let end = self.new_number();
            self.pending.insert(end);
            ops.push_front(Op::Await(start));
            ops.push_back(Op::Signal(end));
            self.queues.insert(end, (gpu, ops));
            self.push(stream, Op::Await(end))?;
        }
        Ok(())
    }

    /// Whether a kernel or a product is still waiting to run.
    pub fn has_work_left(&self) -> bool {
        let mut ops = self.queues.values().flat_map(|queue| &queue.1);
        ops.any(|op| matches!(op, Op::Work(Work::Kernel(_) | Work::Gemm(_))))
    }

    pub fn is_idle(&mut self, stream: Handle) -> Result<bool> {
        self.wait_for(stream, |streams| !streams.queues.contains_key(&stream.raw))
    }

    pub fn is_reached(&mut self, event: Handle) -> Result<bool> {
        let Some(record) = self.records.get(&event.raw).copied() else { return Ok(true) };
        ensure!(record.capture.is_none(), "a query of a captured event");
        self.wait_for(event, |streams| !streams.pending.contains(&record.ticket))
    }

    /// Asking again and again counts as one wait.
    fn wait_for(&mut self, handle: Handle, is_done: impl Fn(&Self) -> bool) -> Result<bool> {
        let host = thread::current().id();
        if !is_done(self) && self.awaited.insert(host, handle) != Some(handle) {
            self.counts.waits += 1;
        }
        let answer = self.run_until(is_done);
        if !matches!(answer, Ok(false)) {
            self.awaited.remove(&host);
        }
        answer
    }

    fn may_work(&self, gpu: usize) -> bool {
        !self.runs_only_when_awaited || self.awaited.values().any(|handle| handle.gpu == gpu)
    }

    /// Work runs only here, and stops as soon as the host's question has its answer. A stream that
    /// gets a turn usually goes as far as it can, and so overtakes whatever it fails to wait for.
    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<bool> {
        self.check_not_capturing("the host waited")?;
        while self.failure.is_none() && !is_done(self) {
            let mut ready: Vec<u64> =
                self.queues.keys().copied().filter(|&stream| self.can_advance(stream)).collect();
            // A feed that is sent ahead has a whole step in which to arrive by luck.
            let is_held_back = |stream: &u64| {
                self.ignored_wait == Some((Role::Compute, Role::Transfer))
                    && self.roles.get(stream) == Some(&Role::Transfer)
            };
            if !ready.iter().all(is_held_back) {
                ready.retain(|stream| !is_held_back(stream));
            }
            let Some(&stream) = ready.choose(&mut self.random) else { return Ok(false) };
            while self.can_advance(stream) && !is_done(self) && self.random.random_ratio(15, 16) {
                if let Err(error) = self.advance(stream) {
                    self.failure.get_or_insert(format!("{error:#}"));
                }
            }
        }
        self.failure
            .as_ref()
            .map_or(Ok(true), |failure| Err(anyhow::anyhow!("the simulated GPU failed: {failure}")))
    }

    fn can_advance(&self, stream: u64) -> bool {
        match self
            .queues
            .get(&stream)
            .filter(|queue| self.may_work(queue.0))
            .and_then(|queue| queue.1.front())
        {
            Some(Op::Await(ticket)) => !self.pending.contains(ticket),
            Some(Op::Group(calls, _)) => {
                self.is_aborted(calls) || (!self.nccl_hangs && self.peers(calls).is_some())
            }
            other => other.is_some(),
        }
    }

    pub fn is_aborted(&self, calls: &[NcclCall]) -> bool {
        calls.iter().any(|call| self.aborted.contains(&self.ranks[&call.communicator.raw].0))
    }

    /// The stream of each rank of these calls' communicator, once all have come to a group.
    fn peers(&self, calls: &[NcclCall]) -> Option<Vec<u64>> {
        let (clique, _, size) = self.ranks[&calls[0].communicator.raw];
        let is_rank = |op: Option<&Op>, rank| matches!(op, Some(Op::Group(calls, _)) if self.ranks[&calls[0].communicator.raw] == (clique, rank, size));
        (0..size)
            .map(|rank| {
                Some(
                    *self
                        .queues
                        .iter()
                        .find(|(_, queue)| self.may_work(queue.0) && is_rank(queue.1.front(), rank))?
                        .0,
                )
            })
            .collect()
    }

    fn pop(&mut self, stream: u64) -> Option<(usize, Op)> {
        let (gpu, ops) = self.queues.get_mut(&stream)?;
        let popped = (*gpu, ops.pop_front()?);
        if ops.is_empty() {
            self.queues.remove(&stream);
        }
        Some(popped)
    }

    fn advance(&mut self, stream: u64) -> Result<()> {
        if let Some(Op::Group(calls, _)) = self.queues[&stream].1.front()
            && !self.is_aborted(calls)
        {
            let (mut groups, mut captures) = (Vec::new(), HashSet::new());
            for peer in self.peers(calls).unwrap_or_default() {
                let gpu = self.queues[&peer].0;
                let at_groups = self
                    .queues
                    .values()
                    .filter(|(on, ops)| *on == gpu && matches!(ops.front(), Some(Op::Group(..))));
                self.counts.unordered_groups += usize::from(at_groups.count() > 1);
                if let Some((_, Op::Group(calls, capture))) = self.pop(peer) {
                    groups.push(calls);
                    captures.insert(capture);
                }
            }
            ensure!(captures.len() == 1, "the ranks' NCCL groups do not come from one capture: {captures:?}");
            ensure!(
                groups.iter().all(|group| group.len() == groups[0].len()),
                "the ranks' NCCL groups differ in size"
            );
            let calls_at = |index: usize| groups.iter().map(|group| group[index]).collect::<Vec<_>>();
            return (0..groups[0].len()).try_for_each(|index| work::collective(&self.heap, &calls_at(index)));
        }
        match self.pop(stream) {
            Some((gpu, Op::Work(work))) => work.run(&self.heap, gpu, self.random.random())?,
            Some((_, Op::Signal(ticket))) => _ = self.pending.remove(&ticket),
            _ => {}
        }
        Ok(())
    }
}
