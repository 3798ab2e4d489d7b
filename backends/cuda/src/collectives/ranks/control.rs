//! What the ranks' hosts tell each other before a collective: which call it is, and their values'
//! sizes. NCCL hangs or mixes data up when calls differ.
//!
//! It has a communicator of its own and uses the transfer stream, so the host waits for the other
//! hosts, but not for its GPU's computing.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use oarlock_backend::Lod;
use oarlock_ir::DType;
use oarlock_rendezvous::{Job, Symptom};
use xxhash_rust::xxh3::xxh3_64;

use crate::driver::{Handle, NcclCall, NcclOp};
use crate::memory::Pinned;
use crate::queue::{Queue, Scratch};

/// A header is the call's digest, the number of words that follow it, and the call's description.
const HEADER_WORDS: usize = 64;
const WORD: usize = size_of::<u64>();

/// The size of one place's value.
#[derive(Clone, Default)]
pub(super) struct Shape {
    pub rows: usize,
    pub lod: Lod,
}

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

    /// Fails unless every rank describes the same call. Gives all ranks' `shapes`, end to end.
    pub fn greet(&mut self, call: &str, shapes: &[Shape]) -> Result<Vec<Shape>> {
        let (rank, mut words) = (self.job.rank(), encode(shapes));
        let failed = || format!("rank {rank} failed in {call}");
        self.queue.gpus.check_usable().with_context(failed)?;
        let mut header = [0; HEADER_WORDS];
        [header[0], header[1]] = [xxh3_64(call.as_bytes()), words.len() as u64];
        let text = &call.as_bytes()[..call.floor_char_boundary((HEADER_WORDS - 2) * WORD)];
        bytemuck::cast_slice_mut(&mut header[2..])[..text.len()].copy_from_slice(text);

        let headers = self.all_gather(&header).with_context(failed)?;
        let headers = headers.as_chunks::<HEADER_WORDS>().0;
        if let Some(other) = headers.iter().position(|theirs| theirs[0] != header[0]) {
            let theirs = String::from_utf8_lossy(bytemuck::cast_slice(&headers[other][2..]));
            let theirs = theirs.trim_end_matches('\0');
            let cause =
                format!("the ranks disagree: rank {rank} is in {call}, but rank {other} is in {theirs}");
            self.job.give_up(&cause);
            return Err(self.queue.gpus.abort(anyhow!(cause)));
        }
        let longest = headers.iter().map(|theirs| theirs[1] as usize).max().unwrap_or(0);
        if longest == 0 {
            return Ok(Vec::new());
        }
        words.resize(longest, 0);
        let (all, mut shapes) = (self.all_gather(&words).with_context(failed)?, Vec::new());
        for (words, header) in all.chunks(longest).zip(headers) {
            decode(&words[..header[1] as usize], &mut shapes).context("a rank sent a damaged shape")?;
        }
        Ok(shapes)
    }

    fn all_gather(&mut self, own: &[u64]) -> Result<Vec<u64>> {
        self.try_all_gather(own).map_err(|error| {
            let symptom = Symptom::Other(format!("{error:#}"));
            anyhow!(self.job.investigate(&symptom, || drop(self.queue.gpus.abort(error))))
        })
    }

    fn try_all_gather(&mut self, own: &[u64]) -> Result<Vec<u64>> {
        let (queue, count, mut all) = (&self.queue, size_of_val(own), vec![0; own.len() * self.job.size()]);
        let bytes = count * self.job.size();
        let pinned = match &mut self.pinned {
            Some(pinned) if pinned.bytes() >= bytes => pinned,
            slot => slot.insert(Pinned::new(queue, 2 * bytes)?),
        };
        let receive = self.scratch.reserve(queue, bytes)?;
        let send = receive + (self.job.rank() * count) as u64;
        pinned.upload(queue, send, count, &mut |bytes| bytes.copy_from_slice(bytemuck::cast_slice(own)))?;
        let (communicator, stream) = (self.communicator, queue.lane.stream);
        let call = NcclCall {
            communicator,
            stream,
            op: NcclOp::AllGather,
            send,
            receive,
            count,
            dtype: DType::Bool,
        };
        // SAFETY: the call stays within this control's scratch, which only this stream uses.
        unsafe { queue.gpus.nccl_group(&[call]) }?;
        pinned.download(queue, receive, bytemuck::cast_slice_mut(&mut all))?;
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

/// The shape of values joined along axis 0.
pub(super) fn joined(shapes: &[Shape]) -> Shape {
    let mut lod = Lod::default();
    lod.reset(shapes.first().map_or(0, |shape| shape.lod.levels().len()));
    shapes.iter().for_each(|shape| lod.append(&shape.lod, 0..shape.lod.sequences()));
    Shape { rows: shapes.iter().map(|shape| shape.rows).sum(), lod }
}
