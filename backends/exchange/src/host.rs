//! Collectives across ranks on values in host memory. Each variable gets a remote part of its own, in
//! which the communicator supplies only the step that talks to the other ranks.

use anyhow::{Result, bail, ensure};
use oarlock_backend::{Args, Collective, Communicator, Kernel, Operand, Part};
use oarlock_cpu::InProcessCommunicator;
use oarlock_cpu::wire::{Arithmetic, Joined, Packed, Scratch};
use oarlock_ir::{CollectiveKind, World};

use crate::exchange::Exchange;

/// Has `lower` make the parts of each variable, unless the collective stays within the process.
pub fn lower_on_host(
    collective: &Collective<'_>,
    lower: impl Fn(Exchange) -> Result<Vec<Part>>,
) -> Result<Kernel> {
    if !collective.spans_ranks() {
        return InProcessCommunicator::default().lower(collective);
    }
    if let Some(context) = collective.contexts().iter().find(|context| !context.memory().is_host()) {
        bail!("Gloo and parameter servers cannot reach the memory of {}", context.device());
    }
    let (mut exchange, mut parts) = (Exchange::new(collective)?, Vec::new());
    for ty in collective.variables() {
        exchange.variables = vec![ty.clone()];
        parts.extend(lower(exchange.clone())?);
        exchange.skipped += 1;
    }
    Ok(Kernel::from_parts(parts))
}

/// These are for the exchanges of [`lower_on_host`], which have one variable.
impl Exchange {
    /// The elements that a place contributes.
    pub fn source_bytes<'a>(&self, args: &'a mut Args<'_>, place: usize) -> &'a [u8] {
        match self.source(0, place) {
            Operand::Input(index) => args.input_bytes(index),
            Operand::Output(index) => args.output_bytes(index),
        }
    }

    /// The part that gives each target the values of all sources, end to end. `gather` takes this rank's
    /// bytes, and appends those of every rank to a vector, in rank order.
    pub fn joining_part(
        &self,
        world: World,
        mut gather: impl FnMut(&[u8], &mut Vec<u8>) -> Result<()> + Send + 'static,
    ) -> Part {
        let (exchange, ty) = (self.clone(), self.variables[0].clone());
        let sends = self.kind != CollectiveKind::Broadcast || world.rank() == 0;
        // Kept from run to run, so that a steady step allocates nothing.
        let (mut own, mut all, mut joined) = (Packed::default(), Vec::new(), Joined::default());
        let part = Part::new(move |args| {
            own.0.clear();
            all.clear();
            for place in exchange.sources().filter(|_| sends) {
                match ty.is_growable() {
                    true => own.push_growable(exchange.growable_source(args, 0, place)),
                    false => own.0.extend_from_slice(exchange.source_bytes(args, place)),
                }
            }
            gather(&own.0, &mut all)?;
            let mut outputs = 0..args.output_count();
            if ty.is_growable() {
                joined.unpack(&all, ty.layout())?;
                return outputs.try_for_each(|output| joined.write_growable(args.growable_output(output)));
            }
            let bytes = all.len();
            ensure!(
                args.output_bytes(0).len() == bytes,
                "the ranks sent {bytes} bytes, which do not fit {ty}"
            );
            outputs.for_each(|output| args.output_bytes(output).copy_from_slice(&all));
            Ok(())
        });
        self.with_operands(part).remote()
    }

    /// The part that reduces in the wide type of `arithmetic`, so that nothing is rounded before the end.
    /// `total` fills in the totals over all places of all ranks. It also gets the words that
    /// [`check_same_lod`](Self::check_same_lod) adds to the call's description.
    pub fn reducing_part(
        &self,
        world: World,
        arithmetic: Arithmetic,
        mut total: impl FnMut(&Self, &mut Args<'_>, &str, &mut [u8]) -> Result<()> + Send + 'static,
    ) -> Part {
        let (exchange, count, mut scratch) = (self.clone(), self.places * world.size(), Scratch::default());
        let part = Part::new(move |args| {
            let lod = exchange.check_same_lod(args, 0)?;
            let totals = scratch.take(arithmetic.wide_bytes(exchange.source_bytes(args, 0).len()));
            total(&exchange, args, &lod, totals)?;
            for (output, place) in exchange.targets().enumerate() {
                let start = exchange.result_start(world, 0, place) * arithmetic.wide.element_bytes;
                (arithmetic.narrow)(args.output_bytes(output), &totals[start..], count);
            }
            Ok(())
        });
        self.with_operands(part).remote()
    }
}
