//! Collectives on one place's communication stream, with our own kernel and copies. What lies on
//! another GPU is copied over first.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use oarlock_backend::Args;
use oarlock_exchange::Exchange;
use oarlock_ir::{CollectiveKind, World};
use smallvec::SmallVec;

use super::combine::{Arithmetic, Operands};
use super::exchange::{Shape, source, target};
use crate::driver::Address;
use crate::gpus::Gpus;
use crate::ops::ID_BYTES;
use crate::queue::{Queue, Scratch, Slice};

type Addresses = SmallVec<[Address; 8]>;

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
            _ if !exchange.reduces() => self.join(exchange, args, variable),
            CollectiveKind::ReduceScatter => exchange
                .targets()
                .try_for_each(|place| self.reduce(exchange, args, variable, place..place + 1)),
            _ => {
                exchange.check_same_lod(args, variable)?;
                self.reduce(exchange, args, variable, exchange.targets())
            }
        })
    }

    fn is_near(&self, place: usize) -> bool {
        self.queue.gpus.places[place].gpu == self.queue.gpu()
    }

    /// Fills `targets`, which all want the same elements of the result.
    fn reduce(
        &mut self,
        exchange: &Exchange,
        args: &Args<'_>,
        variable: usize,
        targets: Range<usize>,
    ) -> Result<()> {
        let dtype = exchange.variables[variable].dtype();
        let first = exchange.result_start(World::ALONE, variable, targets.start);
        let count = target(exchange, args, variable, targets.start).count;
        let (bytes, far) =
            (count * dtype.size(), exchange.sources().filter(|&place| !self.is_near(place)).count());
        let slots = if far == 0 { 0 } else { self.visitors.reserve(&self.queue, far * bytes)? };
        let (mut sources, mut slot) = (Addresses::new(), slots);
        for place in 0..exchange.places {
            let source = source(exchange, args, variable, place).address + (first * dtype.size()) as u64;
            if self.is_near(place) {
                sources.push(source);
            } else {
                self.queue.copy(source, slot, bytes)?;
                sources.push(slot);
                slot += bytes as u64;
            }
        }
        let address = |place| target(exchange, args, variable, place).address;
        let mut near: Addresses = targets.clone().filter(|&place| self.is_near(place)).map(address).collect();
        if near.is_empty() {
            near.push(slots);
        }
        let operands = Operands { sources: &sources, targets: &near, count, divisor: exchange.places };
        Arithmetic::of(exchange, variable).combine(&self.queue, operands)?;
        targets
            .filter(|&place| !self.is_near(place))
            .try_for_each(|place| self.queue.copy(near[0], address(place), bytes))
    }

    /// Gives each target the values of all sources, end to end.
    fn join(&self, exchange: &Exchange, args: &mut Args<'_>, variable: usize) -> Result<()> {
        let ty = &exchange.variables[variable];
        let (mut shapes, mut ids) = (SmallVec::<[_; 8]>::new(), SmallVec::<[_; 8]>::new());
        for place in exchange.sources().filter(|_| ty.is_growable()) {
            let value = exchange.growable_source(args, variable, place);
            shapes.push(Shape::of(value));
            ids.push((place, Slice { address: value.ids_address() as Address, count: value.rows() }));
        }
        let shape = Shape::joined(&shapes);
        // The root of a broadcast has its result already.
        let is_done = |place| exchange.kind == CollectiveKind::Broadcast && place == exchange.root;
        for place in exchange.targets().filter(|&place| !is_done(place)) {
            if ty.is_growable() {
                let value = args.growable_output(exchange.target(variable, place));
                shape.impose_on(value)?;
                if ty.is_sparse() {
                    self.concatenate(ids.iter().copied(), ID_BYTES, place, value.ids_address() as Address)?;
                }
            }
            let values = exchange.sources().map(|from| (from, source(exchange, args, variable, from)));
            self.concatenate(
                values,
                ty.dtype().size(),
                place,
                target(exchange, args, variable, place).address,
            )?;
        }
        Ok(())
    }

    /// Copies slices, each given with its place, end to end to `place`. Their elements have `size` bytes.
    fn concatenate(
        &self,
        slices: impl Iterator<Item = (usize, Slice)>,
        size: usize,
        place: usize,
        mut to: Address,
    ) -> Result<()> {
        for (from, Slice { address, count }) in slices {
            let copy =
                if self.is_near(from) && self.is_near(place) { Queue::copy_nearby } else { Queue::copy };
            copy(&self.queue, address, to, count * size)?;
            to += (count * size) as u64;
        }
        Ok(())
    }
}
