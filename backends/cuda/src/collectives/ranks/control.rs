//! What the ranks' hosts tell each other before a collective: which call it is, and their values'
//! sizes.
//!
//! It has a communicator of its own and uses the transfer stream, so the host waits for the other
//! hosts and for the collectives before, but not for the computing that feeds this one.
//!
//! NCCL's kernels wait for their peers, so two communicators can deadlock if GPUs start them in
//! different orders. Hence a swap starts after the data of earlier collectives has moved, and the host
//! has its result before it enqueues more.

use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};
use oarlock_backend::Lod;
use oarlock_exchange::Header;
use oarlock_ir::DType;
use oarlock_rendezvous::{Job, Symptom};

use crate::collectives::exchange::Shape;
use crate::driver::{Address, Handle, NcclCall, NcclOp};
use crate::memory::Pinned;
use crate::queue::{Queue, Scratch};

const WORD: usize = size_of::<u64>();
/// A header and a note. Every first message has this size, so that any two can meet.
const MESSAGE_WORDS: usize = Header::BYTES / WORD + 2;

type Note = [u64; 2];

pub(super) struct Control {
    job: Arc<Job>,
    queue: Queue,
    communicator: Handle,
    pinned: Option<Pinned>,
    scratch: Scratch,
}

impl Control {
    pub fn new(job: Arc<Job>, queue: Queue, communicator: Handle) -> Self {
        Self { job, queue, communicator, pinned: None, scratch: Scratch::default() }
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn rank(&self) -> usize {
        self.job.rank()
    }

    pub fn ranks(&self) -> usize {
        self.job.size()
    }

    /// Fails unless every rank describes the same call. Gives all ranks' `shapes`, end to end.
    pub fn greet(&mut self, call: &str, shapes: &[Shape]) -> Result<Vec<Shape>> {
        let mut words = encode(shapes);
        let lengths = self.compare(call, [words.len() as u64, 0])?;
        let longest = lengths.iter().map(|note| note[0] as usize).max().unwrap_or(0);
        if longest == 0 {
            return Ok(Vec::new());
        }
        words.resize(longest, 0);
        let (all, mut shapes) = (self.all_gather(call, &words)?, Vec::new());
        for (words, [length, _]) in all.chunks(longest).zip(lengths) {
            decode(&words[..length as usize], &mut shapes).context("a rank sent a damaged shape")?;
        }
        Ok(shapes)
    }

    /// Fails unless every rank describes the same call. Gives each rank's note.
    pub fn compare(&mut self, call: &str, note: Note) -> Result<Vec<Note>> {
        let mut own = [0; MESSAGE_WORDS];
        Header::write(bytemuck::cast_slice_mut(&mut own), call, 0);
        own[MESSAGE_WORDS - note.len()..].copy_from_slice(&note);
        let all = self.all_gather(call, &own)?;
        let messages = all.as_chunks::<MESSAGE_WORDS>().0;
        let headers: Vec<Header> =
            messages.iter().map(|message| Header(bytemuck::cast_slice(message))).collect();
        if let Some(cause) = Header::disagreement(&headers, self.rank(), call) {
            self.job.give_up(&cause);
            return Err(self.queue.gpus.abort(anyhow!(cause)));
        }
        Ok(messages.iter().map(|&[.., first, second]| [first, second]).collect())
    }

    /// Gives all ranks' words, end to end. `call` is what they come before.
    pub fn all_gather(&mut self, call: &str, own: &[u64]) -> Result<Vec<u64>> {
        let gathered = self
            .queue
            .gpus
            .check_usable()
            .and_then(|()| self.try_all_gather(own).map_err(|error| self.explain(error)));
        gathered.with_context(|| format!("rank {} failed in {call}", self.rank()))
    }

    /// Ends this rank's part in NCCL, and asks the others which of them is to blame.
    pub fn explain(&self, error: Error) -> Error {
        let symptom = Symptom::Other(format!("{error:#}"));
        anyhow!(self.job.investigate(&symptom, || drop(self.queue.gpus.abort(error))))
    }

    /// Enqueues a gather of `count` bytes from each rank, which has its own at their place in `all`.
    /// Nothing else on the GPU may be in NCCL meanwhile.
    pub fn gather_in_place(&self, queue: &Queue, all: Address, count: usize) -> Result<()> {
        let (communicator, stream, op) = (self.communicator, queue.lane.stream, NcclOp::AllGather);
        let send = all + (self.rank() * count) as u64;
        let call = NcclCall { communicator, stream, op, send, receive: all, count, dtype: DType::Bool };
        // SAFETY: the call stays within the caller's own memory, which only this stream uses.
        unsafe { queue.gpus.nccl_group(&[call]) }
    }

    fn try_all_gather(&mut self, own: &[u64]) -> Result<Vec<u64>> {
        let (queue, count, mut all) = (&self.queue, size_of_val(own), vec![0; own.len() * self.ranks()]);
        let bytes = count * self.ranks();
        let mut pinned = match self.pinned.take() {
            Some(pinned) if pinned.bytes() >= bytes => pinned,
            _ => Pinned::new(queue, 2 * bytes)?,
        };
        let receive = self.scratch.reserve(queue, bytes)?;
        let send = receive + (self.rank() * count) as u64;
        pinned.upload(queue, send, count, &mut |bytes| bytes.copy_from_slice(bytemuck::cast_slice(own)))?;
        queue.gpus.follow_data(queue.lane.stream)?;
        self.gather_in_place(queue, receive, count)?;
        pinned.download(queue, receive, bytemuck::cast_slice_mut(&mut all))?;
        self.pinned = Some(pinned);
        // An aborted call ends too, but with nothing to show.
        queue.gpus.check_usable().map(|()| all)
    }
}

/// For each shape: its rows, its number of levels, and each level after its length.
fn encode(shapes: &[Shape]) -> Vec<u64> {
    let mut words = Vec::new();
    for Shape { rows, lod } in shapes {
        words.extend([*rows, lod.levels().len()]);
        lod.levels().iter().for_each(|level| words.extend([level.len()].iter().chain(level)));
    }
    words.into_iter().map(|word| word as u64).collect()
}

fn decode(words: &[u64], shapes: &mut Vec<Shape>) -> Option<()> {
    let mut words = words.iter().map(|&word| word as usize);
    while let Some(rows) = words.next() {
        let levels = (0..words.next()?).map(|_| words.next().map(|len| words.by_ref().take(len).collect()));
        shapes.push(Shape { rows, lod: Lod::new(levels.collect::<Option<_>>()?).ok()? });
    }
    Some(())
}
