//! Collectives between ranks, through the first server. Every rank gets every place's value and
//! combines them itself, which suits the small values that a job with servers exchanges.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Error, Result, bail, ensure};
use bytes::Bytes;
use oarlock_backend::{Args, Collective, Communicator, Kernel, Operand, Part, Span, SyncMode};
use oarlock_cpu::InProcessCommunicator;
use oarlock_cpu::wire::{Arithmetic, Joined, Packed, Scratch};
use oarlock_ir::{CollectiveKind, VarType, World};

use super::Client;
use super::connections::Connections;
use crate::wire::{AllGatherRequest, MAX_DATA_BYTES, shortened};

impl Connections {
    pub(super) fn all_gather(&self, ranks: usize, purpose: &str, mut bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut all = vec![Vec::new(); ranks];
        loop {
            let (now, later) = bytes.split_at(bytes.len().min(MAX_DATA_BYTES / ranks));
            let (purpose, data) = (shortened(purpose).to_owned(), Bytes::copy_from_slice(now));
            let reply = self
                .queue(0, AllGatherRequest { caller: None, purpose, data, more: !later.is_empty() })
                .wait()?;
            ensure!(
                reply.data.len() == ranks,
                "the server answered for {} ranks, not {ranks}",
                reply.data.len()
            );
            all.iter_mut().zip(reply.data).for_each(|(all, more)| all.extend_from_slice(&more));
            if !reply.more {
                return Ok(all);
            }
            bytes = later;
        }
    }
}

impl Communicator for Client {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        if let Some(context) = collective.contexts().iter().find(|context| !context.memory().is_host()) {
            bail!("parameter servers cannot reach the memory of {}", context.device());
        }
        if !collective.spans_ranks() {
            return InProcessCommunicator::default().lower(collective);
        }
        let variables = collective.variables().iter().enumerate();
        let parts = variables.map(|(index, ty)| self.part(collective, index, ty));
        Ok(Kernel::from_parts(parts.collect::<Result<Vec<_>>>()?))
    }

    fn world(&self) -> World {
        self.world
    }

    fn begin_run(&self) {
        self.runs.fetch_add(1, Ordering::Relaxed);
    }

    fn abandon(&self, error: &Error) {
        self.connections.give_up(error);
    }
}

impl Client {
    /// The whole collective for one of its variables.
    fn part(&self, collective: &Collective<'_>, index: usize, ty: &VarType) -> Result<Part> {
        use CollectiveKind::{AllGather, AllReduce, Broadcast, Gather, Reduce, ReduceScatter};
        let (kind, places, root) = (collective.kind(), collective.contexts().len(), collective.root().0);
        let everywhere = index * places..(index + 1) * places;
        let outputs = if matches!(kind, Reduce | Gather) { index..index + 1 } else { everywhere.clone() };
        // The operands that hold this rank's values, numbered as the part sees them.
        let (mut inputs, mut sources) = (Vec::new(), Vec::new());
        for place in 0..places {
            match kind {
                AllReduce => sources.push(Operand::Output(place)),
                Broadcast if place == root && self.world.rank() == 0 => sources.push(Operand::Output(place)),
                Broadcast => {}
                Reduce if place == root => sources.push(Operand::Output(0)),
                Reduce | Gather | AllGather | ReduceScatter => {
                    sources.push(Operand::Input(inputs.len()));
                    inputs.push(Operand::Input(everywhere.start + place));
                }
                other => bail!("parameter servers have no {other:?}"),
            }
        }
        let reduces = matches!(kind, AllReduce | Reduce | ReduceScatter);
        let action = if reduces { collective.reduction().name() } else { "copy" };
        let purpose = format!("{action} of {ty} on {places} places, for {}", collective.label());
        let mut exchange = Exchange {
            ty: ty.clone(),
            sources,
            arithmetic: reduces
                .then(|| Arithmetic::select(ty.dtype(), collective.reduction()))
                .transpose()?,
            count: places * self.world.size(),
            skipped: (kind == ReduceScatter).then(|| {
                let share = ty.dims()[0].div_ceil(places * self.world.size());
                (share * places * self.world.rank()).min(ty.dims()[0])
                    * ty.dims()[1..].iter().product::<usize>()
            }),
            scratch: Default::default(),
        };
        let (connections, ranks) = (Arc::clone(&self.connections), self.world.size());
        // Only in sync mode have all ranks made as many runs.
        let runs = (self.mode == SyncMode::Sync).then(|| Arc::clone(&self.runs));
        let part = Part::new(move |args| {
            let step = runs.as_ref().map(|runs| format!("step {}, ", runs.load(Ordering::Relaxed)));
            let (own, lod) = exchange.pack(args)?;
            let all = connections.all_gather(
                ranks,
                &format!("{}{purpose}{lod}", step.unwrap_or_default()),
                &own,
            )?;
            exchange.unpack(&all.concat(), args)
        });
        let part = inputs.into_iter().fold(part, |part, input| part.reads(input, Span::Whole));
        Ok(outputs.fold(part, |part, output| part.writes(output, Span::Whole)).remote())
    }
}

struct Exchange {
    ty: VarType,
    sources: Vec<Operand>,
    /// `None` if values are joined, not combined.
    arithmetic: Option<Arithmetic>,
    /// The number of places on all ranks.
    count: usize,
    /// For a reduce-scatter, the elements that go to earlier ranks.
    skipped: Option<usize>,
    scratch: [Scratch; 2],
}

impl Exchange {
    /// This rank's bytes, and the LoD that all must have in order to be combined.
    fn pack(&self, args: &mut Args<'_>) -> Result<(Vec<u8>, String)> {
        let (mut packed, mut lods) = (Packed::default(), Vec::new());
        for &source in &self.sources {
            if !self.ty.is_growable() {
                packed.0.extend_from_slice(match source {
                    Operand::Input(index) => args.input_bytes(index),
                    Operand::Output(index) => args.output_bytes(index),
                });
                continue;
            }
            let value = match source {
                Operand::Input(index) => args.growable_input(index),
                Operand::Output(index) => args.growable_output(index),
            };
            if self.arithmetic.is_none() {
                packed.push_growable(value);
                continue;
            }
            packed.0.extend_from_slice(value.value_bytes());
            lods.push(format!(" with LoD {:?}", value.lod().levels()));
        }
        lods.dedup();
        ensure!(lods.len() <= 1, "the places' values differ: one comes{}, and one{}", lods[0], lods[1]);
        Ok((packed.0, lods.concat()))
    }

    fn unpack(&mut self, all: &[u8], args: &mut Args<'_>) -> Result<()> {
        let mut outputs: Range<usize> = 0..args.output_count();
        let wrong_size = || format!("the ranks sent {} bytes, which do not fit {}", all.len(), self.ty);
        let Some(arithmetic) = self.arithmetic else {
            if self.ty.is_growable() {
                let mut joined = Joined::default();
                joined.unpack(all, self.ty.layout())?;
                return outputs.try_for_each(|output| joined.write_growable(args.growable_output(output)));
            }
            ensure!(args.output_bytes(0).len() == all.len(), wrong_size());
            outputs.for_each(|output| args.output_bytes(output).copy_from_slice(all));
            return Ok(());
        };
        let each = if self.skipped.is_some() {
            self.ty.width() * self.ty.dtype().size()
        } else {
            args.output_bytes(0).len()
        };
        ensure!(all.len() == each * self.count, wrong_size());
        let [aligned, totals] = &mut self.scratch;
        let (aligned, totals) = (aligned.take(each), totals.take(arithmetic.wide_bytes(each)));
        for (place, value) in all.chunks_exact(each.max(1)).enumerate() {
            aligned.copy_from_slice(value);
            (if place == 0 { arithmetic.widen } else { arithmetic.accumulate })(totals, aligned);
        }
        let mut start = self.skipped.unwrap_or(0) * arithmetic.wide.element_bytes;
        for output in outputs {
            let elements = args.output_bytes(output);
            (arithmetic.narrow)(elements, &totals[start..], self.count);
            start += self.skipped.map_or(0, |_| arithmetic.wide_bytes(elements.len()));
        }
        Ok(())
    }
}
