//! Collectives between places that share the host's memory.
//!
//! Each is lowered to tasks over disjoint stretches, and each task serves every place for its
//! stretch. No task waits for another, so any number of places runs on one thread.

use anyhow::{Result, bail, ensure};
use oarlock_backend::{Args, Collective, Communicator, Kernel, Operand, Part, Span};
use oarlock_ir::{CollectiveKind, Place, VarType};

use super::combine;
use crate::pieces::{self, Piece};

/// Below this many bytes a place, handing work to another core costs more than doing it.
const MIN_SHARED_BYTES: usize = 8 << 10;

/// The communicator for places in one process whose memory the host can address.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct InProcessCommunicator;

impl Communicator for InProcessCommunicator {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        if let Some(context) = collective.contexts().iter().find(|context| !context.memory().is_host()) {
            bail!("the in-process communicator cannot reach the memory of {}", context.device());
        }
        let (places, root) = (collective.contexts().len(), collective.root());
        let parts = match collective.kind() {
            CollectiveKind::AllReduce | CollectiveKind::Reduce if places == 1 => Vec::new(),
            CollectiveKind::AllReduce => all_reduce(collective)?,
            CollectiveKind::Reduce => reduce(collective)?,
            CollectiveKind::Broadcast => broadcast(collective),
            CollectiveKind::Gather => gather(collective, &[root]),
            CollectiveKind::AllGather => gather(collective, &Place::all(places).collect::<Vec<_>>()),
            CollectiveKind::ReduceScatter => reduce_scatter(collective)?,
            other => bail!("the in-process communicator has no {other:?}"),
        };
        Ok(Kernel::from_parts(parts))
    }
}

/// How many of a part's operands belong to each of its pieces.
struct Operands {
    inputs: usize,
    outputs: usize,
}

/// A part that, for each piece in turn, combines the piece's inputs and outputs into those
/// outputs. `source` says which of the piece's operands holds a place's value.
fn combining_part(
    collective: &Collective<'_>,
    pieces: &[Piece],
    Operands { inputs, outputs }: Operands,
    source: impl Fn(usize) -> Operand,
) -> Result<Part> {
    let places = collective.contexts().len();
    let steps = pieces.iter().enumerate().map(|(index, piece)| {
        let ty = &collective.variables()[piece.variable];
        let sources = (0..places).map(|place| match source(place) {
            Operand::Input(input) => Operand::Input(index * inputs + input),
            Operand::Output(output) => Operand::Output(index * outputs + output),
        });
        let combine = combine::select(ty.dtype(), collective.reduction())?;
        Ok((combine, sources.collect::<Vec<_>>(), index * outputs..(index + 1) * outputs, ty.is_growable()))
    });
    let steps = steps.collect::<Result<Vec<_>>>()?;
    Ok(Part::new(move |args| {
        for (combine, sources, targets, has_lod) in &steps {
            if *has_lod {
                check_same_lod(args, sources)?;
            }
            combine(args, sources, targets.clone());
        }
        Ok(())
    }))
}

fn check_same_lod(args: &mut Args<'_>, sources: &[Operand]) -> Result<()> {
    let mut lod_of = |source| match source {
        Operand::Input(index) => args.growable_input(index).lod().clone(),
        Operand::Output(index) => args.growable_output(index).lod().clone(),
    };
    let first = lod_of(sources[0]);
    for (place, &source) in sources.iter().enumerate().skip(1) {
        let lod = lod_of(source);
        ensure!(
            lod == first,
            "the LoD is {:?} on place {place}, but {:?} on place 0",
            lod.levels(),
            first.levels()
        );
    }
    Ok(())
}

fn all_reduce(collective: &Collective<'_>) -> Result<Vec<Part>> {
    let places = collective.contexts().len();
    let bytes: usize = collective.variables().iter().map(VarType::fixed_bytes).sum();
    let tasks = pieces::cut(collective.variables(), (bytes / MIN_SHARED_BYTES).clamp(1, places));
    let count = tasks.len();
    let busy = tasks.into_iter().enumerate().filter(|(_, pieces)| !pieces.is_empty());
    busy.map(|(task, pieces)| {
        let mut part =
            combining_part(collective, &pieces, Operands { inputs: 0, outputs: places }, Operand::Output)?;
        for Piece { variable, span } in pieces {
            part = (0..places).fold(part, |part, place| part.writes(variable * places + place, span.clone()));
        }
        Ok(part.on(Place(task * places / count)))
    })
    .collect()
}

fn reduce(collective: &Collective<'_>) -> Result<Vec<Part>> {
    let (places, root) = (collective.contexts().len(), collective.root());
    let source = |place: usize| match place.cmp(&root.0) {
        std::cmp::Ordering::Less => Operand::Input(place),
        std::cmp::Ordering::Equal => Operand::Output(0),
        std::cmp::Ordering::Greater => Operand::Input(place - 1),
    };
    let tasks = pieces::share_out(collective.variables(), collective.crew());
    tasks
        .map(|(worker, pieces)| {
            let mut part =
                combining_part(collective, &pieces, Operands { inputs: places - 1, outputs: 1 }, source)?;
            for Piece { variable, span } in pieces {
                for place in (0..places).filter(|&place| place != root.0) {
                    part = part.reads(Operand::Input(variable * places + place), span.clone());
                }
                part = part.writes(variable, span);
            }
            Ok(part.on(Place((root.0 + worker) % places)))
        })
        .collect()
}

fn reduce_scatter(collective: &Collective<'_>) -> Result<Vec<Part>> {
    let places = collective.contexts().len();
    let mut parts = Vec::new();
    for (variable, ty) in collective.variables().iter().enumerate() {
        for target in 0..places {
            let span = Span::from(pieces::scattered(ty, target, places));
            let piece = Piece { variable, span: span.clone() };
            let mut part = combining_part(
                collective,
                &[piece],
                Operands { inputs: places, outputs: 1 },
                Operand::Input,
            )?;
            for place in 0..places {
                part = part.reads(Operand::Input(variable * places + place), span.clone());
            }
            parts.push(part.writes(variable * places + target, Span::Whole).on(Place(target)));
        }
    }
    Ok(parts)
}

/// Each destination makes its own copy, which leaves the data in the cache that will use it.
fn broadcast(collective: &Collective<'_>) -> Vec<Part> {
    let (places, root) = (collective.contexts().len(), collective.root());
    let mut parts = Vec::new();
    for pieces in pieces::cut(collective.variables(), 1).iter().filter(|pieces| !pieces.is_empty()) {
        for target in Place::all(places).filter(|&place| place != root) {
            let growable: Vec<bool> =
                pieces.iter().map(|piece| collective.variables()[piece.variable].is_growable()).collect();
            let mut part = Part::new(move |args| {
                for (index, &growable) in growable.iter().enumerate() {
                    if growable {
                        let source = args.growable_input(index);
                        let target = args.growable_output(index);
                        target.shape_like(source)?;
                        target.bytes_mut().0.copy_from_slice(source.ids());
                    }
                    let source = args.input_bytes(index);
                    args.output_bytes(index).copy_from_slice(source);
                }
                Ok(())
            });
            for Piece { variable, span } in pieces {
                part = part.reads(Operand::Output(variable * places + root.0), span.clone());
                part = part.writes(variable * places + target.0, span.clone());
            }
            parts.push(part.on(target));
        }
    }
    parts
}

fn gather(collective: &Collective<'_>, targets: &[Place]) -> Vec<Part> {
    let places = collective.contexts().len();
    let mut parts = Vec::new();
    for (variable, ty) in collective.variables().iter().enumerate() {
        for (output, &target) in targets.iter().enumerate() {
            let ty = ty.clone();
            let mut part = Part::new(move |args| concatenate(args, &ty));
            for place in 0..places {
                part = part.reads(Operand::Input(variable * places + place), Span::Whole);
            }
            parts.push(part.writes(variable * targets.len() + output, Span::Whole).on(target));
        }
    }
    parts
}

fn concatenate(args: &mut Args<'_>, ty: &VarType) -> Result<()> {
    let inputs = 0..args.input_count();
    if ty.is_growable() {
        let sources: smallvec::SmallVec<[_; 8]> =
            inputs.clone().map(|index| args.growable_input(index)).collect();
        let target = args.growable_output(0);
        if ty.is_sparse() {
            target.resize(0)?;
            return sources.into_iter().try_for_each(|source| target.extend_from(source));
        }
        target.build_lod(|lod| {
            sources.iter().for_each(|from| lod.append(from.lod(), 0..from.lod().sequences()))
        })?;
    }
    let mut start = 0;
    for index in inputs {
        let source = args.input_bytes(index);
        args.output_bytes(0)[start..][..source.len()].copy_from_slice(source);
        start += source.len();
    }
    Ok(())
}
