//! Collectives on one place's communication stream, with our own kernel and copies. What lies on
//! another GPU is copied over first.

use std::sync::Arc;

use anyhow::{Result, bail};
use oarlock_backend::{Args, Reduction};
use oarlock_ir::{CollectiveKind, DType};
use smallvec::SmallVec;

use super::Exchange;
use crate::gpus::Gpus;
use crate::ops::ID_BYTES;
use crate::queue::{Queue, Scratch};
use crate::seam::Address;
use crate::settings::MAX_PLACES;

type Addresses = SmallVec<[Address; 8]>;

/// Combines `count` elements of each source into each target. A mean divides by `divisor`.
pub(super) fn combine(
    queue: &Queue,
    (dtype, reduction, divisor): (DType, Reduction, usize),
    sources: &[Address],
    targets: &[Address],
    count: usize,
) -> Result<()> {
    let name = match dtype {
        DType::F16 => "combine_f16",
        DType::BF16 => "combine_bf16",
        DType::F32 => "combine_f32",
        DType::F64 => "combine_f64",
        DType::I32 => "combine_i32",
        DType::I64 => "combine_i64",
        _ => bail!("{dtype} values cannot be reduced"),
    };
    let known = [Reduction::Sum, Reduction::Mean, Reduction::Min, Reduction::Max];
    let Some(reduction) = known.iter().position(|&known| known == reduction) else {
        bail!("CUDA has no {} reduction", reduction.name());
    };
    let padding = |used: &[Address]| &[0; MAX_PLACES][used.len()..];
    let rest = [sources.len(), targets.len(), count, reduction, divisor].map(|number| number as u64);
    queue.for_each(name, count, &[sources, padding(sources), targets, padding(targets), &rest])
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

    fn copy(
        &self,
        (from, source): (Address, usize),
        (to, target): (Address, usize),
        bytes: usize,
    ) -> Result<()> {
        let copy =
            if self.is_near(source) && self.is_near(target) { Queue::copy_nearby } else { Queue::copy };
        copy(&self.queue, from, to, bytes)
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
        combine(&self.queue, (dtype, exchange.reduction, exchange.places), &sources, &near, count)?;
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
                    self.copy((*ids, root), (target.ids_address() as Address, place), rows * ID_BYTES)?;
                } else {
                    target.set_lod(lod)?;
                }
            }
            let (source, target) =
                (exchange.source_slice(args, variable, root), exchange.target_slice(args, variable, place));
            self.copy((source.address, root), (target.address, place), source.count * ty.dtype().size())?;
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
                    let ids = sources
                        .iter()
                        .map(|source| (source.ids_address() as Address, source.rows() * ID_BYTES));
                    self.concatenate(ids, (target.ids_address() as Address, place))?;
                } else {
                    target.build_lod(|lod| {
                        sources.iter().for_each(|from| lod.append(from.lod(), 0..from.lod().sequences()))
                    })?;
                }
            }
            let sources = (0..exchange.places).map(|source| exchange.source_slice(args, variable, source));
            let values = sources.map(|source| (source.address, source.count * ty.dtype().size()));
            self.concatenate(values, (exchange.target_slice(args, variable, place).address, place))?;
        }
        Ok(())
    }

    /// `pieces` are an address and a number of bytes on each place.
    fn concatenate(
        &self,
        pieces: impl Iterator<Item = (Address, usize)>,
        (mut to, target): (Address, usize),
    ) -> Result<()> {
        for (place, (from, bytes)) in pieces.enumerate() {
            self.copy((from, place), (to, target), bytes)?;
            to += bytes as u64;
        }
        Ok(())
    }
}
