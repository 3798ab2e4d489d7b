//! Looking rows up by id, and the selected rows that are the lookup's gradient.

use anyhow::Result;
use oarlock_backend::{Growable, Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::tensor::{Height, row_width};

use crate::driver::Address;
use crate::inbox::Count;
use crate::ops::define::{F32, define, input, output};
use crate::queue::{Queue, Scratch, Slice};

pub(crate) const ID_BYTES: usize = size_of::<i64>();

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "embedding", F32, |request, queue| {
        let (height, width) = (request.inputs()[0].dims()[0], row_width(&request.inputs()[0]));
        let mut count = Count::new(request.inputs()[1].is_growable());
        Ok(Kernel::new(move |args| {
            let (table, ids, rows) = (input(args, 0), input(args, 1), output(args, 0));
            let ((count, bound), rest) =
                (count.send(&queue, ids.count)?, [height as u64, width as u64, rows.address]);
            let words: [&[u64]; 4] = [&[table.address, ids.address], &count, &rest, &queue.fault()];
            queue.for_each("look_up_rows", bound * width.max(1), &words)
        }))
    })?;
    define(kernels, "embedding_grad", F32, |request, queue| {
        let height = Height::of(request.op())?.height as u64;
        let mut count = Count::new(request.inputs()[1].is_growable());
        Ok(Kernel::new(move |args| {
            let (grads, ids) = (input(args, 0), input(args, 1));
            let (rows, size) = new_rows(args.growable_output(0), count.send(&queue, ids.count)?)?;
            queue.for_each(
                "select_rows",
                size,
                &[&rows, &[ids.address, grads.address, height], &queue.fault()],
            )
        }))
    })?;
    define(kernels, "merge_rows", F32, merge_rows)?;
    define(kernels, "to_dense", F32, |_, queue| {
        let mut sorter = Sorter::default();
        Ok(Kernel::new(move |args| {
            let dense = output(args, 0);
            queue.zero(dense.address, dense.count * size_of::<f32>())?;
            sorter.scatter_add(&queue, args.growable_input(0), dense, 0)
        }))
    })
}

/// Sizes selected rows for the bound of a count. Gives a kernel's `NewRows`, and the threads that they need.
pub(crate) fn new_rows(
    rows: &mut Growable,
    ([at, bound], size): ([u64; 2], usize),
) -> Result<([u64; 5], usize)> {
    rows.resize(0).and_then(|()| rows.resize(size))?;
    let width = rows.var_type().width();
    Ok((
        [rows.ids_address() as Address, rows.values_address() as Address, at, bound, width as u64],
        size * width.max(1),
    ))
}

/// Only the GPU knows how many ids are distinct, so the result keeps its input's size, and ends in padding.
fn merge_rows(_: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let (mut sorter, mut scratch) = (Sorter::default(), Scratch::default());
    Ok(Kernel::new(move |args| {
        let source = args.growable_input(0);
        let (merged, rows) = (args.growable_output(0), source.rows());
        merged.resize(0).and_then(|()| merged.resize(rows))?;
        if rows == 0 {
            return Ok(());
        }
        let (sorted, groups) =
            (sorter.sort(&queue, source)?, scratch.reserve(&queue, (1 + rows) * ID_BYTES)?);
        let starts = groups + ID_BYTES as u64;
        queue.launch("find_groups", 1, &[&[sorted[0], rows as u64, starts, groups]])?;
        let rest = [starts, groups, merged.ids_address() as Address, merged.values_address() as Address];
        queue.for_each("sum_groups", rows * source.var_type().width().max(1), &[&sorted, &rest])
    }))
}

/// Sorts row ids on the GPU, keeping equal ones in their order.
#[derive(Default)]
pub(crate) struct Sorter(Scratch);

impl Sorter {
    /// A kernel's `SortedRows`, valid until the next sort.
    pub fn sort(&mut self, queue: &Queue, rows: &Growable) -> Result<[u64; 5]> {
        let (count, bytes) = (rows.rows(), rows.rows() * ID_BYTES);
        let base = self.0.reserve(queue, 4 * bytes)?;
        let order = |side: usize| [2 * side, 2 * side + 1].map(|array| base + (array * bytes) as u64);
        let mut from = [rows.ids_address() as Address, 0];
        for pass in 0..count.next_power_of_two().ilog2().max(1) {
            let to = order(pass as usize % 2);
            queue.for_each("merge_runs", count, &[&from, &to, &[count as u64, 1 << pass]])?;
            from = to;
        }
        Ok([from[0], from[1], count as u64, rows.var_type().width() as u64, rows.values_address() as Address])
    }

    /// `raised` is the flag that stops it, or null.
    pub fn scatter_add(
        &mut self,
        queue: &Queue,
        rows: &Growable,
        dense: Slice,
        raised: Address,
    ) -> Result<()> {
        let (sorted, width) = (self.sort(queue, rows)?, rows.var_type().width());
        let target = [dense.address, (dense.count / width.max(1)) as u64, raised];
        queue.for_each("scatter_groups", rows.rows() * width, &[&sorted, &target])
    }
}
