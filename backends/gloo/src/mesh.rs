//! A safe face for `shim.cc`: one Gloo context, with a connection to every other rank.

#![allow(unsafe_code)]

use std::ffi::{CString, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{ptr, slice};

use anyhow::{Context, Error, Result, anyhow};
use oarlock_cpu::wire::{Fold, Order, Scratch};
use oarlock_rendezvous::{Job, Symptom};
use smallvec::SmallVec;

use crate::shim::*;

/// Two ranks swap this much at a time, so that it is still in the cache when it is combined.
pub(crate) const PIECE_BYTES: usize = 512 << 10;
/// With two pieces under way, the network need not wait for a sum. More spill out of the cache.
const UNDER_WAY: usize = 2;
/// A rank sends a piece once it has dealt with the peer's piece of `UNDER_WAY` before, which the peer sent on
/// the same terms. So the mailbox of twice as many before is free, and nobody need say so.
const MAILBOXES: usize = 2 * UNDER_WAY;
/// A swap starts with two words: the proof of the call, and the number of bytes.
const STAMP_BYTES: usize = size_of::<[u64; 2]>();

/// After a failure, a mesh is only good for dropping, which closes its connections.
pub(crate) struct Mesh {
    raw: Raw,
    size: usize,
    partners: Vec<usize>,
    /// The stamp of a swap, and its first piece.
    outbox: Scratch,
    _stop: Arc<AtomicBool>,
}

// SAFETY: a Gloo context is tied to no thread, and every use of it here takes `&mut`.
unsafe impl Send for Mesh {}

impl Mesh {
    /// Listens on `interface`, or else on the job's address, and connects to every rank. `partners` are
    /// those that this rank will [`swap`](Self::swap) with, and each must name it in turn.
    /// Once `stop` is set, a call that has to wait fails instead.
    pub fn connect(
        job: &Job,
        interface: Option<&str>,
        partners: Vec<usize>,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        let host = CString::new(job.address().to_string())?;
        let device = CString::new(interface.unwrap_or_default())?;
        let (rank, size, patience) = (job.rank() as c_int, job.size(), job.patience().as_millis() as u64);
        let (host, device, mut raw) = (host.as_ptr(), device.as_ptr(), ptr::null_mut());
        // SAFETY: the strings outlive the call, and the mesh keeps `stop` until it has closed.
        let opened = checked(|failure| unsafe {
            oarlock_gloo_open(rank, size as c_int, host, device, patience, &*stop, &mut raw, failure)
        });
        let connected = opened.map_err(while_connecting).and_then(|()| {
            let mut mesh = Self { raw, size, partners, outbox: Scratch::default(), _stop: stop };
            mesh.meet(job).map(|()| mesh)
        });
        let through = interface.map_or_else(|| job.address().to_string(), |name| format!("interface {name}"));
        connected.with_context(|| format!("rank {rank} cannot connect to the others through {through}"))
    }

    /// Each rank publishes an address for each other, and takes the one that is meant for it from theirs.
    fn meet(&mut self, job: &Job) -> Result<()> {
        let (rank, mut own) = (job.rank(), Vec::new());
        let peers = (0..self.size).filter(|&peer| peer != rank);
        for peer in peers.clone() {
            let mailboxes = if self.partners.contains(&peer) { MAILBOXES } else { 0 };
            let (room, mut address) = (STAMP_BYTES + PIECE_BYTES, Address { length: 0, bytes: [0; 512] });
            // SAFETY: the mesh is live, and `peer` is another of its ranks.
            checked(|failure| unsafe {
                oarlock_gloo_listen(self.raw, peer as c_int, mailboxes, room, &mut address, failure)
            })
            .map_err(while_connecting)?;
            own.extend_from_slice(&address.bytes[..address.length]);
        }
        let (all, limit) = (job.all_gather("addresses", &own)?, job.patience().as_millis() as u64);
        for peer in peers {
            let bytes = own.len() / (self.size - 1);
            let address = all[peer].chunks_exact(bytes).nth(rank - usize::from(rank > peer));
            let address = address.filter(|_| all[peer].len() == own.len());
            let address = address.with_context(|| format!("rank {peer} has another version of Gloo"))?;
            // SAFETY: the mesh is live and listens for `peer`, and the address outlives the call.
            checked(|failure| unsafe {
                oarlock_gloo_connect(self.raw, peer as c_int, address.as_ptr(), bytes, limit, failure)
            })
            .map_err(|symptom| while_connecting(symptom).context(format!("no connection to rank {peer}")))?;
        }
        Ok(())
    }

    /// Sends `own` to a partner that does the same, and gives the partner's proof. The two may send any numbers
    /// of bytes. If the proofs are equal, `take` gets each piece of the partner's, after the piece of `own`
    /// at the same offset, which has left.
    pub fn swap(
        &mut self,
        peer: usize,
        proof: u64,
        own: &mut [u8],
        mut take: impl FnMut(&mut [u8], &[u8]),
    ) -> Result<u64, Symptom> {
        assert!(self.partners.contains(&peer), "there are no mailboxes for rank {peer}");
        let (own_bytes, first_bytes) = (own.len(), own.len().min(PIECE_BYTES));
        let first = self.outbox.take(STAMP_BYTES + first_bytes);
        first[..STAMP_BYTES].copy_from_slice([proof, own_bytes as u64].map(u64::to_ne_bytes).as_flattened());
        first[STAMP_BYTES..].copy_from_slice(&own[..first_bytes]);

        let (mut pieces, mut under_way) = (own.chunks_mut(PIECE_BYTES), SmallVec::<[_; UNDER_WAY]>::new());
        let mut link = Link { mesh: self.raw, peer: peer as c_int };
        // SAFETY: nothing touches the outbox until `link` is dropped.
        unsafe { link.post(first) }?;
        under_way.push(pieces.next().unwrap_or_default());
        // The shorter side sends empty pieces until the longer is done, which keeps the two in step.
        let (mut count, mut posted) = (own_bytes.div_ceil(PIECE_BYTES).max(1), 1);
        let (mut their_proof, mut their_bytes, mut index) = (0, 0, 0);
        while index < count {
            while posted < count.min(index + UNDER_WAY) {
                under_way.push(pieces.next().unwrap_or_default());
                // SAFETY: the piece stays in `under_way` until it is collected, or `link` is dropped.
                unsafe { link.post(under_way[under_way.len() - 1]) }?;
                posted += 1;
            }
            let mut mailbox = link.collect()?;
            if index == 0 {
                // SAFETY: a mailbox has room for a stamp and a piece, and the first of a swap holds both.
                let stamp = unsafe { mailbox.cast::<[u64; 2]>().read_unaligned() };
                (their_proof, their_bytes) = (stamp[0], stamp[1] as usize);
                mailbox = mailbox.wrapping_add(STAMP_BYTES);
                count = count.max(their_bytes.div_ceil(PIECE_BYTES));
            }
            let bytes = their_bytes.saturating_sub(index * PIECE_BYTES).min(PIECE_BYTES);
            // SAFETY: the peer has written these, and does not use the mailbox again before our next post.
            let (own, theirs) = (under_way.remove(0), unsafe { slice::from_raw_parts(mailbox, bytes) });
            if their_proof == proof && bytes > 0 {
                take(own, theirs);
            }
            index += 1;
        }
        Ok(their_proof)
    }

    /// Gloo's ring. Every rank must give as many bytes, or Gloo ends the process.
    pub fn all_reduce(&mut self, data: &mut [u8], fold: Fold) -> Result<(), Symptom> {
        let call = FoldCall { state: (&raw const fold).cast(), apply: apply_fold };
        // SAFETY: the mesh is live, and Gloo lets go of `data` and `fold` before it returns.
        checked(|failure| unsafe {
            oarlock_gloo_all_reduce(
                self.raw,
                data.as_mut_ptr(),
                data.len(),
                fold.element_bytes,
                call,
                failure,
            )
        })
    }

    /// Gloo's tree. Every rank must give as many bytes, or Gloo ends the process.
    pub fn broadcast(&mut self, data: &mut [u8], root: usize) -> Result<(), Symptom> {
        // SAFETY: the mesh is live, and Gloo lets go of `data` before it returns.
        checked(|failure| unsafe {
            oarlock_gloo_broadcast(self.raw, data.as_mut_ptr(), data.len(), root as c_int, failure)
        })
    }

    /// Gloo's ring, which fills in the other ranks' parts of `all`. Every rank must give the same sizes.
    pub fn all_gather(&mut self, all: &mut [u8], sizes: &[usize]) -> Result<(), Symptom> {
        assert!(sizes.len() == self.size && sizes.iter().sum::<usize>() == all.len(), "the parts do not fit");
        // SAFETY: the mesh is live, the parts lie within `all`, and Gloo lets go of it before it returns.
        checked(|failure| unsafe {
            oarlock_gloo_all_gather(self.raw, all.as_mut_ptr(), sizes.as_ptr(), failure)
        })
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        // SAFETY: the mesh came from `open`, and this is its last use.
        unsafe { oarlock_gloo_close(self.raw) }
    }
}

/// A live mesh's way to a partner, for one swap. Dropping it makes Gloo let go of what has not left.
struct Link {
    mesh: Raw,
    peer: c_int,
}

impl Link {
    /// # Safety
    ///
    /// `data` fits a mailbox. It stays as it is until its [`collect`](Self::collect), or until the drop.
    unsafe fn post(&mut self, data: &[u8]) -> Result<(), Symptom> {
        // SAFETY: as the caller promises.
        checked(|failure| unsafe {
            oarlock_gloo_post(self.mesh, self.peer, data.as_ptr(), data.len(), failure)
        })
    }

    /// Waits for the oldest open post to leave, and gives the mailbox with the partner's next.
    fn collect(&mut self) -> Result<*const u8, Symptom> {
        let mut mailbox = ptr::null();
        // SAFETY: the mesh is live, and so is the memory of its posts.
        checked(|failure| unsafe { oarlock_gloo_collect(self.mesh, self.peer, &mut mailbox, failure) })?;
        Ok(mailbox)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // SAFETY: the mesh is live.
        unsafe { oarlock_gloo_cancel(self.mesh, self.peer) }
    }
}

fn while_connecting(symptom: Symptom) -> Error {
    if let Symptom::Other(message) = symptom {
        anyhow!(message)
    } else {
        anyhow!("it did not answer in time")
    }
}

unsafe extern "C" fn apply_fold(state: *const c_void, into: *mut u8, other: *const u8, bytes: usize) {
    // SAFETY: `state` is the `Fold` in `all_reduce`; the shim passes two live ranges that are apart.
    let (fold, into, other) = unsafe {
        (*state.cast::<Fold>(), slice::from_raw_parts_mut(into, bytes), slice::from_raw_parts(other, bytes))
    };
    (fold.apply)(into, other, Order::OwnFirst);
}
