//! Collectives between CUDA places. Each is one part, which sees all variables on all places.

mod direct;
mod nccl;
pub(crate) mod ranks;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use oarlock_backend::{Args, Collective, Communicator, Growable, Kernel, Operand, Part, Reduction, Span};
use oarlock_ir::{CollectiveKind, Place, VarType};

use self::direct::Direct;
use crate::context::CudaContext;
use crate::gpus::Gpus;
use crate::ops::{input, output};
use crate::queue::Slice;

pub(crate) struct CudaCommunicator(pub Arc<Gpus>);

impl CudaCommunicator {
    fn check_places(&self, collective: &Collective<'_>) -> Result<()> {
        for (place, context) in collective.contexts().iter().enumerate() {
            let queue = &CudaContext::of(context)?.queue;
            ensure!(
                Arc::ptr_eq(&queue.gpus, &self.0) && queue.place == place,
                "place {place} is another communicator's"
            );
        }
        Ok(())
    }
}

impl Communicator for CudaCommunicator {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        let gpus = Arc::clone(&self.0);
        ensure!(!collective.spans_ranks(), "the CUDA communicator connects the places of one process only");
        self.check_places(collective)?;
        let exchange = Exchange::new(collective)?;
        let uses_nccl =
            gpus.settings.uses_nccl() && gpus.places.len() == exchange.places && nccl::can_do(&exchange);
        if !uses_nccl && exchange.places == 1 && exchange.is_in_place() {
            return Ok(Kernel::from_parts([]));
        }
        let (places, root, variables) = (exchange.places, exchange.root, 0..exchange.variables.len());
        let reads: Vec<usize> =
            variables.clone().flat_map(|variable| exchange.read_inputs(variable)).collect();
        let writes = 0..variables.len() * exchange.outputs_each();
        let (mut direct, mut calls) = (Direct::new(&gpus, root), Vec::new());
        let part = Part::new(move |args| {
            match uses_nccl {
                true => nccl::run(&gpus, &exchange, args, &mut calls)?,
                false => direct.run(&exchange, args)?,
            }
            if gpus.settings.waits_after_collectives { gpus.drain_all() } else { Ok(()) }
        });
        let part = reads.into_iter().fold(part, |part, input| part.reads(Operand::Input(input), Span::Whole));
        let part = writes.fold(part, |part, output| part.writes(output, Span::Whole));
        // The engine keeps parts that span places in one order.
        Ok(Kernel::from_parts([if uses_nccl {
            Place::all(places).fold(part, Part::on)
        } else {
            part.on(Place(root))
        }]))
    }
}

/// A collective, and where its part finds each place's operands.
struct Exchange {
    kind: CollectiveKind,
    reduction: Reduction,
    root: usize,
    places: usize,
    variables: Vec<VarType>,
}

impl Exchange {
    fn new(collective: &Collective<'_>) -> Result<Self> {
        use CollectiveKind::{AllGather, AllReduce, Broadcast, Gather, Reduce, ReduceScatter};
        let kind = collective.kind();
        if !matches!(kind, AllReduce | Reduce | Broadcast | Gather | AllGather | ReduceScatter) {
            bail!("the CUDA communicator has no {kind:?}");
        }
        let (root, places) = (collective.root().0, collective.contexts().len());
        Ok(Self {
            kind,
            reduction: collective.reduction(),
            root,
            places,
            variables: collective.variables().to_vec(),
        })
    }

    fn is_in_place(&self) -> bool {
        matches!(self.kind, CollectiveKind::AllReduce | CollectiveKind::Reduce | CollectiveKind::Broadcast)
    }

    fn outputs_each(&self) -> usize {
        if matches!(self.kind, CollectiveKind::Reduce | CollectiveKind::Gather) { 1 } else { self.places }
    }

    /// The op's inputs that are not changed in place, which are the part's inputs.
    fn read_inputs(&self, variable: usize) -> impl Iterator<Item = usize> {
        let is_read = move |&place: &usize| matches!(self.source(variable, place), Operand::Input(_));
        (0..self.places).filter(is_read).map(move |place| variable * self.places + place)
    }

    /// The part's operand that holds a place's contribution.
    fn source(&self, variable: usize, place: usize) -> Operand {
        match self.kind {
            CollectiveKind::AllReduce | CollectiveKind::Broadcast => {
                Operand::Output(variable * self.places + place)
            }
            CollectiveKind::Reduce if place == self.root => Operand::Output(variable),
            CollectiveKind::Reduce => {
                Operand::Input(variable * (self.places - 1) + place - usize::from(place > self.root))
            }
            _ => Operand::Input(variable * self.places + place),
        }
    }

    /// The places that get a result.
    fn targets(&self) -> Range<usize> {
        if self.outputs_each() == 1 { self.root..self.root + 1 } else { 0..self.places }
    }

    /// The part's output on one of those places.
    fn target(&self, variable: usize, place: usize) -> usize {
        variable * self.outputs_each() + place - self.targets().start
    }

    fn source_slice(&self, args: &Args<'_>, variable: usize, place: usize) -> Slice {
        match self.source(variable, place) {
            Operand::Input(index) => input(args, index),
            Operand::Output(index) => output(args, index),
        }
    }

    fn target_slice(&self, args: &Args<'_>, variable: usize, place: usize) -> Slice {
        output(args, self.target(variable, place))
    }

    fn growable_source<'a>(&self, args: &'a mut Args<'_>, variable: usize, place: usize) -> &'a Growable {
        match self.source(variable, place) {
            Operand::Input(index) => args.growable_input(index),
            Operand::Output(index) => args.growable_output(index),
        }
    }

    /// Sequences can be combined only if they are alike on every place.
    fn check_same_lod(&self, args: &mut Args<'_>, variable: usize) -> Result<()> {
        if !self.variables[variable].is_growable() {
            return Ok(());
        }
        let first = self.growable_source(args, variable, 0).lod().clone();
        for place in 1..self.places {
            let lod = self.growable_source(args, variable, place).lod();
            ensure!(
                *lod == first,
                "the LoD is {:?} on place {place}, but {:?} on place 0",
                lod.levels(),
                first.levels()
            );
        }
        Ok(())
    }
}
