//! The reports and the verdict.

use anyhow::{Context, Result, bail};
use oarlock_backend::{Buffer, Kernel, KernelRequest, Kernels};

use crate::driver::Address;
use crate::ops::define::{F32, F64, FLOATS, define, input, optional_input, output};
use crate::queue::{Entry, Queue, Scratch};

/// The `f64`s of a `Report`, and the bytes of a `Search`.
const REPORT_LEN: usize = 4;
const SEARCH_BYTES: usize = 16;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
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
    let numbers = request.op().ints("variables")?.iter().map(|&number| u32::try_from(number));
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
    let op = request.op();
    let clip_norm = op.attr("clip_norm").map_or(Ok(0.0), |_| op.float("clip_norm"))?;
    let divided_by: f64 = match op.text("gradients")? {
        "sum" => 1.0,
        "mean" => request.total_rows() as f64,
        "scaled" => -1.0,
        other => bail!("`gradients` must be sum, mean or scaled, but is `{other}`"),
    };
    Ok(Kernel::new(move |args| {
        let (verdict, reports) = (output(args, 0), input(args, 1));
        let operands =
            [verdict.address, reports.address, (reports.count / REPORT_LEN) as u64, optional_input(args, 2)];
        queue.launch(
            "gate",
            1,
            &[&operands, &[clip_norm.to_bits(), divided_by.to_bits(), queue.gpus.faults.raised()]],
        )
    }))
}
