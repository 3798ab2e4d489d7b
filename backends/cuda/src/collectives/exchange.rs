//! A collective on CUDA places is a single part, which sees all variables on all places. An
//! [`Exchange`] makes that part, and says where among its operands each place's values are.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oarlock_backend::internal::Ticket;
use oarlock_backend::{Args, Collective, Growable, Memory, Operand, Part, Reduction, Span};
use oarlock_ir::{CollectiveKind, Place, VarType};

use super::combine::Arithmetic;
use crate::context::CudaContext;
use crate::gpus::Gpus;
use crate::guard::Expected;
use crate::ops::{input, output};
use crate::queue::Slice;

/// A collective, and where its part finds each place's operands.
pub(super) struct Exchange {
    pub kind: CollectiveKind,
    pub reduction: Reduction,
    pub root: usize,
    pub places: usize,
    pub variables: Vec<VarType>,
    pub gpus: Arc<Gpus>,
    memories: Vec<Arc<dyn Memory>>,
    ticket: Ticket,
}

impl Exchange {
    /// Refuses a collective whose places are not those of `gpus`, in their order.
    pub fn new(gpus: &Arc<Gpus>, collective: &Collective<'_>) -> Result<Self> {
        use CollectiveKind::{AllGather, AllReduce, Broadcast, Gather, Reduce, ReduceScatter};
        let kind = collective.kind();
        if !matches!(kind, AllReduce | Reduce | Broadcast | Gather | AllGather | ReduceScatter) {
            bail!("the CUDA communicator has no {kind:?}");
        }
        for (place, context) in collective.contexts().iter().enumerate() {
            let queue = &CudaContext::of(context)?.queue;
            ensure!(
                Arc::ptr_eq(&queue.gpus, gpus) && queue.place == place,
                "place {place} is another communicator's"
            );
        }
        let (root, places) = (collective.root().0, collective.contexts().len());
        Ok(Self {
            kind,
            reduction: collective.reduction(),
            root,
            places,
            variables: collective.variables().to_vec(),
            gpus: Arc::clone(gpus),
            memories: collective.contexts().iter().map(|context| Arc::clone(context.memory())).collect(),
            ticket: collective.into(),
        })
    }

    /// The part in which `run` enqueues the exchange, on the communication streams of `places`.
    pub fn into_part(
        self,
        places: Range<usize>,
        mut run: impl FnMut(&Self, &mut Args<'_>) -> Result<()> + Send + 'static,
    ) -> Part {
        let (variables, ticket, guard) = (0..self.variables.len(), self.ticket, self.guard());
        let writes = 0..variables.len() * self.outputs_each();
        let reads: Vec<usize> = variables.flat_map(|variable| self.read_inputs(variable)).collect();
        let part = Part::new(move |args| {
            run(&self, args)?;
            if self.gpus.settings.waits_after_collectives { self.gpus.drain_all() } else { Ok(()) }
        });
        let part = reads.into_iter().fold(part, |part, input| part.reads(Operand::Input(input), Span::Whole));
        let part = writes.fold(part, |part, output| part.writes(output, Span::Whole));
        // SAFETY: `new` found the places to be ours, and an exchange stays within the operands that the
        // collective describes, given growable values that the guard accepts.
        unsafe { ticket.vouch_for(places.map(Place).fold(part, Part::on), guard) }
    }

    /// Checks the growable sources and targets.
    fn guard(&self) -> impl Fn(&mut Args<'_>) -> Result<()> + Send + use<> {
        let (mut sources, mut targets) = (Vec::new(), Vec::new());
        for (variable, ty) in self.variables.iter().enumerate() {
            for (place, memory) in self.memories.iter().enumerate() {
                // No collective takes rows of the batch.
                let Some(expected) = Expected::of(ty, memory, 0) else { break };
                if self.targets().contains(&place) {
                    targets.push((self.target(variable, place), expected.clone()));
                }
                if self.kind != CollectiveKind::Broadcast || place == self.root {
                    sources.push((self.source(variable, place), expected));
                }
            }
        }
        move |args| {
            for (operand, expected) in &sources {
                expected.check_contents(growable(args, *operand)).context("an input is damaged")?;
            }
            targets.iter().try_for_each(|(output, expected)| {
                expected.check_room(args.growable_output(*output)).context("an output is damaged")
            })
        }
    }

    /// How the places' elements of a variable are combined.
    pub fn arithmetic(&self, variable: usize) -> Arithmetic {
        Arithmetic { dtype: self.variables[variable].dtype(), reduction: self.reduction }
    }

    pub fn is_in_place(&self) -> bool {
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
    pub fn targets(&self) -> Range<usize> {
        if self.outputs_each() == 1 { self.root..self.root + 1 } else { 0..self.places }
    }

    /// The part's output on one of those places.
    pub fn target(&self, variable: usize, place: usize) -> usize {
        variable * self.outputs_each() + place - self.targets().start
    }

    pub fn source_slice(&self, args: &Args<'_>, variable: usize, place: usize) -> Slice {
        match self.source(variable, place) {
            Operand::Input(index) => input(args, index),
            Operand::Output(index) => output(args, index),
        }
    }

    pub fn target_slice(&self, args: &Args<'_>, variable: usize, place: usize) -> Slice {
        output(args, self.target(variable, place))
    }

    pub fn growable_source<'a>(&self, args: &'a mut Args<'_>, variable: usize, place: usize) -> &'a Growable {
        growable(args, self.source(variable, place))
    }

    /// Sequences can be combined only if they are alike on every place.
    pub fn check_same_lod(&self, args: &mut Args<'_>, variable: usize) -> Result<()> {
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

fn growable<'a>(args: &'a mut Args<'_>, operand: Operand) -> &'a Growable {
    match operand {
        Operand::Input(index) => args.growable_input(index),
        Operand::Output(index) => args.growable_output(index),
    }
}
