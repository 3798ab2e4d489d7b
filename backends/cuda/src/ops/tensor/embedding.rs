//! Looking rows up by id, and the selected rows that are the lookup's gradient.

use std::sync::Arc;

use anyhow::Result;
use oarlock_backend::{Growable, Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::tensor::{Height, row_width};

use crate::driver::Address;
use crate::ops::define::{F32, define, input, output};
use crate::queue::{Queue, Scratch, Slice};

pub(crate) const ID_BYTES: usize = size_of::<i64>();

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "embedding", F32, |request, queue| {
        let (height, width) = (request.inputs()[0].dims()[0], row_width(&request.inputs()[0]));
        Ok(Kernel::new(move |args| {
            let (table, ids, rows) = (input(args, 0), input(args, 1), output(args, 0));
            let rest = [height as u64, width as u64, rows.address];
            queue.for_each(
                "look_up_rows",
                rows.count.max(ids.count),
                &[&[table.address], &ids.words(), &rest, &queue.fault()],
            )
        }))
    })?;
    define(kernels, "embedding_grad", F32, |request, queue| {
        let height = Height::of(request.op())?.height as u64;
        Ok(Kernel::new(move |args| {
            let (grads, ids) = (input(args, 0), input(args, 1));
            let rows = args.growable_output(0);
            rows.resize(0).and_then(|()| rows.resize(ids.count))?;
            let words = [ids.address, rows.ids_address() as Address, ids.count as u64, height];
            queue.for_each("copy_ids", ids.count, &[&words, &queue.fault()])?;
            queue.copy_nearby(grads.address, rows.values_address() as Address, grads.count * size_of::<f32>())
        }))
    })?;
    define(kernels, "merge_rows", F32, merge_rows)?;
    define(kernels, "to_dense", F32, |_, queue| {
        let mut sorter = Sorter::default();
        Ok(Kernel::new(move |args| {
            let dense = output(args, 0);
            queue.zero(dense.address, dense.count * size_of::<f32>())?;
            sorter.scatter_add(&queue, args.growable_input(0), dense)
        }))
    })
}

fn merge_rows(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let memory = Arc::clone(request.context().memory());
    let (mut sorter, mut scratch) = (Sorter::default(), Scratch::default());
    Ok(Kernel::new(move |args| {
        let source = args.growable_input(0);
        let merged = args.growable_output(0);
        merged.resize(0)?;
        if source.rows() == 0 {
            return Ok(());
        }
        let (sorted, count) =
            (sorter.sort(&queue, source)?, scratch.reserve(&queue, (1 + source.rows()) * ID_BYTES)?);
        let starts = count + ID_BYTES as u64;
        queue.launch("find_groups", 1, &[&[sorted[0], source.rows() as u64, starts, count]])?;
        // The host keeps each value's number of rows, so it must wait for this one.
        let mut groups = [0; ID_BYTES];
        // SAFETY: the count is in this kernel's scratch, and the copy follows its writer.
        unsafe { memory.download(count as _, &mut groups) }?;
        let groups = usize::from_ne_bytes(groups);
        merged.resize(groups)?;
        let rest =
            [starts, groups as u64, merged.ids_address() as Address, merged.values_address() as Address];
        queue.for_each("sum_groups", groups * source.var_type().width().max(1), &[&sorted, &rest])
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

    pub fn scatter_add(&mut self, queue: &Queue, rows: &Growable, dense: Slice) -> Result<()> {
        let (sorted, width) = (self.sort(queue, rows)?, rows.var_type().width());
        let target = [dense.address, (dense.count / width.max(1)) as u64];
        queue.for_each("scatter_groups", rows.rows() * width, &[&sorted, &target])
    }
}
