//! The seed of the backward pass, and the one decision that follows it. The places' reports and the gate's
//! verdict stay in device memory, so the host need not wait for them.

use anyhow::{Context, Result};
use oarlock_backend::{Buffer, Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::step::{Gate, Inspect, LossSeed, report};

use crate::driver::Address;
use crate::ops::define::{F32, F64, FLOATS, define, input, optional_input, output, per_element};
use crate::queue::{Entry, Queue, Scratch};

/// The size of a kernel's `Search`.
const SEARCH_BYTES: usize = 16;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "scale_loss_grad", F32, |request, queue| {
        let scale = LossSeed::of(request.op())?.scale.unwrap_or(1.0 / request.total_rows() as f64);
        Ok(per_element(queue, "seed_gradient", &[1], vec![scale.to_bits()]))
    })?;
    define(kernels, "loss_totals", F32, |_, queue| {
        Ok(Kernel::new(move |args| {
            let rest = [optional_input(args, 1), output(args, 0).address];
            queue.launch("loss_totals", 1, &[&input(args, 0).words(), &rest, &queue.fault()])
        }))
    })?;
    define(kernels, "inspect", F64, inspect)?;
    define(kernels, "square_sum", FLOATS, square_sum)?;
    define(kernels, "gate", F64, gate)
}

fn inspect(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let numbers = Inspect::of(request.op())?.variables.into_iter().map(u32::try_from);
    let numbers =
        numbers.collect::<Result<Vec<_>, _>>().context("`variables` must be small and not negative")?;
    let search = Buffer::zeroed(request.context().memory(), SEARCH_BYTES)?;
    Ok(Kernel::new(move |args| {
        let entries = numbers.iter().enumerate().map(|(index, &number)| {
            let gradient = input(args, index + 1);
            Entry { tensors: [gradient.address, number.into(), 0, 0], count: gradient.count }
        });
        let rest =
            [output(args, 0).address, search.address() as Address, queue.gpus.faults.claim(queue.place)];
        queue.for_table("inspect", entries, |_| rest)
    }))
}

fn square_sum(_: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let mut scratch = Scratch::default();
    Ok(Kernel::new(move |args| {
        let gradients = (0..args.input_count()).map(|index| input(args, index));
        let entries = gradients.map(|slice| Entry { tensors: [slice.address, 0, 0, 0], count: slice.count });
        let blocks: usize = entries.clone().map(|entry| entry.blocks()).sum();
        let sums = scratch.reserve(&queue, blocks * size_of::<f64>())?;
        queue.for_table("sum_squares", entries, |earlier| [sums + (earlier * size_of::<f64>()) as u64])?;
        queue.launch("sum_doubles", 1, &[&[sums, blocks as u64, output(args, 0).address]])
    }))
}

fn gate(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let Gate { gradients, clip_norm } = Gate::of(request.op())?;
    let (clip_norm, divided_by) =
        (clip_norm.unwrap_or(0.0), gradients.divisor(request.total_rows()).unwrap_or(-1.0));
    Ok(Kernel::new(move |args| {
        let (verdict, reports) = (output(args, 0), input(args, 1));
        let operands =
            [verdict.address, reports.address, (reports.count / report::LEN) as u64, optional_input(args, 2)];
        queue.launch(
            "gate",
            1,
            &[&operands, &[clip_norm.to_bits(), divided_by.to_bits(), queue.gpus.faults.raised()]],
        )
    }))
}
