//! Feeds and fetches on an accelerator. They pass through buffers at fixed addresses, so that a
//! recording can hold their copies, and the host waits for neither.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use anyhow::Result;
use oarlock_backend::Memory;
use oarlock_backend::internal::{Accelerator, FeedBuffer, FetchBuffer, KernelFn, RawOperand};
use oarlock_ir::Place;

use crate::feed::{Feed, Share};
use crate::fetch::FetchSlot;
use crate::plan::{Action, Call};

struct StagedFeed {
    share: Box<Share>,
    place: Place,
    bytes: usize,
    /// One lane fills while a run reads the other.
    lanes: [Option<Box<dyn FeedBuffer>>; 2],
    /// Where the feed's call finds the lane that was filled last.
    arrival: Arc<AtomicPtr<u8>>,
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
    /// Takes over call number `call` if it feeds or fetches a value of fixed size in the place's memory.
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
                let arrival = Arc::<AtomicPtr<u8>>::default();
                self.feeds.push(StagedFeed {
                    share,
                    place,
                    bytes,
                    lanes: [None, None],
                    arrival: Arc::clone(&arrival),
                });
                // SAFETY: `send` came first, and left that many bytes there; the target is the call's output.
                Action::Kernel(KernelFn::new(move |args| unsafe {
                    memory.copy(arrival.load(Ordering::Relaxed), args.output_address(0).0, bytes)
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

    /// Starts every feed on its way, through a lane that no running stretch reads.
    pub fn send(&mut self, accelerator: &dyn Accelerator, feed: &Feed<'_>, lane: usize) -> Result<()> {
        for StagedFeed { share, place, bytes, lanes, arrival } in &mut self.feeds {
            let buffer = match &mut lanes[lane] {
                Some(buffer) => buffer,
                empty => empty.insert(accelerator.feed_buffer(*place, *bytes)?),
            };
            let source = share.source(feed)?;
            buffer.send(&mut |to| source.write(to))?;
            arrival.store(buffer.address().cast_mut(), Ordering::Relaxed);
        }
        Ok(())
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
