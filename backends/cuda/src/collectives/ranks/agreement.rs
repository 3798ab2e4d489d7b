//! How ranks make sure, before any data moves, that they are about to make the same collectives.
//!
//! Each rehearses its run, assuming that the others' sizes are as they last were, and makes a digest of what
//! it would exchange. The ranks then compare digests, in the cheapest way that is open:
//!
//! 1. A graph ends by gathering a word from each host, which by then has usually rehearsed its next run.
//!    If all are the same, that run starts at once.
//! 2. Otherwise the hosts swap their digests, and wait for each other.
//! 3. If those differ, the ranks rehearse again and greet each other at every collective. They so learn the
//!    new sizes, or which call differs.
//!
//! NCCL also needs all ranks to capture together, and to replay the graphs of one capture. So the same
//! messages carry each rank's [`Way`].

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering;

use anyhow::{Context, Error, Result};
use oarlock_backend::internal::Way;

use super::control::Control;
use crate::collectives::exchange::Shape;
use crate::driver::Resource;
use crate::gpus::Owned;
use crate::memory::Pinned;
use crate::queue::Queue;

const WORD: usize = size_of::<u64>();
/// The ways without a number, in their order. A replay's code comes after theirs.
const PLAIN_WAYS: [Way; 4] = [Way::Unrehearsed, Way::Ask, Way::Enqueue, Way::Record];

/// What one variable of one collective has been told of all ranks' sizes.
#[derive(Clone, Default)]
pub(super) struct Known(Option<Vec<Shape>>);

pub(crate) struct Agreement {
    control: Control,
    /// This host's announcement, and then those of all ranks as the last graph found them.
    board: Pinned,
    gathered: Owned,
    /// What this host has announced since it last rehearsed.
    announced: Option<u64>,
    /// Of the collectives since a rehearsal last began.
    digest: DefaultHasher,
    /// Whether collectives greet the other ranks, and whether a rehearsal's just have.
    asks: bool,
    has_asked: bool,
    step: u64,
    rounds: u64,
    calls: u64,
}

impl Agreement {
    pub(super) fn new(control: Control) -> Result<Self> {
        let (queue, bytes) = (control.queue(), WORD * control.ranks());
        Ok(Self {
            board: Pinned::new(queue, WORD + bytes)?,
            gathered: queue.gpus.own(Resource::Memory, queue.gpus.allocate(queue.gpu(), bytes)?),
            control,
            announced: None,
            digest: DefaultHasher::new(),
            asks: true,
            has_asked: false,
            step: 0,
            rounds: 0,
            calls: 0,
        })
    }

    /// How often the ranks have agreed on a way.
    pub fn rounds(&self) -> u64 {
        self.rounds
    }

    /// How many collectives have been made, rehearsed or captured.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    pub(super) fn begin_step(&mut self) {
        (self.step, self.asks) = (self.step + 1, true);
    }

    pub fn begin_rehearsal(&mut self, asks: bool) {
        (self.digest, self.announced, self.asks, self.has_asked) = (DefaultHasher::new(), None, asks, asks);
    }

    /// Comes before a collective on values of a fixed size.
    pub(super) fn meet(&mut self, call: &str) -> Result<()> {
        self.meet_with(call, &[], 0, &mut Known(Some(Vec::new()))).map(drop)
    }

    /// Comes before any collective, and gives all ranks' shapes. This rank's start at `first` among them.
    pub(super) fn meet_with(
        &mut self,
        call: &str,
        own: &[Shape],
        first: usize,
        known: &mut Known,
    ) -> Result<Vec<Shape>> {
        if self.asks {
            known.0 = Some(self.control.greet(&format!("step {}, {call}", self.step), own)?);
        }
        let all = known.0.as_mut().context("the other ranks have not yet given their sizes")?;
        all.iter_mut().skip(first).zip(own).for_each(|(held, own)| held.clone_from(own));
        call.hash(&mut self.digest);
        all.iter().for_each(|shape| (shape.rows, shape.lod.levels()).hash(&mut self.digest));
        self.calls += 1;
        Ok(all.clone())
    }

    pub fn announce(&mut self, way: Way) {
        self.announced = Some(self.word(self.step + 1, way));
        self.board.words()[0].store(self.word(self.step + 1, way), Ordering::Release);
    }

    /// Enqueues the end of a graph. All ranks get the same words, whenever each host wrote its own. One that
    /// is old, or was read while it was being written, matches nothing.
    pub fn swap_announcements(&self, queue: &Queue) -> Result<()> {
        let (board, gathered) = (self.board.address(), self.gathered.handle.raw);
        queue.copy_nearby(board, gathered + (WORD * self.control.rank()) as u64, WORD)?;
        self.control.gather_in_place(queue, gathered, WORD).map_err(|error| queue.gpus.abort(error))?;
        queue.copy_nearby(gathered, board + WORD as u64, WORD * self.control.ranks())
    }

    pub fn agree(&mut self, way: Way) -> Result<Way> {
        let word = self.word(self.step, way);
        let is_announced = self.announced.take() == Some(word)
            && self.board.words()[1..].iter().all(|theirs| theirs.load(Ordering::Acquire) == word);
        let way = if is_announced { way } else { self.negotiate(way)? };
        (self.rounds, self.asks) = (self.rounds + 1, way <= Way::Ask);
        Ok(way)
    }

    /// Finds out which rank is to blame for a failed wait.
    pub fn explain(&self, error: Error) -> Error {
        self.control.explain(error).context(format!(
            "rank {} failed in step {}",
            self.control.rank(),
            self.step
        ))
    }

    fn negotiate(&mut self, way: Way) -> Result<Way> {
        let call = match std::mem::take(&mut self.has_asked) {
            true => format!("step {}, after its last collective", self.step),
            false => format!("step {}, before its first collective", self.step),
        };
        let own = [self.digest.finish(), encode(way)];
        let all = self.control.compare(&call, own)?;
        if all.iter().all(|theirs| *theirs == own) {
            return Ok(way);
        }
        // Ranks that would replay different graphs make a new one together.
        let best = if all.iter().all(|[digest, _]| *digest == own[0]) { Way::Record } else { Way::Ask };
        let offers = all.iter().filter_map(|&[_, code]| PLAIN_WAYS.get(code as usize).copied());
        Ok(offers.fold(best, Way::min))
    }

    fn word(&self, step: u64, way: Way) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((
            step,
            self.rounds,
            self.digest.finish(),
            encode(way),
        ))
    }
}

fn encode(way: Way) -> u64 {
    let number = if let Way::Replay(number) = way { number } else { 0 };
    PLAIN_WAYS.partition_point(|&plain| plain < way) as u64 + number
}
