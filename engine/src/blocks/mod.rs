//! The kernel of a fused op. It takes a block of rows through all of the op's steps, and then the next.
//!
//! The `layout` says where each value is while a block passes, and `run` calls the steps' own kernels on
//! those bytes. Spare workers each get a run of the rows.

mod clock;
mod layout;
mod run;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
pub(crate) use clock::{StepClock, TimedStep};
use oarlock_backend::internal::{KernelFn, RequestFields, Ticket};
use oarlock_backend::{Crew, Kernel, KernelRequest, Operand, Part, Span};
use oarlock_ir::{Attributes, Layout, VarType};
use oarlock_ops::fused::Fused;
pub(crate) use run::prepare_thread;

use self::layout::BlockLayout;
use self::run::Runner;
use crate::registry::Registry;

/// A part is worth a task of its own once its steps write this many bytes.
pub(crate) const LEAST_PART_BYTES: usize = 32 << 10;

pub(crate) fn kernel(request: RequestFields<'_>, registry: &Registry) -> Result<(Kernel, Arc<StepClock>)> {
    ensure!(request.context.memory().is_host(), "a fused op runs only in host memory");
    let (fused, rows) = (Fused::of(request.op)?, request.shares[request.place.0]);
    let layout = BlockLayout::new(&fused, registry.schemas(), request.inputs)?;
    let (layout, clock) = (Arc::new(layout), Arc::new(StepClock::new(&fused)));

    // A sum over rows must meet them in order.
    let has_sums = request.outputs.iter().any(|ty| ty.layout() != Layout::Rows);
    let parts = if has_sums {
        1
    } else {
        request.crew.parts(rows.saturating_mul(layout.row_bytes), LEAST_PART_BYTES)
    };
    let runs: Vec<_> = if rows == 0 { Vec::from([0..0; 1]) } else { Crew::cut(rows, parts, 1).collect() };
    let part = |rows: std::ops::Range<usize>| {
        let kernels = layout.steps.iter().zip(&fused.steps).map(|(types, step)| {
            let fields = RequestFields {
                op: &step.op,
                inputs: &types.inputs,
                outputs: &types.outputs,
                crew: Crew::ALONE,
                ..request
            };
            let kernel = types.has_kernel.then(|| step_kernel(fields, registry));
            Ok(kernel.transpose().with_context(|| format!("`{}`", step.op.kind()))?.flatten())
        });
        let kernels = kernels.collect::<Result<_>>()?;
        let mut runner =
            Runner::new(Arc::clone(&layout), kernels, Arc::clone(&clock), rows.clone(), fused.block_rows)?;
        let span = |ty: &VarType| match ty.layout() {
            Layout::Rows => Span::Elements(rows.start * ty.width()..rows.end * ty.width()),
            _ => Span::Whole,
        };
        let mut part = Part::new(move |args| runner.run(args));
        for (index, ty) in request.inputs.iter().enumerate() {
            part = part.reads(Operand::Input(index), span(ty));
        }
        Ok(request.outputs.iter().enumerate().fold(part, |part, (index, ty)| part.writes(index, span(ty))))
    };
    Ok((Kernel::from_parts(runs.into_iter().map(part).collect::<Result<Vec<_>>>()?), clock))
}

/// `None` if the step has nothing to do.
fn step_kernel(fields: RequestFields<'_>, registry: &Registry) -> Result<Option<KernelFn>> {
    let request = KernelRequest::from(fields);
    let mut parts = registry.kernels().build(&request)?.into_parts();
    let part = parts.next().map(|part| Ticket::from(&request).redeem(part)).transpose()?;
    match part {
        None => Ok(None),
        Some(part)
            if parts.len() == 0
                && part.regions.is_none()
                && !part.is_remote
                && !part.code.is_device_code() =>
        {
            Ok(Some(part.code))
        }
        Some(_) => bail!("the kernel of a fused step must be one plain part"),
    }
}
