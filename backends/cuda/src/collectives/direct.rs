//! Collectives on one place's communication stream, with our own kernel and copies. What lies on
//! another GPU is copied over first.

use std::sync::Arc;

use anyhow::Result;
use oarlock_backend::{Args, Growable};
use oarlock_ir::CollectiveKind;
use smallvec::SmallVec;

use super::combine::Operands;
use super::exchange::Exchange;
use crate::driver::Address;
use crate::gpus::Gpus;
use crate::ops::ID_BYTES;
use crate::queue::{Queue, Scratch, Slice};

type Addresses = SmallVec<[Address; 8]>;

/// An address in one place's memory.
#[derive(Clone, Copy)]
struct Spot {
    address: Address,
    place: usize,
}

pub(super) struct Direct {
    queue: Queue,
    /// A slot for each place that is on another GPU.
    visitors: Scratch,
}

impl Direct {
    pub fn new(gpus: &Arc<Gpus>, place: usize) -> Self {
        Self { queue: Queue::communication(gpus, place), visitors: Scratch::default() }
    }

    pub fn run(&mut self, exchange: &Exchange, args: &mut Args<'_>) -> Result<()> {
        (0..exchange.variables.len()).try_for_each(|variable| match exchange.kind {
            CollectiveKind::Broadcast => self.broadcast(exchange, args, variable),
            CollectiveKind::Gather | CollectiveKind::AllGather => self.gather(exchange, args, variable),
            CollectiveKind::ReduceScatter => {
                let share = exchange.target_slice(args, variable, 0).count;
                (0..exchange.places).try_for_each(|place| {
                    self.reduce(exchange, args, variable, place * share, place..place + 1)
                })
            }
            _ => {
                exchange.check_same_lod(args, variable)?;
                self.reduce(exchange, args, variable, 0, exchange.targets())
            }
        })
    }

    fn is_near(&self, place: usize) -> bool {
        self.queue.gpus.places[place].gpu == self.queue.gpu()
    }

    fn copy(&self, from: Spot, to: Spot, bytes: usize) -> Result<()> {
        let is_near = self.is_near(from.place) && self.is_near(to.place);
        let copy = if is_near { Queue::copy_nearby } else { Queue::copy };
        copy(&self.queue, from.address, to.address, bytes)
    }

    /// Fills the `targets` from the sources' elements that begin at `first`.
    fn reduce(
        &mut self,
        exchange: &Exchange,
        args: &Args<'_>,
        variable: usize,
        first: usize,
        targets: std::ops::Range<usize>,
    ) -> Result<()> {
        let (dtype, count) = (
            exchange.variables[variable].dtype(),
            exchange.target_slice(args, variable, targets.start).count,
        );
        let (bytes, far) =
            (count * dtype.size(), (0..exchange.places).filter(|&place| !self.is_near(place)).count());
        let slots = if far == 0 { 0 } else { self.visitors.reserve(&self.queue, far * bytes)? };
        let (mut sources, mut slot) = (Addresses::new(), slots);
        for place in 0..exchange.places {
            let source = exchange.source_slice(args, variable, place).address + (first * dtype.size()) as u64;
            if self.is_near(place) {
                sources.push(source);
            } else {
                self.queue.copy(source, slot, bytes)?;
                sources.push(slot);
                slot += bytes as u64;
            }
        }
        let address = |place| exchange.target_slice(args, variable, place).address;
        let mut near: Addresses = targets.clone().filter(|&place| self.is_near(place)).map(address).collect();
        if near.is_empty() {
            near.push(slots);
        }
        let operands = Operands { sources: &sources, targets: &near, count, divisor: exchange.places };
        exchange.arithmetic(variable).combine(&self.queue, operands)?;
        targets
            .filter(|&place| !self.is_near(place))
            .try_for_each(|place| self.queue.copy(near[0], address(place), bytes))
    }

    fn broadcast(&self, exchange: &Exchange, args: &mut Args<'_>, variable: usize) -> Result<()> {
        let (ty, root) = (&exchange.variables[variable], exchange.root);
        let shape = ty.is_growable().then(|| {
            let source = exchange.growable_source(args, variable, root);
            (source.rows(), source.lod().clone(), source.ids_address() as Address)
        });
        for place in (0..exchange.places).filter(|&place| place != root) {
            if let Some((rows, lod, ids)) = &shape {
                let target = args.growable_output(exchange.target(variable, place));
                // Growing copies the old rows on the compute stream, which this one does not wait for.
                target.resize(0)?;
                if ty.is_sparse() {
                    target.resize(*rows)?;
                    let to = Spot { address: target.ids_address() as Address, place };
                    self.copy(Spot { address: *ids, place: root }, to, rows * ID_BYTES)?;
                } else {
                    target.set_lod(lod)?;
                }
            }
            let (source, target) =
                (exchange.source_slice(args, variable, root), exchange.target_slice(args, variable, place));
            let to = Spot { address: target.address, place };
            self.copy(Spot { address: source.address, place: root }, to, source.count * ty.dtype().size())?;
        }
        Ok(())
    }

    fn gather(&self, exchange: &Exchange, args: &mut Args<'_>, variable: usize) -> Result<()> {
        let (ty, inputs) =
            (&exchange.variables[variable], variable * exchange.places..(variable + 1) * exchange.places);
        for place in exchange.targets() {
            if ty.is_growable() {
                let sources: SmallVec<[_; 8]> =
                    inputs.clone().map(|input| args.growable_input(input)).collect();
                let target = args.growable_output(exchange.target(variable, place));
                // As in `broadcast`.
                target.resize(0)?;
                if ty.is_sparse() {
                    target.resize(sources.iter().map(|source| source.rows()).sum())?;
                    let ids = |from: &&Growable| Slice {
                        address: from.ids_address() as Address,
                        count: from.rows(),
                    };
                    let to = Spot { address: target.ids_address() as Address, place };
                    self.concatenate(sources.iter().map(ids), ID_BYTES, to)?;
                } else {
                    target.build_lod(|lod| {
                        sources.iter().for_each(|from| lod.append(from.lod(), 0..from.lod().sequences()))
                    })?;
                }
            }
            let sources = (0..exchange.places).map(|source| exchange.source_slice(args, variable, source));
            let to = Spot { address: exchange.target_slice(args, variable, place).address, place };
            self.concatenate(sources, ty.dtype().size(), to)?;
        }
        Ok(())
    }

    /// Copies a slice from each place, end to end. Their elements have `size` bytes.
    fn concatenate(&self, slices: impl Iterator<Item = Slice>, size: usize, mut to: Spot) -> Result<()> {
        for (place, Slice { address, count }) in slices.enumerate() {
            self.copy(Spot { address, place }, to, count * size)?;
            to.address += (count * size) as u64;
        }
        Ok(())
    }
}
