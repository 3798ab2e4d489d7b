//! What the host sends for a run that has not begun: batches, and the lengths that kernels read. It travels
//! on the transfer stream to a fixed address, which a graph can hold.

use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_backend::Tensor;
use oarlock_backend::internal::{Bound, FeedBuffer, Picked};

use crate::driver::{Address, Handle, Resource};
use crate::gpus::{Owned, lock};
use crate::memory::Pinned;
use crate::queue::Queue;
use crate::shelf::has_room_for_copy;

/// Resident data goes to its GPU in pieces of this size.
const PIECE_BYTES: usize = 8 << 20;

pub(crate) struct Inbox {
    queue: Queue,
    pinned: Pinned,
    arrival: Owned,
    /// The numbers of the rows to gather, which the kernel reads where they are.
    numbers: Option<Pinned>,
}

impl Inbox {
    /// `place` is any queue of the place.
    pub fn new(place: &Queue, bytes: usize) -> Result<Self> {
        let (gpus, queue) = (&place.gpus, Queue::transfer(&place.gpus, place.place));
        let arrival = gpus.own(Resource::Memory, gpus.allocate(queue.gpu(), bytes)?);
        Ok(Self { pinned: Pinned::new(&queue, bytes)?, queue, arrival, numbers: None })
    }

    /// Every stretch begins after what its places' compute streams have been given.
    fn hold_compute(&self, arrived: Handle) -> Result<()> {
        let Queue { gpus, place, .. } = &self.queue;
        gpus.hold(gpus.places[*place].compute.stream, arrived)
    }

    /// Copies all of `data` to the GPU, if it has room to spare.
    fn make_copy(&self, data: &[u8]) -> Result<Option<Handle>> {
        let (Queue { gpus, lane, .. }, gpu) = (&self.queue, self.queue.gpu());
        gpus.retire_orphans();
        gpus.release_retired()?;
        if !has_room_for_copy(gpus.driver.room(gpu)?, data.len()) {
            return Ok(None);
        }
        let block = || Pinned::new(&self.queue, data.len().min(PIECE_BYTES));
        let (Ok(first), Ok(second)) = (block(), block()) else { return Ok(None) };
        let Ok(copy) = gpus.driver.allocate(gpu, data.len()) else { return Ok(None) };
        let mut blocks = [first, second];
        let send = |(index, piece): (usize, &[u8])| {
            let to = copy.raw + (index * PIECE_BYTES) as u64;
            blocks[index % 2]
                .upload(&self.queue, to, piece.len(), &mut |to| to.copy_from_slice(piece))
                .map(drop)
        };
        let sent = data.chunks(PIECE_BYTES).enumerate().try_for_each(send).and_then(|()| gpus.drain(*lane));
        sent.map(|()| Some(copy)).inspect_err(|_| gpus.retire(Resource::Memory, copy))
    }
}

impl FeedBuffer for Inbox {
    fn send(&mut self, bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        let arrived = self.pinned.upload(&self.queue, self.arrival.handle.raw, bytes, fill)?;
        self.hold_compute(arrived)
    }

    fn gather(&mut self, data: &Arc<Tensor>, row_bytes: usize, rows: Picked<'_>) -> Result<bool> {
        let (queue, to, bytes) = (&self.queue, self.arrival.handle.raw, self.pinned.bytes());
        let (count, end) = match &rows {
            Picked::Run(rows) => (rows.len(), rows.end),
            Picked::Listed(rows) => (rows.len(), rows.iter().max().map_or(0, |last| last + 1)),
        };
        ensure!(
            count * row_bytes == bytes && end * row_bytes <= data.as_bytes().len(),
            "the rows do not fit the feed"
        );
        if lock(&queue.gpus.shelf).find(data, queue.gpu()).is_none() {
            let copy = self.make_copy(data.as_bytes())?;
            lock(&queue.gpus.shelf).add(data, queue.gpu(), copy);
        }
        // While the shelf is locked no thread can retire the copy, and after that it waits for this work.
        let shelf = lock(&queue.gpus.shelf);
        let Some(Some(copy)) = shelf.find(data, queue.gpu()) else { return Ok(false) };
        let arrived = match rows {
            Picked::Run(rows) => {
                queue.copy(copy.raw + (rows.start * row_bytes) as u64, to, bytes)?;
                queue.gpus.follow(queue.lane, [])?
            }
            Picked::Listed(rows) => {
                let numbers = match &mut self.numbers {
                    Some(numbers) if numbers.bytes() == size_of_val(rows) => numbers,
                    other => other.insert(Pinned::new(queue, size_of_val(rows))?),
                };
                numbers.when_free()?.copy_from_slice(bytemuck::cast_slice(rows));
                let unit = [16, 4].into_iter().find(|&unit| row_bytes.is_multiple_of(unit)).unwrap_or(1);
                let sizes = [count, row_bytes / unit, unit].map(|size| size as u64);
                queue.for_each(
                    "gather_batch",
                    bytes / unit,
                    &[&[copy.raw, to, numbers.address()], &sizes],
                )?;
                numbers.mark(queue)?
            }
        };
        self.hold_compute(arrived).map(|()| true)
    }

    fn address(&self) -> *const u8 {
        self.arrival.handle.raw as _
    }
}

/// Brings a kernel numbers that change from run to run, such as lengths and offsets.
#[derive(Default)]
pub(crate) struct Numbers {
    /// Each with the number of bytes that it was last sent.
    lanes: [Option<(Inbox, usize)>; 2],
    room: Bound,
}

impl Numbers {
    /// Where the kernel finds `head` and then `rest`, as `i64`. A call may send once. What its lane already
    /// holds does not travel again, so a call that was rehearsed enqueues nothing here.
    pub fn send(&mut self, queue: &Queue, head: &[usize], rest: &[usize]) -> Result<Address> {
        let [head, rest]: [&[u8]; 2] = [head, rest].map(bytemuck::cast_slice);
        let bytes = head.len() + rest.len();
        let (inbox, held) = match &mut self.lanes[queue.gpus.rehearsals.lane()] {
            Some(lane) if lane.0.pinned.bytes() >= bytes => lane,
            other => other.insert((Inbox::new(queue, self.room.cover(bytes).max(1))?, 0)),
        };
        // SAFETY: the GPU only reads an inbox's pinned memory.
        let sent = unsafe { &inbox.pinned.contents()[..*held] };
        if sent.split_at_checked(head.len()) != Some((head, rest)) {
            *held = 0;
            inbox.send(bytes, &mut |to| {
                to[..head.len()].copy_from_slice(head);
                to[head.len()..].copy_from_slice(rest);
            })?;
            *held = bytes;
        }
        Ok(inbox.arrival.handle.raw)
    }
}

/// A number of rows that a kernel reads from device memory, if it can vary.
pub(crate) struct Count {
    numbers: Option<Numbers>,
    bound: Bound,
}

impl Count {
    pub fn new(varies: bool) -> Self {
        Self { numbers: varies.then(Numbers::default), bound: Bound::default() }
    }

    /// A kernel's `Count`, and the bound that is part of it.
    pub fn send(&mut self, queue: &Queue, count: usize) -> Result<([u64; 2], usize)> {
        let Some(numbers) = &mut self.numbers else { return Ok(([0, count as u64], count)) };
        let bound = self.bound.cover(count);
        Ok(([numbers.send(queue, &[count], &[])?, bound as u64], bound))
    }
}
