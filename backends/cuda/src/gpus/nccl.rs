//! The places' NCCL communicators: joining, calling, aborting and destroying them, each with a deadline.

use std::ops::Range;
use std::sync::{Arc, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::{GRACE, Gpus, NAP, SPIN, Streams, lock};
use crate::driver::{Handle, NcclCall, NcclId, NcclMember, Resource};

impl Gpus {
    /// Has the first places join an NCCL communicator of `size` ranks, as these `ranks`.
    pub fn join(&mut self, id: &NcclId, size: usize, ranks: Range<usize>) -> Result<Vec<Handle>> {
        let member = |(place, rank): (&Streams, _)| NcclMember { gpu: place.gpu, rank };
        let members: Vec<NcclMember> = self.places.iter().zip(ranks).map(member).collect();
        let joined = self.driver.nccl_join(id, size, &members)?;
        self.communicators.extend(&joined);
        self.wait_for_nccl(joined.iter().copied(), "connect its ranks").map_err(|error| self.abort(error))?;
        Ok(joined)
    }

    pub(super) fn check_nccl(&self, waited: Duration) -> Result<()> {
        // NCCL's query may end a launch, so only the thread that began one asks about it.
        let launching = lock(&self.launching);
        for &communicator in self.communicators.iter().filter(|handle| !launching.contains(handle)) {
            self.is_ready(communicator)?;
        }
        if !self.communicators.is_empty() && waited > self.settings.timeout {
            bail!("the GPUs did not finish within {:?}", self.settings.timeout);
        }
        Ok(())
    }

    fn is_ready(&self, communicator: Handle) -> Result<bool> {
        self.with_nccl(|| self.driver.nccl_is_ready(communicator))
            .with_context(|| format!("on cuda:{}", communicator.gpu))
    }

    /// Waits for NCCL's own thread, which waits for the other ranks when it joins them, and again
    /// when a call first needs a connection. It asks no stream, so it works during a capture.
    fn wait_for_nccl(&self, communicators: impl Iterator<Item = Handle>, task: &str) -> Result<()> {
        let (start, timeout) = (Instant::now(), self.settings.timeout);
        for communicator in communicators {
            while !self.is_ready(communicator)? {
                let waited = start.elapsed();
                ensure!(waited <= timeout, "NCCL did not {task} within {timeout:?}");
                if waited < SPIN { thread::yield_now() } else { thread::sleep(NAP) }
            }
        }
        Ok(())
    }

    /// Enqueues calls on these places' communicators as one group, unless NCCL was aborted. After a
    /// failure, the caller aborts it.
    ///
    /// # Safety
    ///
    /// Until the calls are done, their memory is live and nothing conflicts with them.
    pub unsafe fn nccl_group(&self, calls: &[NcclCall]) -> Result<()> {
        let communicators = || calls.iter().map(|call| call.communicator);
        lock(&self.launching).extend(communicators());
        // SAFETY: the caller's promise; `with_nccl` keeps the communicators live.
        self.with_nccl(|| unsafe { self.driver.nccl_group(calls) })?;
        // Until then, later work on the streams would overtake the calls.
        self.wait_for_nccl(communicators(), "start a collective")?;
        lock(&self.launching).retain(|&handle| communicators().all(|own| own != handle));
        Ok(())
    }

    /// Like `nccl_group`, for the calls that `follow_data` waits for.
    ///
    /// # Safety
    ///
    /// As for `nccl_group`.
    pub unsafe fn data_group(&self, calls: &[NcclCall]) -> Result<()> {
        if self.rehearsals.withholds(calls) {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.nccl_group(calls) }?;
        // No stream outside a capture may wait for its events. None needs to, since the host waits for a
        // graph before it enqueues more.
        let is_recording = || self.recorder.read().unwrap_or_else(PoisonError::into_inner).is_some();
        let Some(mut ends) = self.data_ends.as_ref().filter(|_| !is_recording()).map(lock) else {
            return Ok(());
        };
        for stream in calls.chunk_by(|a, b| a.stream == b.stream).map(|calls| calls[0].stream) {
            let end = match ends.get(&stream) {
                Some(&end) => end,
                None => self.keep(Resource::Event, self.driver.create_event(stream.gpu)?),
            };
            self.record(stream, end)?;
            ends.insert(stream, end);
        }
        Ok(())
    }

    /// Makes a stream's later work wait for every `data_group` so far on its GPU.
    pub fn follow_data(&self, stream: Handle) -> Result<()> {
        let Some(ends) = self.data_ends.as_ref().map(lock) else { return Ok(()) };
        ends.values().filter(|end| end.gpu == stream.gpu).try_for_each(|&end| self.hold(stream, end))
    }

    /// Gives up on NCCL for good. Any thread may do so, at any time.
    pub fn abort(&self, error: Error) -> Error {
        let callers = lock(&self.nccl_callers);
        if self.aborted.set(format!("{error:#}")).is_ok() {
            self.release_if_aborted(&callers);
        }
        anyhow!("NCCL was aborted: {error:#}")
    }

    /// NCCL may wait for the other ranks, so it gets a thread, which is left behind at the deadline. Says
    /// whether it was done in time. The streams are idle, and the communicators are not used again.
    pub(super) fn destroy_communicators(&mut self) -> bool {
        let (driver, communicators) = (Arc::clone(&self.driver), std::mem::take(&mut self.communicators));
        if communicators.is_empty() {
            return true;
        }
        let (done, is_done) = mpsc::channel();
        let destroyer = thread::Builder::new().spawn(move || {
            // SAFETY: they are live, their work is done, and only this thread has them.
            communicators.iter().rev().for_each(|&it| unsafe { driver.release(Resource::Communicator, it) });
            done.send(())
        });
        destroyer.is_ok_and(|thread| {
            is_done.recv_timeout(self.settings.timeout.min(GRACE)).is_ok() && thread.join().is_ok()
        })
    }

    /// An abort frees the communicators, so one that comes during `call` is carried out after it.
    fn with_nccl<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut callers = lock(&self.nccl_callers);
        self.check_usable()?;
        *callers += 1;
        drop(callers);
        let result = call();
        let mut callers = lock(&self.nccl_callers);
        *callers -= 1;
        self.release_if_aborted(&callers);
        result
    }

    fn release_if_aborted(&self, callers: &MutexGuard<'_, usize>) {
        if **callers == 0 && self.aborted.get().is_some() {
            // SAFETY: no thread is in `with_nccl`, and none can enter it again. So this happens once.
            unsafe { self.driver.nccl_abort(&self.communicators) };
        }
    }
}
