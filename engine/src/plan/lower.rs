//! Turns each step into calls, by asking for its kernel.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oarlock_backend::internal::{CollectiveFields, PartFields, Region, Regions, RequestFields, Ticket};
use oarlock_backend::{
    ALIGNMENT, Collective, Crew, DeviceContext, Kernel, KernelRequest, Operand, Reduction, Span, Stream,
};
use oarlock_ir::{CollectiveKind, Layout, OpHandle, Place, Property, Role, VarType};
use smallvec::SmallVec;

use super::call::Sequences;
use super::cells::{Step, Steps, TypedGraph};
use super::lists::Lists;
use super::memory::MemoryLayout;
use super::{Access, Action, Call, Extent, Planner, Space};
use crate::blocks::{self, StepClock};
use crate::feed::Share;
use crate::fetch::FetchSlot;
use crate::scope::are_one_device;

type Contexts = [Arc<dyn DeviceContext>];

#[derive(Default)]
pub(super) struct Lowered {
    pub calls: Vec<Call>,
    pub actions: Vec<Action>,
    pub accesses: Vec<Access>,
    /// For each call, the earlier calls that it waits for because of dummies.
    pub ordering: Lists,
    pub inputs: Vec<Arc<str>>,
    pub fetch_slots: Vec<FetchSlot>,
    pub step_clocks: Vec<Arc<StepClock>>,
}

/// A step's operands.
struct Operands {
    inputs: SmallVec<[Access; 4]>,
    outputs: SmallVec<[Access; 4]>,
}

/// What one call reads and writes.
#[derive(Clone, Copy, Default)]
struct Touched<'a> {
    inputs: &'a [Access],
    outputs: &'a [Access],
}

struct Lowerer<'a> {
    planner: &'a Planner,
    typed: &'a TypedGraph<'a>,
    steps: &'a Steps,
    layout: &'a MemoryLayout,
    contexts: &'a Contexts,
    /// Whether the executor's workers make the calls themselves, so that any of them can serve any place.
    has_workers: bool,
    lowered: Lowered,
    /// The calls of each op so far.
    calls_of: Vec<Range<u32>>,
    /// The calls that the current op's dummy inputs stand for.
    waits_for: Vec<u32>,
}

pub(super) fn lower(
    planner: &Planner,
    typed: &TypedGraph<'_>,
    steps: &Steps,
    layout: &MemoryLayout,
    contexts: &Contexts,
) -> Result<Lowered> {
    let graph = typed.graph;
    let (lowered, calls_of) = (Lowered::default(), vec![0..0; graph.ops().len()]);
    let has_workers = are_one_device(contexts);
    let mut lowerer = Lowerer {
        planner,
        typed,
        steps,
        layout,
        contexts,
        has_workers,
        lowered,
        calls_of,
        waits_for: Vec::new(),
    };
    let mut last_was_fence = false;
    for group in steps.steps.chunk_by(|a, b| a.op == b.op) {
        let (op, own) = (group[0].op, &group[group.len() - 1]);
        let is_dummy = |var: &_| graph.var(*var).is_none();
        lowerer.waits_for.clear();
        for writer in graph.reads(op).filter(is_dummy).filter_map(|dummy| graph.writer(dummy)) {
            lowerer.waits_for.extend(lowerer.calls_of[writer.index()].clone());
        }
        let is_fence = typed.schemas[op.index()].is_fence();
        if is_fence && !last_was_fence {
            lowerer.push_join(own);
        }
        last_was_fence = is_fence;

        let first = lowerer.lowered.calls.len() as u32;
        group.iter().try_for_each(|step| lowerer.step(step)).with_context(|| graph.describe_op(op))?;
        let has_dummies = !lowerer.waits_for.is_empty() || graph.writes(op).any(|var| is_dummy(&var));
        // An op with nothing to do still passes its place in the order on.
        if has_dummies && group.len() == 1 && lowerer.lowered.calls.len() as u32 == first {
            let operands = lowerer.operands(own);
            let reads: Vec<Access> = operands.inputs.into_iter().chain(operands.outputs).collect();
            lowerer.push(
                own,
                Action::Join,
                &[],
                Stream::Compute,
                Touched { inputs: &reads, outputs: &[] },
            )?;
        }
        lowerer.calls_of[op.index()] = first..lowerer.lowered.calls.len() as u32;
    }
    lowerer.lowered.inputs.sort();
    lowerer.lowered.inputs.dedup();
    Ok(lowerer.lowered)
}

impl Lowerer<'_> {
    fn step(&mut self, step: &Step) -> Result<()> {
        let (planner, typed, first) = (self.planner, self.typed, self.lowered.calls.len());
        let (handle, role) = (typed.graph.op(step.op), typed.schemas[step.op.index()].role());
        match &planner.host_side {
            Some(host) if !step.is_copy && host.takes(handle, role, typed.world)? => {
                self.step_on(&host.contexts, step)?;
                let Lowered { calls, actions, .. } = &mut self.lowered;
                host.adopt(step, handle.op().kind(), &mut calls[first..], &mut actions[first..])
            }
            _ => self.step_on(self.contexts, step),
        }
    }

    /// Asks for code that suits these contexts.
    fn step_on(&mut self, contexts: &Contexts, step: &Step) -> Result<()> {
        let (typed, operands) = (self.typed, self.operands(step));
        let (handle, schema) = (typed.graph.op(step.op), typed.schemas[step.op.index()]);
        let (place, rows) = (handle.place(), typed.shares[handle.place().0]);
        let (action, place) = match schema.role() {
            _ if step.is_copy => {
                (Action::Copy, typed.place_of(self.steps.cells[step.outputs[0] as usize].var))
            }
            Role::Copy => return Ok(()),
            Role::Feed => {
                let (var, ty) = (typed.graph.var(handle.outputs()[0]), typed.typing.of(handle.outputs()[0]));
                let name: Arc<str> = var.context("a feed has an output")?.name().into();
                self.lowered.inputs.push(Arc::clone(&name));
                let start: usize = typed.shares[..place.0].iter().sum();
                let batch_rows = ty.has_rows().then_some(start..start + rows);
                let entry_bytes = ty.width() * ty.dtype().size();
                (Action::Feed(Box::new(Share { name, batch_rows, entry_bytes })), place)
            }
            Role::Fetch => {
                let (var, ty) = (typed.graph.var(handle.inputs()[0]), typed.typing.of(handle.inputs()[0]));
                self.lowered.fetch_slots.push(FetchSlot::new(
                    var.context("a fetch has an input")?,
                    place,
                    ty,
                    rows,
                )?);
                (Action::Fetch { slot: self.lowered.fetch_slots.len() - 1 }, place)
            }
            Role::Collective(kind) => return self.collective(contexts, step, kind, operands),
            _ => return self.compute(contexts, step, &operands),
        };
        self.push(step, action, &[place], Stream::Compute, operands.all())
    }

    fn compute(&mut self, contexts: &Contexts, step: &Step, operands: &Operands) -> Result<()> {
        let (typed, handle) = (self.typed, self.typed.graph.op(step.op));
        let (inputs, outputs) = (typed.types_of(handle.inputs()), typed.types_of(handle.outputs()));
        let (place, context) = (handle.place(), &contexts[handle.place().0]);
        let (op, shares) = (handle.op(), typed.shares);
        let request = RequestFields {
            op,
            inputs: &inputs,
            outputs: &outputs,
            place,
            shares,
            context,
            crew: self.crew(handle),
        };
        if typed.schemas[step.op.index()].has_property(Property::Fused) && context.memory().is_host() {
            let (kernel, clock) = blocks::kernel(request, &self.planner.registry)?;
            self.lowered.step_clocks.push(clock);
            return self.push_parts(
                step,
                redeem(kernel, Ticket::from(&KernelRequest::from(request)))?,
                Stream::Compute,
                operands,
            );
        }
        let request = KernelRequest::from(request);
        let mut parts = redeem(self.planner.registry.kernels().build(&request)?, Ticket::from(&request))?;

        let is_sequence = |ty: &VarType| matches!(ty.layout(), Layout::Sequences { .. });
        if !typed.schemas[step.op.index()].is_row_wise() || !inputs.iter().any(is_sequence) {
            return self.push_parts(step, parts, Stream::Compute, operands);
        }
        let Some(part) = parts.pop().filter(|part| part.regions.is_none() && parts.is_empty()) else {
            bail!("a row-wise kernel on sequences cannot come in parts");
        };
        let given =
            (0..inputs.len()).filter(|&input| is_sequence(&inputs[input]) && step.inputs[input].is_some());
        let (overwritten_outputs, new_outputs) = (0..outputs.len())
            .filter(|&output| is_sequence(&outputs[output]))
            .partition(|&output| typed.typing.overwritten_input(handle.outputs()[output]).is_some());
        let sequences = Box::new(Sequences { inputs: given.collect(), overwritten_outputs, new_outputs });
        let action = Action::RowWiseKernel(part.code, sequences);
        self.push(step, action, &[], Stream::Compute, operands.all())?;
        self.lowered.calls.last_mut().into_iter().for_each(|call| call.is_remote = part.is_remote);
        Ok(())
    }

    /// An op runs once for all places if the next place has no counterpart of its output.
    fn crew(&self, handle: &OpHandle) -> Crew {
        let (graph, threads, places) = (self.typed.graph, self.planner.threads, self.typed.shares.len());
        if !self.has_workers {
            return Crew::ALONE;
        }
        let is_repeated = places == 1
            || handle.outputs().first().and_then(|&var| graph.var(var)).is_none_or(|own| {
                let others = graph.versions(own.name(), Place((own.place().0 + 1) % places));
                others.iter().any(|&other| {
                    graph.writer(other).is_some_and(|op| graph.op(op).op().kind() == handle.op().kind())
                })
            });
        if is_repeated { Crew::of_each_place(threads, places) } else { Crew::of_all_places(threads, places) }
    }

    fn collective(
        &mut self,
        contexts: &Contexts,
        step: &Step,
        kind: CollectiveKind,
        operands: Operands,
    ) -> Result<()> {
        let (typed, handle) = (self.typed, self.typed.graph.op(step.op));
        let is_broadcast = kind == CollectiveKind::Broadcast;
        let root = typed.place_of(if is_broadcast { handle.inputs()[0] } else { handle.outputs()[0] });
        let firsts = handle.inputs().iter().step_by(if is_broadcast { 1 } else { typed.shares.len() });
        let names: Vec<&str> = firsts.clone().filter_map(|&var| Some(typed.graph.var(var)?.name())).collect();
        let label = format!("{} of `{}`", handle.op().kind(), names.join("`, `"));
        let spans_ranks = typed.world.spanned_by(handle.op())?.size() > 1;
        let variables: Vec<&VarType> = firsts.map(|&var| typed.typing.of(var)).collect();
        let kind = match kind {
            CollectiveKind::AllReduce if variables[0].is_sparse() => CollectiveKind::AllGather,
            CollectiveKind::Reduce if variables[0].is_sparse() => CollectiveKind::Gather,
            kind => kind,
        };
        let (variables, operands) = join_neighbours(&variables, &operands);
        let contexts = &contexts[..typed.shares.len()];
        let crew = if self.has_workers {
            Crew::of_all_places(self.planner.threads, contexts.len())
        } else {
            Crew::ALONE
        };
        let (label, variables, reduction) = (&label, &variables, Reduction::of(handle.op())?);
        let collective =
            CollectiveFields { label, spans_ranks, kind, reduction, root, variables, contexts, crew };
        let collective = Collective::from(collective);
        let communicator = match &self.planner.host_side {
            Some(host) if !spans_ranks => &host.within_rank,
            _ => &self.planner.communicator,
        };
        let parts = redeem(communicator.lower(&collective)?, Ticket::from(&collective))?;
        self.push_parts(step, parts, Stream::Communication, &operands)
    }

    fn push_parts(&mut self, step: &Step, parts: Parts, stream: Stream, operands: &Operands) -> Result<()> {
        for part in parts {
            let action = Action::Kernel(part.code);
            let narrow = |regions: &[Region]| {
                regions.iter().map(|region| operands.narrow(region)).collect::<Result<Vec<_>>>()
            };
            match part.regions {
                None => self.push(step, action, &part.places, stream, operands.all())?,
                Some(Regions { reads, writes }) => self.push(
                    step,
                    action,
                    &part.places,
                    stream,
                    Touched { inputs: &narrow(&reads)?, outputs: &narrow(&writes)? },
                )?,
            }
            if let Some(call) = self.lowered.calls.last_mut() {
                call.is_remote = part.is_remote;
            }
        }
        Ok(())
    }

    /// With no `places`, the call runs on the op's.
    fn push(
        &mut self,
        step: &Step,
        action: Action,
        places: &[Place],
        stream: Stream,
        Touched { inputs, outputs }: Touched<'_>,
    ) -> Result<()> {
        let own = [self.typed.graph.op(step.op).place()];
        let places = if places.is_empty() { &own } else { places };
        ensure!(
            places.iter().all(|place| place.0 < self.typed.shares.len()),
            "a kernel's part asks for {places:?}"
        );
        let condition = step.condition.map(|cell| &self.layout.cells[cell as usize]);
        if let Some(Space::Bytes(buffer)) = condition.map(|access| &self.layout.spaces[access.space as usize])
        {
            ensure!(buffer.memory().is_host(), "its condition must be in host memory");
        }
        let in_scope = |cell: &u32| self.steps.cells[*cell as usize].storage.is_some();
        self.lowered.calls.push(Call {
            op: step.op,
            places: places.iter().map(|place| place.0 as u16).collect(),
            stream,
            first_access: self.lowered.accesses.len().try_into().context("the plan is too large")?,
            input_count: inputs.len() as u32,
            output_count: outputs.len() as u32,
            has_condition: condition.is_some(),
            writes_scope: !outputs.is_empty() && step.outputs.iter().any(in_scope),
            is_fence: self.typed.schemas[step.op.index()].is_fence(),
            is_gate: self.typed.schemas[step.op.index()].is_gate(),
            is_remote: false,
        });
        self.lowered.accesses.extend(inputs.iter().chain(outputs).chain(condition).cloned());
        self.lowered.actions.push(action);
        self.lowered.ordering.push(self.waits_for.iter().copied());
        Ok(())
    }

    /// Opens a run of fences: the first fence call waits for everything before it.
    fn push_join(&mut self, step: &Step) {
        let bare = Step {
            op: step.op,
            is_copy: false,
            inputs: SmallVec::new(),
            outputs: SmallVec::new(),
            condition: None,
        };
        self.push(&bare, Action::Join, &[], Stream::Compute, Touched::default())
            .expect("a join asks for nothing");
    }

    fn operands(&self, step: &Step) -> Operands {
        let access = |cell: u32| self.layout.cells[cell as usize].clone();
        Operands {
            inputs: step.inputs.iter().map(|cell| cell.map_or(Access::OVERWRITTEN, access)).collect(),
            outputs: step.outputs.iter().copied().map(access).collect(),
        }
    }
}

type Parts = SmallVec<[PartFields; 1]>;

/// A kernel's parts. Device code is refused unless it was made for the request that has this ticket.
fn redeem(kernel: Kernel, ticket: Ticket) -> Result<Parts> {
    kernel.into_parts().map(|part| ticket.redeem(part)).collect()
}

impl Operands {
    fn all(&self) -> Touched<'_> {
        Touched { inputs: &self.inputs, outputs: &self.outputs }
    }

    fn narrow(&self, Region { operand, span }: &Region) -> Result<Access> {
        let whole = match *operand {
            Operand::Input(index) => self.inputs.get(index),
            Operand::Output(index) => self.outputs.get(index),
        };
        match (whole, span) {
            (Some(whole), Span::Whole) if *whole != Access::OVERWRITTEN => Ok(whole.clone()),
            (Some(Access { space, extent: Extent::Bytes(bytes, dtype) }), Span::Elements(elements))
                if elements.start <= elements.end && elements.end <= bytes.len() / dtype.size() =>
            {
                let [start, end] =
                    [elements.start, elements.end].map(|element| bytes.start + element * dtype.size());
                Ok(Access { space: *space, extent: Extent::Bytes(start..end, *dtype) })
            }
            (Some(&Access { space, extent: Extent::Growable }), &Span::Stripe { number, count })
                if number < count && matches!(operand, Operand::Output(_)) =>
            {
                Ok(Access { space, extent: Extent::Stripe { number, count } })
            }
            _ => bail!("a kernel's part asks for {span:?} of {operand:?}, which the op does not have"),
        }
    }
}

/// Presents variables that follow each other in memory, on every place, as one long vector. The
/// padding between them belongs to no other value, so the collective may run over it.
fn join_neighbours(variables: &[&VarType], operands: &Operands) -> (Vec<VarType>, Operands) {
    fn follows(before: &Access, after: &Access) -> bool {
        match (&before.extent, &after.extent) {
            (Extent::Bytes(a, a_dtype), Extent::Bytes(b, b_dtype)) => {
                before.space == after.space
                    && a_dtype == b_dtype
                    && a.end.next_multiple_of(ALIGNMENT) == b.start
            }
            (a, b) => *a == Extent::Overwritten && *b == Extent::Overwritten,
        }
    }
    let inputs = operands.inputs.chunks(operands.inputs.len() / variables.len());
    let outputs = operands.outputs.chunks(operands.outputs.len() / variables.len());
    let (mut types, mut joined) =
        (Vec::new(), Operands { inputs: SmallVec::new(), outputs: SmallVec::new() });
    for ((&ty, inputs), outputs) in variables.iter().zip(inputs).zip(outputs) {
        let starts = (
            joined.inputs.len().saturating_sub(inputs.len()),
            joined.outputs.len().saturating_sub(outputs.len()),
        );
        let last = joined.inputs[starts.0..].iter_mut().chain(&mut joined.outputs[starts.1..]);
        let pairs: Vec<(&mut Access, &Access)> = last.zip(inputs.iter().chain(outputs)).collect();
        if pairs.is_empty() || !pairs.iter().all(|(before, after)| follows(before, after)) {
            types.push(ty.clone());
            joined.inputs.extend(inputs.iter().cloned());
            joined.outputs.extend(outputs.iter().cloned());
            continue;
        }
        for (before, after) in pairs {
            if let (Extent::Bytes(bytes, dtype), Extent::Bytes(more, _)) = (&mut before.extent, &after.extent)
            {
                bytes.end = more.end;
                *types.last_mut().expect("a neighbour came before") =
                    VarType::fixed(*dtype, [bytes.len() / dtype.size()]);
            }
        }
    }
    (types, joined)
}
