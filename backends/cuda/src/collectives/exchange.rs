//! A collective on CUDA places is a single part, which sees all variables on all places. This module makes
//! that part, and gives its operands as addresses.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_backend::internal::Ticket;
use oarlock_backend::{Args, Collective, Growable, Lod, Operand, Part};
use oarlock_exchange::Exchange;
use oarlock_ir::Place;

use crate::context::CudaContext;
use crate::gpus::Gpus;
use crate::guard::Expected;
use crate::ops::{input, output};
use crate::queue::Slice;

/// Refuses a collective whose places are not those of `gpus`, in their order.
pub(super) fn accept(gpus: &Arc<Gpus>, collective: &Collective<'_>) -> Result<Exchange> {
    for (place, context) in collective.contexts().iter().enumerate() {
        let queue = &CudaContext::of(context)?.queue;
        let is_ours = Arc::ptr_eq(&queue.gpus, gpus) && queue.place == place;
        ensure!(is_ours, "place {place} is another communicator's");
    }
    Exchange::new(collective)
}

/// The part in which `run` enqueues a collective, on the communication streams of `places`.
pub(super) fn part(
    gpus: &Arc<Gpus>,
    collective: &Collective<'_>,
    places: Range<usize>,
    mut run: impl FnMut(&Exchange, &mut Args<'_>) -> Result<()> + Send + 'static,
) -> Result<Part> {
    let exchange = accept(gpus, collective)?;
    let (gpus, own) = (Arc::clone(gpus), exchange.clone());
    let part = exchange.with_operands(Part::new(move |args| {
        run(&own, args)?;
        if gpus.settings.waits_after_collectives && !gpus.rehearsals.is_on() {
            gpus.drain_all()
        } else {
            Ok(())
        }
    }));
    let part = places.map(Place).fold(part, Part::on);
    // SAFETY: `accept` found the places to be ours, and an exchange stays within the operands that the
    // collective describes, given growable values that the guard accepts.
    Ok(unsafe { Ticket::from(collective).vouch_for(part, guard(exchange, collective)) })
}

/// Checks the growable sources and targets.
fn guard(exchange: Exchange, collective: &Collective<'_>) -> impl Fn(&mut Args<'_>) -> Result<()> + use<> {
    let mut growables = Vec::new();
    for (variable, ty) in exchange.variables.iter().enumerate() {
        for (place, context) in collective.contexts().iter().enumerate() {
            // No collective takes rows of the batch.
            growables.extend(Expected::of(ty, context.memory(), 0).map(|it| (variable, place, it)));
        }
    }
    move |args| {
        for &(variable, place, ref expected) in &growables {
            if exchange.sources().contains(&place) {
                let source = exchange.growable_source(args, variable, place);
                expected.check_contents(source).context("an input is damaged")?;
            }
            if exchange.targets().contains(&place) {
                let target = args.growable_output(exchange.target(variable, place));
                expected.check_room(target).context("an output is damaged")?;
            }
        }
        Ok(())
    }
}

/// The elements that a place contributes.
pub(super) fn source(exchange: &Exchange, args: &Args<'_>, variable: usize, place: usize) -> Slice {
    match exchange.source(variable, place) {
        Operand::Input(index) => input(args, index),
        Operand::Output(index) => output(args, index),
    }
}

/// The elements of a place's result.
pub(super) fn target(exchange: &Exchange, args: &Args<'_>, variable: usize, place: usize) -> Slice {
    output(args, exchange.target(variable, place))
}

/// The size of one place's value.
#[derive(Clone, Default)]
pub(super) struct Shape {
    pub rows: usize,
    pub lod: Lod,
}

impl Shape {
    pub fn of(value: &Growable) -> Self {
        Self { rows: value.rows(), lod: value.lod().clone() }
    }

    /// The shape of values joined along axis 0.
    pub fn joined(shapes: &[Self]) -> Self {
        let mut lod = Lod::default();
        lod.reset(shapes.first().map_or(0, |shape| shape.lod.levels().len()));
        shapes.iter().for_each(|shape| lod.append(&shape.lod, 0..shape.lod.sequences()));
        Self { rows: shapes.iter().map(|shape| shape.rows).sum(), lod }
    }

    /// Gives this shape to a value that is about to be overwritten.
    pub fn impose_on(&self, value: &mut Growable) -> Result<()> {
        // Growing copies the old rows on the compute stream, which the collective does not wait for.
        value.resize(0)?;
        if value.var_type().is_sparse() { value.resize(self.rows) } else { value.set_lod(&self.lod) }
    }
}
