//! Feeds and fetches on an accelerator. They pass through buffers at fixed addresses, so that a
//! recording can hold their copies, and the host waits for neither.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use oarlock_backend::internal::{Accelerator, Bound, FeedBuffer, FetchBuffer, KernelFn, RawOperand};
use oarlock_backend::{Growable, Lod, Memory};
use oarlock_ir::Place;

use crate::feed::{Feed, Share};
use crate::fetch::FetchSlot;
use crate::plan::{Action, Call};

/// What a feed's call finds in the lane that was filled last.
#[derive(Default)]
struct Arrival {
    address: usize,
    /// The lane's size in rows, and the LoD of those that are in use. Only for sequences.
    room: usize,
    lod: Lod,
}

fn lock(arrival: &Mutex<Arrival>) -> MutexGuard<'_, Arrival> {
    arrival.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Arrival {
    /// Copies the whole lane, whatever part of it is in use, so that the copy is the same in every run.
    fn unpack(&self, memory: &Arc<dyn Memory>, row_bytes: usize, to: &mut Growable) -> Result<()> {
        let ty = to.var_type();
        let fits = Arc::ptr_eq(to.memory(), memory) && ty.width() * ty.dtype().size() == row_bytes;
        ensure!(fits, "a kernel has left the input as {ty}, or in other memory");
        to.resize(0).and_then(|()| to.resize(self.room)).and_then(|()| to.set_lod(&self.lod))?;
        // SAFETY: the lane has this size, and the value has just been given room for as much.
        unsafe { memory.copy(self.address as _, to.values_address(), self.room * row_bytes) }
    }
}

enum Extent {
    Bytes(usize),
    /// With a bound on their rows.
    Sequences(Bound),
}

struct StagedFeed {
    share: Box<Share>,
    place: Place,
    extent: Extent,
    /// One lane fills while a run reads the other. Each comes with its size.
    lanes: [Option<(Box<dyn FeedBuffer>, usize)>; 2],
    arrival: Arc<Mutex<Arrival>>,
}

impl StagedFeed {
    fn send(&mut self, accelerator: &dyn Accelerator, feed: &Feed<'_>, lane: usize) -> Result<()> {
        let (source, row_bytes, mut arrival) =
            (self.share.source(feed)?, self.share.entry_bytes, lock(&self.arrival));
        let (bytes, room, resident) = match &mut self.extent {
            Extent::Bytes(bytes) => (*bytes, *bytes, source.of_resident()),
            Extent::Sequences(bound) => {
                source.write_lod(&mut arrival.lod);
                arrival.room = bound.cover(arrival.lod.rows());
                (arrival.lod.rows() * row_bytes, arrival.room * row_bytes, None)
            }
        };
        let (buffer, _) = match &mut self.lanes[lane] {
            _ if room == 0 => return Ok(()),
            Some(lane) if lane.1 == room => lane,
            other => other.insert((accelerator.feed_buffer(self.place, room)?, room)),
        };
        arrival.address = buffer.address() as usize;
        let is_gathered = resident.map_or(Ok(false), |(data, rows)| buffer.gather(data, row_bytes, rows))?;
        if is_gathered { Ok(()) } else { buffer.send(bytes, &mut |to| source.write(to)) }
    }
}

struct StagedFetch {
    call: usize,
    slot: usize,
    /// `None` for an empty share, which a replayed run must still be seen to fetch.
    buffer: Option<Arc<dyn FetchBuffer>>,
    is_made: Arc<AtomicBool>,
}

#[derive(Default)]
pub(super) struct Staging {
    feeds: Vec<StagedFeed>,
    fetches: Vec<StagedFetch>,
}

impl Staging {
    /// Takes over call number `call` if it feeds a value to the place's memory, or fetches one of fixed size.
    pub fn adopt(
        &mut self,
        accelerator: &dyn Accelerator,
        memory: &Arc<dyn Memory>,
        call: usize,
        site: &Call,
        operands: &[RawOperand],
        action: Action,
    ) -> Result<Action> {
        use RawOperand::Fixed;
        let (memory, place) = (Arc::clone(memory), site.place());
        Ok(match (action, &operands[site.inputs()], &operands[site.outputs()]) {
            (Action::Feed(share), [], &[Fixed { bytes: bytes @ 1.., is_host: false, .. }]) => {
                let arrival = self.add_feed(share, place, Extent::Bytes(bytes));
                // SAFETY: `send` came first, and left that many bytes there; the target is the call's output.
                Action::Kernel(KernelFn::new(move |args| unsafe {
                    memory.copy(lock(&arrival).address as _, args.output_address(0).0, bytes)
                }))
            }
            (Action::Feed(share), [], [RawOperand::Growable(_)]) => {
                let row_bytes = share.entry_bytes;
                let arrival = self.add_feed(share, place, Extent::Sequences(Bound::default()));
                Action::Kernel(KernelFn::new(move |args| {
                    lock(&arrival).unpack(&memory, row_bytes, args.growable_output(0))
                }))
            }
            (Action::Fetch { slot }, &[Fixed { bytes, is_host: false, .. }], []) => {
                let buffer = (bytes > 0).then(|| accelerator.fetch_buffer(place, bytes)).transpose()?;
                let is_made = Arc::<AtomicBool>::default();
                self.fetches.push(StagedFetch {
                    call,
                    slot,
                    buffer: buffer.clone(),
                    is_made: Arc::clone(&is_made),
                });
                Action::Kernel(KernelFn::new(move |args| {
                    is_made.store(true, Ordering::Relaxed);
                    let Some(buffer) = &buffer else { return Ok(()) };
                    // SAFETY: the call's input has the buffer's size.
                    unsafe { buffer.receive(args.input_address(0).0) }
                }))
            }
            (action, ..) => action,
        })
    }

    fn add_feed(&mut self, share: Box<Share>, place: Place, extent: Extent) -> Arc<Mutex<Arrival>> {
        let arrival = Arc::default();
        self.feeds.push(StagedFeed {
            share,
            place,
            extent,
            lanes: [None, None],
            arrival: Arc::clone(&arrival),
        });
        arrival
    }

    /// Starts every feed on its way, through a lane that no running stretch reads.
    pub fn send(&mut self, accelerator: &dyn Accelerator, feed: &Feed<'_>, lane: usize) -> Result<()> {
        self.feeds.iter_mut().try_for_each(|staged| staged.send(accelerator, feed, lane))
    }

    /// Notes which fetches a run makes, for runs whose calls are replayed and so cannot say it.
    pub fn expect_fetches(&self, is_made: impl Fn(usize) -> bool) {
        self.fetches.iter().for_each(|fetch| fetch.is_made.store(is_made(fetch.call), Ordering::Relaxed));
    }

    /// # Safety
    ///
    /// The run has been waited for.
    pub unsafe fn deliver(&self, slots: &mut [FetchSlot]) {
        for fetch in self.fetches.iter().filter(|fetch| fetch.is_made.load(Ordering::Relaxed)) {
            let bytes = slots[fetch.slot].fill().parts_mut().1.as_bytes_mut();
            // SAFETY: the caller's promise.
            fetch.buffer.iter().for_each(|buffer| unsafe { buffer.read(bytes) });
        }
    }
}
