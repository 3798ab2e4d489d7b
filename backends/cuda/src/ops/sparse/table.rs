//! Pulling from and pushing to the working set of a sparse table. No kernel here waits for the GPU.

use anyhow::{Result, ensure};
use oarlock_backend::{Args, Growable, Kernel, KernelRequest, Kernels, Lod};
use oarlock_ir::Attributes;
use oarlock_ops::sparse::{Pooled, Push, layout_of};

use crate::driver::Address;
use crate::ops::define::{F32, Offsets, define, input, optional_input, output};
use crate::ops::tensor::Sorter;
use crate::queue::{Queue, Scratch};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "pull_sparse", F32, |request, queue| {
        let pulled = layout_of(&request.inputs()[0])?.pulled_len();
        Ok(Kernel::new(move |args| {
            let (set, positions) = (working_set(args.growable_input(0), pulled), args.growable_input(1));
            args.growable_output(0).shape_like(positions)?;
            let rows = output(args, 0);
            queue.for_each(
                "pull_rows",
                rows.count,
                &[&set, &input(args, 1).words(), &[rows.address], &queue.fault()],
            )
        }))
    })?;
    define(kernels, "pull_sparse_grad", F32, |_, queue| {
        Ok(Kernel::new(move |args| {
            let grads = input(args, 2);
            ensure!(
                args.growable_input(2).rows() == input(args, 1).count,
                "expected a gradient for each key"
            );
            let values = start_gradient(&queue, args)?;
            queue.copy_nearby(grads.address, values, grads.count * size_of::<f32>())
        }))
    })?;
    define(kernels, "cvm", F32, |request, queue| {
        let (width, kept) = (request.inputs()[0].width(), request.outputs()[0].width());
        Ok(Kernel::new(move |args| {
            let (entries, features) = (input(args, 0), output(args, 0));
            let sizes = [entries.count / width, width, width - kept].map(|size| size as u64);
            queue.for_each("cvm_forward", features.count, &[&[entries.address, features.address], &sizes])
        }))
    })?;
    define(kernels, "cvm_grad", F32, cvm_backward)?;
    define(kernels, "pull_pooled", F32, |request, queue| {
        let (pulled, mut slots) = (layout_of(&request.inputs()[0])?.pulled_len(), Slots::new(request)?);
        Ok(Kernel::new(move |args| {
            let (set, slots) = (working_set(args.growable_input(0), pulled), slots.send(&queue, args)?);
            let (positions, pooled) = ([input(args, 1).address], output(args, 0));
            queue.for_each(
                "pull_pooled",
                pooled.count,
                &[&set, &positions, &slots, &[pooled.address], &queue.fault()],
            )
        }))
    })?;
    define(kernels, "pull_pooled_grad", F32, |request, queue| {
        let (pulled, mut slots) = (layout_of(&request.inputs()[0])?.pulled_len(), Slots::new(request)?);
        Ok(Kernel::new(move |args| {
            let (inputs, keys) = ([2, 3].map(|index| input(args, index).address), input(args, 1).count);
            let (slots, rest) =
                (slots.send(&queue, args)?, [start_gradient(&queue, args)?, keys as u64, pulled as u64]);
            queue.for_each("spread_pooled", keys * pulled, &[&inputs, &slots, &rest])
        }))
    })?;
    define(kernels, "push_sparse", F32, push)
}

/// A kernel's `WorkingSet`.
fn working_set(rows: &Growable, pulled: usize) -> [u64; 3] {
    [rows.values_address() as Address, rows.rows() as u64, pulled as u64]
}

/// Gives the output a row for each of the positions in input 1, and returns where its values go.
fn start_gradient(queue: &Queue, args: &mut Args<'_>) -> Result<Address> {
    let positions = input(args, 1);
    let rows = args.growable_output(0);
    rows.resize(0).and_then(|()| rows.resize(positions.count))?;
    queue.for_each(
        "widen_positions",
        positions.count,
        &[&positions.words(), &[rows.ids_address() as Address]],
    )?;
    Ok(rows.values_address() as Address)
}

struct Slots {
    offsets: Offsets,
    pooled: Pooled,
    width: usize,
}

impl Slots {
    fn new(request: &KernelRequest<'_>) -> Result<Self> {
        let pooled = Pooled::of(request.op())?;
        Ok(Self {
            offsets: Offsets::new(request),
            pooled,
            width: pooled.width(&layout_of(&request.inputs()[0])?),
        })
    }

    /// A kernel's `Slots`, for the positions in input 1.
    fn send(&mut self, queue: &Queue, args: &Args<'_>) -> Result<[u64; 5]> {
        let lod = args.growable_input(1).lod();
        self.pooled.check_slots(lod)?;
        let offsets = self.offsets.send(queue, &lod.levels()[1])?;
        let Pooled { slots, mean, .. } = self.pooled;
        Ok([offsets, lod.innermost().len() as u64, slots as u64, self.width as u64, mean.into()])
    }
}

fn cvm_backward(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let (width, kept, rows) = (request.outputs()[0].width(), request.inputs()[0].width(), request.rows());
    let has_sequences = request.inputs()[0].is_growable();
    let (mut offsets, mut starts, plain) = (Offsets::new(request), Vec::new(), Lod::default());
    Ok(Kernel::new(move |args| {
        let lod = if has_sequences { args.growable_input(0).lod() } else { &plain };
        starts.clear();
        starts.extend((0..=rows).map(|row| lod.rows_of(row..row).start));
        let (inputs, out) = ([0, 1].map(|index| input(args, index).address), output(args, 0));
        let sizes = [rows, out.count / width, width, width - kept].map(|size| size as u64);
        queue.for_each(
            "cvm_backward",
            out.count,
            &[&inputs, &[out.address, offsets.send(&queue, &starts)?], &sizes],
        )
    }))
}

fn push(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let push = Push::of(request.op())?;
    let (rule, scale) = (push.rule()?, push.factor(request.total_rows())?);
    let settings = [rule.rate, rule.initial_squares, rule.bound, rule.embedx_threshold, scale];
    let settings = settings.map(|value| f64::from(value).to_bits());
    let (mut sorter, mut scratch) = (Sorter::default(), Scratch::default());
    Ok(Kernel::new(move |args| {
        let (pushed, verdict) = (args.growable_input(1), [optional_input(args, 2)]);
        let (sorted, values) = (sorter.sort(&queue, pushed)?, pushed.rows() * rule.pulled_len());
        let sums = scratch.reserve(&queue, values * size_of::<f32>())?;
        queue.for_each("sum_runs", values, &[&sorted, &[sums]])?;
        let (set, runs) =
            (working_set(args.growable_output(0), rule.pulled_len()), [sorted[0], sorted[2], sums]);
        queue.for_each("push_rows", pushed.rows(), &[&set, &runs, &settings, &verdict, &queue.fault()])
    }))
}
