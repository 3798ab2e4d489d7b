//! One ring's collectives, on bytes.
//!
//! Gloo ends the process when ranks give different lengths, and mixes up different types. So every
//! call starts with headers, and no data is used, or handed to Gloo's algorithms, unless all agree.

use std::fmt::{Display, Write};

use anyhow::Result;
use oarlock_cpu::wire::{Arithmetic, Fold, Order, Scratch};
use oarlock_exchange::Header;
use oarlock_ir::World;
use oarlock_rendezvous::Symptom;
use smallvec::SmallVec;

use crate::mesh::{Mesh, Transfers};

// Gloo's own algorithms use slots with a small number in the top byte.
const HEADER_SLOT: u64 = 0x40 << 56;
const DATA_SLOTS: u64 = 0x80 << 56;

/// Values up to this size travel behind the header, which makes their collective a single round.
const INLINE_BYTES: usize = 16 << 10;
/// The room for a header and such a value.
const INBOX_BYTES: usize = Header::BYTES + INLINE_BYTES;
/// The most that a rank sends in headers for an all-reduce, which is its value to every other rank.
const MAX_DIRECT_BYTES: usize = 128 << 10;
/// Two ranks swap this much at a time, so that it is still in the cache when it is combined.
const SWAP_BYTES: usize = 512 << 10;
/// With two pieces under way, the network need not wait for a sum. More spill out of the cache.
const SWAPS_UNDER_WAY: usize = 2;

/// Why a call failed. The ring is of no use afterwards.
pub(crate) enum Fault {
    Transport(Symptom),
    /// Another rank made another call. The text shows both.
    Disagreement(String),
}

impl From<Symptom> for Fault {
    fn from(symptom: Symptom) -> Self {
        Self::Transport(symptom)
    }
}

pub(crate) struct Ring {
    mesh: Mesh,
    world: World,
    /// The description of the current call.
    pub call: String,
    /// This rank's header.
    own: Scratch,
    /// A header from each rank.
    headers: Scratch,
    /// For each rank, a value that did not fit its header.
    values: Vec<Scratch>,
}

impl Ring {
    pub fn new(mesh: Mesh, world: World) -> Self {
        let values = (0..world.size()).map(|_| Scratch::default()).collect();
        Self {
            mesh,
            world,
            call: String::new(),
            own: Scratch::default(),
            headers: Scratch::default(),
            values,
        }
    }

    /// Starts a call. Ranks that give the same description must go on to the same collective, and,
    /// unless it is a gather, with as many bytes.
    pub fn begin(&mut self, call: &dyn Display) {
        self.call.clear();
        write!(self.call, "{call}").expect("a string takes any text");
    }

    /// Shows `visit` every rank's bytes, in rank order.
    pub fn gather(&mut self, own: &[u8], mut visit: impl FnMut(&[u8])) -> Result<(), Fault> {
        let (world, header) = (self.world, encode(&mut self.own, &self.call, own));
        let (inboxes, values) = (self.headers.take(INBOX_BYTES * world.size()), &mut self.values);
        let slot = DATA_SLOTS | header.digest();
        self.mesh.exchange(|exchange| {
            let headers = greet(exchange, world, &self.call, header, inboxes, |_| Ok(()))?;
            let mut pending = SmallVec::<[_; 8]>::new();
            for (peer, (theirs, value)) in headers.iter().zip(values).enumerate() {
                if peer != world.rank() && inline_value(theirs).is_none() {
                    pending.push(exchange.receive(peer, slot, value.take(theirs.value_bytes()))?);
                }
            }
            if inline_value(&header).is_none() {
                peers(world).try_for_each(|peer| exchange.send(peer, slot, own))?;
            }
            let mut large = exchange.finish(slot, pending)?;
            for (rank, theirs) in headers.iter().enumerate() {
                let value = (rank == world.rank()).then_some(own).or(inline_value(theirs));
                visit(value.or_else(|| large.next().map(|value| &*value)).unwrap_or_default());
            }
            Ok(())
        })
    }

    pub fn barrier(&mut self) -> Result<(), Fault> {
        self.gather(&[], |_| {})
    }

    pub fn broadcast(&mut self, data: &mut [u8], root: usize) -> Result<(), Fault> {
        self.barrier()?;
        Ok(if data.is_empty() { Ok(()) } else { self.mesh.broadcast(data, root) }?)
    }

    /// Reduces elements in place, by way of a wider type if they need one.
    pub fn reduce_elements(&mut self, elements: &mut [u8], arithmetic: &Arithmetic) -> Result<(), Fault> {
        if let Some(fold) = arithmetic.exact {
            self.all_reduce(elements, fold)?;
            (arithmetic.complete)(elements, self.world.size());
        } else {
            let mut scratch = Scratch::default();
            let totals = scratch.take(arithmetic.wide_bytes(elements.len()));
            (arithmetic.widen)(totals, elements);
            self.all_reduce(totals, arithmetic.wide)?;
            (arithmetic.narrow)(elements, totals, self.world.size());
        }
        Ok(())
    }

    /// Leaves the same bits on every rank. The order of a sum depends on the size alone.
    pub fn all_reduce(&mut self, data: &mut [u8], fold: Fold) -> Result<(), Fault> {
        let ranks = self.world.size();
        if ranks == 1 {
            Ok(())
        } else if data.len() <= INLINE_BYTES.min(MAX_DIRECT_BYTES / ranks) {
            self.all_reduce_in_headers(data, fold)
        } else if ranks == 2 {
            self.swap(data, fold)
        } else {
            self.barrier()?;
            Ok(self.mesh.all_reduce(data, fold)?)
        }
    }

    fn all_reduce_in_headers(&mut self, data: &mut [u8], fold: Fold) -> Result<(), Fault> {
        let (world, header) = (self.world, encode(&mut self.own, &self.call, data));
        let inboxes = self.headers.take(INBOX_BYTES * world.size());
        let headers =
            self.mesh.exchange(|exchange| greet(exchange, world, &self.call, header, inboxes, |_| Ok(())))?;
        for (rank, value) in headers.iter().filter_map(inline_value).enumerate() {
            if rank == 0 { data.copy_from_slice(value) } else { (fold.apply)(data, value, Order::OwnFirst) }
        }
        Ok(())
    }

    /// Two ranks send each other everything: the traffic of a ring, in half its rounds.
    ///
    /// The data need not wait for the headers: its slot comes from the call's digest, so none moves
    /// between ranks that disagree.
    fn swap(&mut self, data: &mut [u8], fold: Fold) -> Result<(), Fault> {
        let (world, header) = (self.world, encode(&mut self.own, &self.call, &[]));
        let peer = 1 - world.rank();
        let order = if peer == 1 { Order::OwnFirst } else { Order::OtherFirst };
        let inboxes = self.headers.take(INBOX_BYTES);
        let rooms =
            self.values[peer].take(data.len().min(SWAPS_UNDER_WAY * SWAP_BYTES)).chunks_mut(SWAP_BYTES);
        let mut pieces =
            data.chunks_mut(SWAP_BYTES).zip((0..).map(|piece| DATA_SLOTS | (header.digest() ^ piece)));
        self.mesh.exchange(|exchange| {
            let mut under_way = SmallVec::<[_; SWAPS_UNDER_WAY]>::new();
            greet(exchange, world, &self.call, header, inboxes, |exchange| {
                for (room, (own, slot)) in rooms.zip(&mut pieces) {
                    under_way
                        .push((slot, [exchange.receive(peer, slot, room)?, exchange.lend(peer, slot, own)?]));
                }
                Ok(())
            })?;
            while let Some((slot, pending)) = (!under_way.is_empty()).then(|| under_way.remove(0)) {
                let mut memory = exchange.finish(slot, pending)?;
                let [room, own] = std::array::from_fn(|_| memory.next().unwrap_or_default());
                (fold.apply)(own, &room[..own.len()], order);
                if let Some((own, slot)) = pieces.next() {
                    under_way
                        .push((slot, [exchange.receive(peer, slot, room)?, exchange.lend(peer, slot, own)?]));
                }
            }
            Ok(())
        })
    }
}

fn peers(world: World) -> impl Iterator<Item = usize> {
    (0..world.size()).filter(move |&peer| peer != world.rank())
}

/// The header of a call, followed by this rank's value if that is small.
fn encode<'a>(scratch: &'a mut Scratch, call: &str, value: &[u8]) -> Header<'a> {
    let inline = if value.len() <= INLINE_BYTES { value } else { &[] };
    let bytes = scratch.take(Header::BYTES + inline.len());
    bytes[Header::BYTES..].copy_from_slice(inline);
    Header::write(bytes, call, value.len())
}

fn inline_value<'a>(header: &Header<'a>) -> Option<&'a [u8]> {
    (header.value_bytes() <= INLINE_BYTES).then(|| &header.0[Header::BYTES..][..header.value_bytes()])
}

/// Swaps headers with every rank, calling `meanwhile` before it waits. Gives them in rank order.
fn greet<'mesh, 'a>(
    exchange: &mut Transfers<'mesh, 'a>,
    world: World,
    call: &str,
    own: Header<'a>,
    inboxes: &'a mut [u8],
    meanwhile: impl FnOnce(&mut Transfers<'mesh, 'a>) -> Result<(), Symptom>,
) -> Result<SmallVec<[Header<'a>; 8]>, Fault> {
    let mut pending = SmallVec::<[_; 8]>::new();
    for (peer, inbox) in peers(world).zip(inboxes.chunks_mut(INBOX_BYTES)) {
        pending.push(exchange.receive(peer, HEADER_SLOT, inbox)?);
    }
    peers(world).try_for_each(|peer| exchange.send(peer, HEADER_SLOT, own.0))?;
    meanwhile(exchange)?;
    let mut headers: SmallVec<[_; 8]> =
        exchange.finish(HEADER_SLOT, pending)?.map(|bytes| Header(bytes)).collect();
    headers.insert(world.rank(), own);
    match Header::disagreement(&headers, world.rank(), call) {
        Some(cause) => Err(Fault::Disagreement(cause)),
        None => Ok(headers),
    }
}
