//! Lowers a graph's collectives across ranks: within the process, then across, then back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Error, Result};
use oarlock_backend::{Collective, Communicator, Kernel, Operand, Part, Reduction, Span};
use oarlock_cpu::InProcessCommunicator;
use oarlock_cpu::wire::Arithmetic;
use oarlock_exchange::{Exchange, lower_on_host};
use oarlock_ir::{CollectiveKind, Place, World};

use crate::GlooContext;
use crate::ring::{Fault, Ring};

struct GlooCommunicator {
    context: GlooContext,
    /// The current run's number, from 1. The executor orders a run's parts after its start.
    step: Arc<AtomicU64>,
}

impl GlooContext {
    /// What makes a runtime of CPU places span the ranks. It uses ring 0.
    pub fn communicator(&self) -> Arc<dyn Communicator> {
        Arc::new(GlooCommunicator { context: self.clone(), step: Arc::default() })
    }
}

impl Communicator for GlooCommunicator {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        lower_on_host(collective, |exchange| {
            let (context, step) = (self.context.clone(), Arc::clone(&self.step));
            let caller = Caller { context, step, description: exchange.describe(0) };
            if exchange.reduces() {
                reduce(collective, &exchange, caller)
            } else if exchange.kind == CollectiveKind::Broadcast && !exchange.variables[0].is_growable() {
                broadcast(collective, &exchange, caller)
            } else {
                Ok(vec![exchange.joining_part(self.world(), move |own, all| {
                    caller.call("", |ring| ring.gather(own, all))
                })])
            }
        })
    }

    fn world(&self) -> World {
        self.context.0.world
    }

    fn begin_run(&self) {
        self.step.fetch_add(1, Ordering::Relaxed);
    }

    fn abandon(&self, error: &Error) {
        self.context.give_up(error);
    }
}

/// One remote part's way to the other ranks.
struct Caller {
    context: GlooContext,
    step: Arc<AtomicU64>,
    description: String,
}

impl Caller {
    /// The step is part of the call, so ranks whose conditions differ cannot pair up wrongly.
    fn call(&self, detail: &str, work: impl FnOnce(&mut Ring) -> Result<(), Fault>) -> Result<()> {
        let step = self.step.load(Ordering::Relaxed);
        self.context.call(0, &format_args!("step {step}, {}{detail}", self.description), work)
    }
}

/// Where rounding at each step loses nothing, the places are reduced to the root, the ranks' roots are
/// all-reduced in place, and an all-reduce then broadcasts the result. Otherwise one part does it all.
fn reduce(collective: &Collective<'_>, exchange: &Exchange, caller: Caller) -> Result<Vec<Part>> {
    let Exchange { kind, reduction, places, skipped, .. } = *exchange;
    let ty = &exchange.variables[0];
    let arithmetic = Arithmetic::select(ty.dtype(), reduction)?;
    let is_plain = kind != CollectiveKind::ReduceScatter && reduction != Reduction::Mean && !ty.is_growable();
    let Some(fold) = arithmetic.exact.filter(|_| is_plain) else {
        let world = caller.context.0.world;
        return Ok(vec![exchange.reducing_part(world, arithmetic, move |exchange, args, lod, totals| {
            (arithmetic.widen)(totals, exchange.source_bytes(args, 0));
            (1..places).for_each(|place| (arithmetic.accumulate)(totals, exchange.source_bytes(args, place)));
            caller.call(lod, |ring| ring.all_reduce(totals, arithmetic.wide))
        })]);
    };

    let (is_all, root) = (kind == CollectiveKind::AllReduce, exchange.targets().start);
    let total = exchange.target(skipped, root);
    let mut parts = local(collective, exchange, CollectiveKind::Reduce, root, |operand| match operand {
        Operand::Input(place) if is_all => Operand::Output(skipped * places + place),
        Operand::Input(place) => Operand::Input(skipped * places + place),
        Operand::Output(_) => Operand::Output(total),
    })?;
    let across = Part::new(move |args| caller.call("", |ring| ring.all_reduce(args.output_bytes(0), fold)));
    parts.push(across.writes(total, Span::Whole).on(Place(root)).remote());
    if is_all {
        parts.extend(local_broadcast(collective, exchange, root)?);
    }
    Ok(parts)
}

/// A dense value goes from rank 0's root to every rank's, and from there to the other places.
fn broadcast(collective: &Collective<'_>, exchange: &Exchange, caller: Caller) -> Result<Vec<Part>> {
    let Exchange { root, skipped, .. } = *exchange;
    let across = Part::new(move |args| caller.call("", |ring| ring.broadcast(args.output_bytes(0), 0)));
    let across = across.writes(exchange.target(skipped, root), Span::Whole).on(Place(root)).remote();
    Ok([across].into_iter().chain(local_broadcast(collective, exchange, root)?).collect())
}

fn local_broadcast(collective: &Collective<'_>, exchange: &Exchange, root: usize) -> Result<Vec<Part>> {
    let rename = |(Operand::Input(place) | Operand::Output(place))| {
        Operand::Output(exchange.target(exchange.skipped, place))
    };
    local(collective, exchange, CollectiveKind::Broadcast, root, rename)
}

/// An in-process collective on the exchange's variable alone, with `rename` from its operands to the op's.
fn local(
    collective: &Collective<'_>,
    exchange: &Exchange,
    kind: CollectiveKind,
    root: usize,
    rename: impl Fn(Operand) -> Operand,
) -> Result<Vec<Part>> {
    let local = collective.local(kind, Place(root), &exchange.variables);
    let parts = InProcessCommunicator::default().lower(&local)?.into_parts();
    Ok(parts.map(|part| part.map_operands(&rename)).collect())
}
