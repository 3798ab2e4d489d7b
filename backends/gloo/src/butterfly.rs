//! Collectives in a logarithmic number of messages, each of which carries a proof of the call.
//!
//! In round `k`, a rank swaps with the one whose number differs in bit `k`, so after the last each has heard of
//! all. That needs a power of two of ranks. Each rank too many has a twin, which stands in for it.
//!
//! Every call starts with the same swaps, whatever it is and however large. A rank that meets another proof
//! voids its own, so by the last round either all ranks know that they agree, or all know that they do not.

use std::ops::Range;

use oarlock_cpu::wire::{Fold, Order, Scratch};
use oarlock_ir::World;
use oarlock_rendezvous::Symptom;
use smallvec::SmallVec;

use crate::mesh::Mesh;

/// The proof of a rank that knows of a disagreement.
const VOID: u64 = 0;
/// A message takes about as long as this many bytes more do.
const MESSAGE_WORTH: usize = 64 << 10;

/// Whom a rank swaps with.
pub(crate) struct Partners {
    rank: usize,
    size: usize,
    twin: Option<usize>,
    /// Empty for a rank that its twin stands in for.
    rounds: Vec<usize>,
}

impl Partners {
    /// Twins are neighbours, so that a rank always speaks for a stretch of ranks.
    pub fn of(world: World) -> Self {
        let (rank, size, rounds) = (world.rank(), world.size(), world.size().ilog2());
        let twins = size - (1 << rounds);
        let twin = (rank < 2 * twins).then_some(rank ^ 1);
        let seat = if twin.is_some() { rank / 2 } else { rank - twins };
        let rank_at = |seat: usize| seat + seat.min(twins);
        let rounds = if rank_at(seat) == rank { 0..rounds } else { 0..0 };
        Self { rank, size, twin, rounds: rounds.map(|round| rank_at(seat ^ (1 << round))).collect() }
    }

    pub fn all(&self) -> impl Iterator<Item = usize> {
        self.twin.into_iter().chain(self.rounds.iter().copied())
    }

    fn stand_in(&self) -> Option<usize> {
        self.twin.filter(|&twin| twin < self.rank)
    }

    /// The lower ranks' operand comes first, so that two partners get the same bits.
    fn order(&self, peer: usize) -> Order {
        if self.rank < peer { Order::OwnFirst } else { Order::OtherFirst }
    }
}

/// One collective. Each kind gives whether all ranks had the same digest; if not, none has a result.
pub(crate) struct Butterfly<'a> {
    mesh: &'a mut Mesh,
    partners: &'a Partners,
    proof: u64,
}

impl<'a> Butterfly<'a> {
    pub fn new(mesh: &'a mut Mesh, partners: &'a Partners, digest: u64) -> Self {
        Self { mesh, partners, proof: digest.max(VOID + 1) }
    }

    pub fn barrier(mut self) -> Result<bool, Symptom> {
        let partners = self.partners;
        partners.all().chain(partners.twin).try_for_each(|peer| self.give(peer, &mut []))?;
        Ok(self.agrees())
    }

    /// Appends to `all` what the other ranks have in theirs, in no set order.
    pub fn gather(mut self, all: &mut Vec<u8>, theirs: &mut Vec<u8>) -> Result<bool, Symptom> {
        let partners = self.partners;
        if let Some(twin) = partners.stand_in() {
            self.give(twin, all)?;
            all.clear();
            self.swap(twin, &mut [], |_, piece| all.extend_from_slice(piece))?;
            return Ok(self.agrees());
        }
        for peer in partners.all() {
            theirs.clear();
            let own = if Some(peer) == partners.twin { &mut [] } else { all.as_mut_slice() };
            self.swap(peer, own, |_, piece| theirs.extend_from_slice(piece))?;
            all.extend_from_slice(theirs);
        }
        partners.twin.into_iter().try_for_each(|twin| self.give(twin, all))?;
        Ok(self.agrees())
    }

    /// Recursive halving and doubling. While the data is large, partners each take half of it to reduce, and
    /// hand the results back at the end. The order of a sum depends on the number of ranks alone.
    pub fn all_reduce(mut self, data: &mut [u8], fold: Fold, scratch: &mut Scratch) -> Result<bool, Symptom> {
        let partners = self.partners;
        if let Some(twin) = partners.stand_in() {
            self.give(twin, data)?;
            self.swap(twin, &mut [], filling(data, <[u8]>::copy_from_slice))?;
            return Ok(self.agrees());
        }
        let combine =
            |peer| move |own: &mut [u8], theirs: &[u8]| (fold.apply)(own, theirs, partners.order(peer));
        if let (2, &[peer]) = (partners.size, &partners.rounds[..]) {
            // The partner's proof is everyone's, so its data can be used as it comes.
            self.swap(peer, data, combine(peer))?;
            return Ok(self.agrees());
        }

        // The data stays as it is until all ranks are known to agree.
        let totals = scratch.take(data.len());
        totals.copy_from_slice(data);
        if let Some(twin) = partners.twin {
            self.swap(twin, &mut [], filling(totals, combine(twin)))?;
        }
        let (mut kept, mut halvings) = (0..data.len(), SmallVec::<[_; 16]>::new());
        for (round, &peer) in partners.rounds.iter().enumerate() {
            let later_rounds = partners.rounds.len() - round - 1;
            if later_rounds * kept.len() / 2 <= MESSAGE_WORTH {
                self.swap(peer, &mut totals[kept.clone()], combine(peer))?;
                continue;
            }
            let halving = Halving::new(kept, fold.element_bytes, partners.rank < peer);
            let (own, other) = halving.split(totals);
            self.swap(peer, other, filling(own, combine(peer)))?;
            kept = halving.own();
            halvings.push((peer, halving));
        }
        if self.agrees() {
            data[kept.clone()].copy_from_slice(&totals[kept]);
            for (peer, halving) in halvings.into_iter().rev() {
                let (own, other) = halving.split(data);
                self.swap(peer, own, filling(other, <[u8]>::copy_from_slice))?;
            }
        }
        partners.twin.into_iter().try_for_each(|twin| self.give(twin, data))?;
        Ok(self.agrees())
    }

    fn agrees(&self) -> bool {
        self.proof != VOID
    }

    fn give(&mut self, peer: usize, own: &mut [u8]) -> Result<(), Symptom> {
        self.swap(peer, own, |_, _| {})
    }

    fn swap(
        &mut self,
        peer: usize,
        own: &mut [u8],
        take: impl FnMut(&mut [u8], &[u8]),
    ) -> Result<(), Symptom> {
        let own = if self.agrees() { own } else { &mut [] };
        if self.mesh.swap(peer, self.proof, own, take)? != self.proof {
            self.proof = VOID;
        }
        Ok(())
    }
}

/// Applies a swap's pieces to one stretch of `target` after another.
fn filling(mut target: &mut [u8], apply: impl Fn(&mut [u8], &[u8])) -> impl FnMut(&mut [u8], &[u8]) {
    move |_, piece| apply(target.split_off_mut(..piece.len()).expect("equal calls have equal sizes"), piece)
}

/// A stretch of bytes that two partners share out, between two elements.
struct Halving {
    whole: Range<usize>,
    middle: usize,
    is_lower: bool,
}

impl Halving {
    fn new(whole: Range<usize>, element_bytes: usize, is_lower: bool) -> Self {
        Self { middle: whole.start + whole.len() / element_bytes / 2 * element_bytes, whole, is_lower }
    }

    fn own(&self) -> Range<usize> {
        if self.is_lower { self.whole.start..self.middle } else { self.middle..self.whole.end }
    }

    /// This rank's half, and its partner's.
    fn split<'a>(&self, bytes: &'a mut [u8]) -> (&'a mut [u8], &'a mut [u8]) {
        let (lower, upper) = bytes[self.whole.clone()].split_at_mut(self.middle - self.whole.start);
        if self.is_lower { (lower, upper) } else { (upper, lower) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_ranks_pair_up_and_hear_of_all_exactly_once() {
        for size in 1..=130 {
            let all: Vec<_> = (0..size).map(|rank| Partners::of(World::new(rank, size).unwrap())).collect();
            let seated = || all.iter().filter(|own| own.stand_in().is_none());
            assert!(all.iter().all(|own| own.twin.is_none_or(|twin| all[twin].twin == Some(own.rank))));
            let mut heard: Vec<Vec<usize>> =
                all.iter().map(|own| [own.rank].into_iter().chain(own.twin).collect()).collect();
            for round in 0..size.ilog2() as usize {
                let before = heard.clone();
                for own in seated() {
                    let peer = own.rounds[round];
                    assert_eq!(all[peer].rounds[round], own.rank);
                    heard[own.rank] = [&before[own.rank.min(peer)][..], &before[own.rank.max(peer)]].concat();
                }
            }
            assert!(seated().all(|own| heard[own.rank].iter().copied().eq(0..size)), "{size} ranks");
        }
    }
}
