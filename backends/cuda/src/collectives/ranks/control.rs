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

use anyhow::{Context, Result, anyhow};
use oarlock_backend::Lod;
use oarlock_exchange::Header;
use oarlock_ir::DType;
use oarlock_rendezvous::{Job, Symptom};

use crate::collectives::exchange::Shape;
use crate::driver::{Handle, NcclCall, NcclOp};
use crate::memory::Pinned;
use crate::queue::{Queue, Scratch};

const WORD: usize = size_of::<u64>();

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
        let mut own = [0; Header::BYTES / WORD];
        Header::write(bytemuck::cast_slice_mut(&mut own), call, words.len() * WORD);
        let headers = self.all_gather(&own).with_context(failed)?;
        let headers: Vec<Header> = bytemuck::cast_slice(&headers).chunks(Header::BYTES).map(Header).collect();
        if let Some(cause) = Header::disagreement(&headers, rank, call) {
            self.job.give_up(&cause);
            return Err(self.queue.gpus.abort(anyhow!(cause)));
        }
        let longest = headers.iter().map(|theirs| theirs.value_bytes() / WORD).max().unwrap_or(0);
        if longest == 0 {
            return Ok(Vec::new());
        }
        words.resize(longest, 0);
        let (all, mut shapes) = (self.all_gather(&words).with_context(failed)?, Vec::new());
        for (words, header) in all.chunks(longest).zip(headers) {
            decode(&words[..header.value_bytes() / WORD], &mut shapes)
                .context("a rank sent a damaged shape")?;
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
        let (communicator, stream, op) = (self.communicator, queue.lane.stream, NcclOp::AllGather);
        let call = NcclCall { communicator, stream, op, send, receive, count, dtype: DType::Bool };
        queue.gpus.follow_data(stream)?;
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
