//! Pulling from and pushing to the working set of a sparse table. The sizes of the pass and of the batch are
//! read from device memory, so that one graph serves them all.

use anyhow::{Result, ensure};
use oarlock_backend::internal::Bound;
use oarlock_backend::{Growable, Kernel, KernelRequest, Kernels, Lod};
use oarlock_ir::Attributes;
use oarlock_ops::sparse::{Pooled, Push, layout_of};

use crate::driver::Address;
use crate::inbox::{Count, Numbers};
use crate::ops::define::{F32, define, input, optional_input, output};
use crate::ops::tensor::{Sorter, new_rows};
use crate::queue::{Queue, Scratch};

const WORD: u64 = size_of::<i64>() as u64;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "pull_sparse", F32, pull)?;
    define(kernels, "pull_sparse_grad", F32, |_, queue| {
        let mut count = Count::new(true);
        Ok(Kernel::new(move |args| {
            let (positions, grads) = (input(args, 1), input(args, 2));
            ensure!(args.growable_input(2).rows() == positions.count, "expected a gradient for each key");
            let (rows, size) = new_rows(args.growable_output(0), count.send(&queue, positions.count)?)?;
            queue.for_each("select_pulled", size, &[&rows, &[positions.address, grads.address]])
        }))
    })?;
    define(kernels, "cvm", F32, |request, queue| {
        let (width, kept) = (request.inputs()[0].width(), request.outputs()[0].width());
        let mut count = Count::new(request.inputs()[0].is_growable());
        Ok(Kernel::new(move |args| {
            let (entries, features) = (input(args, 0), output(args, 0));
            let ((count, bound), sizes) = (count.send(&queue, entries.count / width)?, [width, width - kept]);
            let words: [&[u64]; 3] =
                [&[entries.address, features.address], &count, &sizes.map(|size| size as u64)];
            queue.for_each("cvm_forward", bound * kept, &words)
        }))
    })?;
    define(kernels, "cvm_grad", F32, cvm_backward)?;
    define(kernels, "pull_pooled", F32, |request, queue| {
        let (pulled, mut slots) = (layout_of(&request.inputs()[0])?.pulled_len(), Slots::new(request)?);
        Ok(Kernel::new(move |args| {
            let (set, positions, pooled) = (args.growable_input(0), input(args, 1), output(args, 0));
            let (rows, slots) = slots.send(&queue, set.rows(), args.growable_input(1).lod())?;
            let set = working_set(set, rows, pulled);
            let words: [&[u64]; 5] = [&set, &[positions.address], &slots, &[pooled.address], &queue.fault()];
            queue.for_each("pull_pooled", pooled.count, &words)
        }))
    })?;
    define(kernels, "pull_pooled_grad", F32, |request, queue| {
        let (mut slots, mut bound) = (Slots::new(request)?, Bound::default());
        Ok(Kernel::new(move |args| {
            let (inputs, keys) = ([1, 2, 3].map(|index| input(args, index).address), input(args, 1).count);
            let ((count, slots), bound) =
                (slots.send(&queue, keys, args.growable_input(1).lod())?, bound.cover(keys));
            let (rows, size) = new_rows(args.growable_output(0), ([count, bound as u64], bound))?;
            queue.for_each("spread_pooled", size, &[&rows, &inputs, &slots])
        }))
    })?;
    define(kernels, "push_sparse", F32, push)
}

/// A kernel's `WorkingSet`. `rows` is where its number of rows has been sent.
fn working_set(set: &Growable, rows: Address, pulled: usize) -> [u64; 3] {
    [set.values_address() as Address, rows, pulled as u64]
}

fn pull(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let pulled = layout_of(&request.inputs()[0])?.pulled_len();
    let (mut sizes, mut bound) = (Numbers::default(), Bound::default());
    Ok(Kernel::new(move |args| {
        let (set, positions) = (args.growable_input(0), args.growable_input(1));
        let rows = args.growable_output(0);
        rows.resize(0).and_then(|()| rows.shape_like(positions))?;
        let sizes = sizes.send(&queue, &[set.rows(), positions.rows()], &[])?;
        let rest = [input(args, 1).address, sizes + WORD, output(args, 0).address];
        let words: [&[u64]; 3] = [&working_set(set, sizes, pulled), &rest, &queue.fault()];
        queue.for_each("pull_rows", bound.cover(positions.rows()) * pulled, &words)
    }))
}

struct Slots {
    offsets: Numbers,
    pooled: Pooled,
    width: usize,
}

impl Slots {
    fn new(request: &KernelRequest<'_>) -> Result<Self> {
        let pooled = Pooled::of(request.op())?;
        Ok(Self {
            offsets: Numbers::default(),
            pooled,
            width: pooled.width(&layout_of(&request.inputs()[0])?),
        })
    }

    /// Sends a size along with the offsets of the keys' positions. Gives its address, and a kernel's `Slots`.
    fn send(&mut self, queue: &Queue, size: usize, lod: &Lod) -> Result<(Address, [u64; 5])> {
        self.pooled.check_slots(lod)?;
        let sent = self.offsets.send(queue, &[size], &lod.levels()[1])?;
        let Pooled { slots, mean, .. } = self.pooled;
        Ok((sent, [sent + WORD, lod.innermost().len() as u64, slots as u64, self.width as u64, mean.into()]))
    }
}

fn cvm_backward(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let (width, kept, rows) = (request.outputs()[0].width(), request.inputs()[0].width(), request.rows());
    let has_sequences = request.inputs()[0].is_growable();
    let (mut offsets, mut bound) = (Numbers::default(), Bound::default());
    let (mut starts, plain) = (Vec::new(), Lod::default());
    Ok(Kernel::new(move |args| {
        let lod = if has_sequences { args.growable_input(0).lod() } else { &plain };
        starts.clear();
        starts.extend((0..=rows).map(|row| lod.rows_of(row..row).start));
        let (inputs, out) = ([0, 1].map(|index| input(args, index).address), output(args, 0));
        let rest = [
            out.address,
            offsets.send(&queue, &starts, &[])?,
            rows as u64,
            width as u64,
            (width - kept) as u64,
        ];
        queue.for_each("cvm_backward", bound.cover(out.count), &[&inputs, &rest])
    }))
}

fn push(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let push = Push::of(request.op())?;
    let (rule, scale) = (push.rule()?, push.factor(request.total_rows())?);
    let settings = [rule.rate, rule.initial_squares, rule.bound, rule.embedx_threshold, scale];
    let settings = settings.map(|value| f64::from(value).to_bits());
    let (mut sorter, mut scratch, mut rows) = (Sorter::default(), Scratch::default(), Numbers::default());
    Ok(Kernel::new(move |args| {
        let (pushed, verdict) = (args.growable_input(1), [optional_input(args, 2)]);
        let (sorted, values) = (sorter.sort(&queue, pushed)?, pushed.rows() * rule.pulled_len());
        let sums = scratch.reserve(&queue, values * size_of::<f32>())?;
        queue.for_each("sum_runs", values, &[&sorted, &[sums]])?;
        let (set, runs) = (args.growable_output(0), [sorted[0], sorted[2], sums]);
        let set = working_set(set, rows.send(&queue, &[set.rows()], &[])?, rule.pulled_len());
        queue.for_each("push_rows", pushed.rows(), &[&set, &runs, &settings, &verdict, &queue.fault()])
    }))
}
