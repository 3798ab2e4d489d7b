//! Lowers a graph's collectives across ranks: within the process, then across, then back.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Error, Result, bail, ensure};
use oarlock_backend::{Args, Collective, Communicator, Kernel, Lod, Operand, Part, Reduction, Span};
use oarlock_cpu::InProcessCommunicator;
use oarlock_cpu::wire::{Arithmetic, Joined, Packed, Scratch};
use oarlock_ir::{CollectiveKind, Place, VarType, World};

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
        if !collective.spans_ranks() {
            return InProcessCommunicator::default().lower(collective);
        }
        if let Some(context) = collective.contexts().iter().find(|context| !context.memory().is_host()) {
            bail!("Gloo cannot reach the memory of {}", context.device());
        }
        let mut parts = Vec::new();
        for (index, ty) in collective.variables().iter().enumerate() {
            let variable =
                Variable { communicator: self, collective, index, ty, places: collective.contexts().len() };
            parts.extend(match collective.kind() {
                CollectiveKind::AllReduce | CollectiveKind::Reduce => variable.reduce()?,
                CollectiveKind::ReduceScatter => vec![variable.reduce_scatter()?],
                CollectiveKind::Broadcast => variable.broadcast()?,
                CollectiveKind::Gather | CollectiveKind::AllGather => vec![variable.gather()],
                other => bail!("the Gloo communicator has no {other:?}"),
            });
        }
        Ok(Kernel::from_parts(parts))
    }

    fn world(&self) -> World {
        self.context.own_world()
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
    fn call(&self, detail: &dyn Display, work: impl FnOnce(&mut Ring) -> Result<(), Fault>) -> Result<()> {
        let step = self.step.load(Ordering::Relaxed);
        self.context.call(0, &format_args!("step {step}, {}{detail}", self.description), work)
    }
}

/// One of a collective's variables.
struct Variable<'a> {
    communicator: &'a GlooCommunicator,
    collective: &'a Collective<'a>,
    index: usize,
    ty: &'a VarType,
    places: usize,
}

impl Variable<'_> {
    fn caller(&self) -> Caller {
        use CollectiveKind::{AllGather, Broadcast, Gather};
        let Self { collective, ty, places, .. } = self;
        let copies = matches!(collective.kind(), AllGather | Broadcast | Gather);
        let action = if copies { "copy" } else { collective.reduction().name() };
        let places = if *places == 1 { "1 place".to_owned() } else { format!("{places} places") };
        // The label comes last, as a long one is cut short in the header.
        let description = format!("{action} of {ty} on {places}, for {}", collective.label());
        Caller {
            context: self.communicator.context.clone(),
            step: Arc::clone(&self.communicator.step),
            description,
        }
    }

    /// The numbers of the variable's operands, where it has one on each place.
    fn on_each_place(&self) -> Range<usize> {
        self.index * self.places..(self.index + 1) * self.places
    }

    fn outputs(&self) -> Range<usize> {
        match self.collective.kind() {
            CollectiveKind::Reduce | CollectiveKind::Gather => self.index..self.index + 1,
            _ => self.on_each_place(),
        }
    }

    /// An in-process collective on this variable alone, with `rename` from its operands to the op's.
    fn local(
        &self,
        kind: CollectiveKind,
        root: Place,
        rename: impl Fn(Operand) -> Operand,
    ) -> Result<Vec<Part>> {
        let local = self.collective.local(kind, root, std::slice::from_ref(self.ty));
        let parts = InProcessCommunicator::default().lower(&local)?.into_parts();
        Ok(parts.map(|part| part.map_operands(&rename)).collect())
    }

    fn local_broadcast(&self, root: Place) -> Result<Vec<Part>> {
        self.local(CollectiveKind::Broadcast, root, |(Operand::Input(place) | Operand::Output(place))| {
            Operand::Output(self.on_each_place().start + place)
        })
    }

    fn reduce(&self) -> Result<Vec<Part>> {
        let reduction = self.collective.reduction();
        let arithmetic = Arithmetic::select(self.ty.dtype(), reduction)?;
        let (is_all, first) =
            (self.collective.kind() == CollectiveKind::AllReduce, self.on_each_place().start);
        let (root, total) = (if is_all { Place(0) } else { self.collective.root() }, self.outputs().start);
        let Some(fold) = arithmetic.exact.filter(|_| reduction != Reduction::Mean && !self.ty.is_growable())
        else {
            let source = |place: usize| match is_all {
                true => Operand::Output(first + place),
                false if place == root.0 => Operand::Output(total),
                false => Operand::Input(first + place),
            };
            return Ok(vec![self.reduce_widened(arithmetic, source, None)]);
        };

        let mut parts = self.local(CollectiveKind::Reduce, root, |operand| match operand {
            Operand::Input(place) if is_all => Operand::Output(first + place),
            Operand::Input(place) => Operand::Input(first + place),
            Operand::Output(_) => Operand::Output(total),
        })?;
        let caller = self.caller();
        let across =
            Part::new(move |args| caller.call(&"", |ring| ring.all_reduce(args.output_bytes(0), fold)));
        parts.push(across.writes(total, Span::Whole).on(root).remote());
        if is_all {
            parts.extend(self.local_broadcast(root)?);
        }
        Ok(parts)
    }

    fn reduce_scatter(&self) -> Result<Part> {
        let (world, dims) = (self.communicator.world(), self.ty.dims());
        let first_rows = Place(self.places * world.rank()).dealt_rows(dims[0], self.places * world.size());
        let skipped = first_rows.start * dims[1..].iter().product::<usize>();
        let arithmetic = Arithmetic::select(self.ty.dtype(), self.collective.reduction())?;
        Ok(self.reduce_widened(
            arithmetic,
            |place| Operand::Input(self.on_each_place().start + place),
            Some(skipped),
        ))
    }

    /// One part that totals the places' `source`s in the wide type, so that nothing is rounded before
    /// the end. Each output gets the whole result, or, with `deal_from`, the next stretch of it.
    fn reduce_widened(
        &self,
        arithmetic: Arithmetic,
        source: impl Fn(usize) -> Operand,
        deal_from: Option<usize>,
    ) -> Part {
        let (mut inputs, outputs) = (Vec::new(), self.outputs());
        let in_part = |place| match source(place) {
            Operand::Output(output) => Operand::Output(output - outputs.start),
            input => {
                inputs.push(input);
                Operand::Input(inputs.len() - 1)
            }
        };
        let sources: Vec<Operand> = (0..self.places).map(in_part).collect();
        let (caller, has_lod, mut scratch) = (self.caller(), self.ty.is_growable(), Scratch::default());
        let count = self.places * self.communicator.world().size();
        let part = Part::new(move |args| {
            let detail = if has_lod {
                format!(" with LoD {:?}", common_lod(args, &sources)?.levels())
            } else {
                String::new()
            };
            let totals = scratch.take(arithmetic.wide_bytes(bytes_of(args, sources[0]).len()));
            (arithmetic.widen)(totals, bytes_of(args, sources[0]));
            sources[1..].iter().for_each(|&source| (arithmetic.accumulate)(totals, bytes_of(args, source)));
            caller.call(&detail, |ring| ring.all_reduce(totals, arithmetic.wide))?;
            let mut start = deal_from.unwrap_or(0) * arithmetic.wide.element_bytes;
            for output in 0..args.output_count() {
                let elements = args.output_bytes(output);
                (arithmetic.narrow)(elements, &totals[start..], count);
                start += deal_from.map_or(0, |_| arithmetic.wide_bytes(elements.len()));
            }
            Ok(())
        });
        let part = inputs.into_iter().fold(part, |part, input| part.reads(input, Span::Whole));
        self.writing_outputs(part)
    }

    fn broadcast(&self) -> Result<Vec<Part>> {
        let (caller, root, layout) = (self.caller(), self.collective.root(), self.ty.layout());
        let (is_sender, mut rows) = (self.communicator.world().rank() == 0, RowBuffers::default());
        let across = if self.ty.is_growable() {
            Part::new(move |args| {
                rows.own.0.clear();
                if is_sender {
                    rows.own.push_growable(args.growable_output(0));
                }
                rows.gather(&caller)?;
                rows.joined.unpack(&rows.all, layout)?;
                rows.joined.write_growable(args.growable_output(0))
            })
        } else {
            Part::new(move |args| caller.call(&"", |ring| ring.broadcast(args.output_bytes(0), 0)))
        };
        let across = across.writes(self.on_each_place().start + root.0, Span::Whole).on(root).remote();
        Ok([across].into_iter().chain(self.local_broadcast(root)?).collect())
    }

    fn gather(&self) -> Part {
        let (caller, ty, mut rows) = (self.caller(), self.ty.clone(), RowBuffers::default());
        let part = Part::new(move |args| {
            let (inputs, mut outputs) = (0..args.input_count(), 0..args.output_count());
            rows.own.0.clear();
            if ty.is_growable() {
                inputs.for_each(|input| rows.own.push_growable(args.growable_input(input)));
                rows.gather(&caller)?;
                rows.joined.unpack(&rows.all, ty.layout())?;
                return outputs
                    .try_for_each(|output| rows.joined.write_growable(args.growable_output(output)));
            }
            inputs.for_each(|input| rows.own.0.extend_from_slice(args.input_bytes(input)));
            rows.gather(&caller)?;
            outputs.for_each(|output| args.output_bytes(output).copy_from_slice(&rows.all));
            Ok(())
        });
        self.writing_outputs(
            self.on_each_place().fold(part, |part, input| part.reads(Operand::Input(input), Span::Whole)),
        )
    }

    fn writing_outputs(&self, part: Part) -> Part {
        self.outputs().fold(part, |part, output| part.writes(output, Span::Whole)).remote()
    }
}

/// Kept by a part, so that a steady step allocates nothing.
#[derive(Default)]
struct RowBuffers {
    own: Packed,
    all: Vec<u8>,
    joined: Joined,
}

impl RowBuffers {
    fn gather(&mut self, caller: &Caller) -> Result<()> {
        self.all.clear();
        caller.call(&"", |ring| ring.gather(&self.own.0, |theirs| self.all.extend_from_slice(theirs)))
    }
}

fn bytes_of<'a>(args: &'a mut Args<'_>, operand: Operand) -> &'a [u8] {
    match operand {
        Operand::Input(index) => args.input_bytes(index),
        Operand::Output(index) => args.output_bytes(index),
    }
}

fn common_lod(args: &mut Args<'_>, sources: &[Operand]) -> Result<Lod> {
    let mut lods = sources.iter().map(|&source| match source {
        Operand::Input(index) => args.growable_input(index).lod().clone(),
        Operand::Output(index) => args.growable_output(index).lod().clone(),
    });
    let first = lods.next().unwrap_or_default();
    for (place, lod) in (1..).zip(lods) {
        ensure!(
            lod == first,
            "the LoD is {:?} on place {place}, but {:?} on place 0",
            lod.levels(),
            first.levels()
        );
    }
    Ok(first)
}
