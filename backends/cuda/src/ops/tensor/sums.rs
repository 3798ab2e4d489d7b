//! Sums along an axis.

use anyhow::Result;
use oarlock_backend::walk::around;
use oarlock_backend::{Kernel, Kernels};

use crate::ops::define::{F32, define, input, output, per_element, row_width};
use crate::queue::{Queue, Scratch};
use crate::seam::Address;

/// As in `kernels/tensor/sums.cu`.
const STRIP: usize = 32;
/// More rows than this are summed in slabs, side by side, and then the slabs are.
const SLAB_ROWS: usize = 512;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "sum_to", F32, |_, queue| {
        let mut scratch = Scratch::default();
        Ok(Kernel::new(move |args| {
            let (values, sums) = (input(args, 0), output(args, 0));
            let (rows, width) = (values.count / sums.count.max(1), sums.count);
            if rows <= SLAB_ROWS {
                return sum_slabs(&queue, [values.address, sums.address], [rows, width], 1);
            }
            let slabs = rows.div_ceil(SLAB_ROWS).min(SLAB_ROWS);
            let partial = scratch.reserve(&queue, slabs * width * size_of::<f32>())?;
            sum_slabs(&queue, [values.address, partial], [rows, width], slabs)?;
            sum_slabs(&queue, [partial, sums.address], [slabs, width], 1)
        }))
    })?;
    define(kernels, "sum_along", F32, |request, queue| {
        let sizes = around(&request.inputs()[0], request.op().count("dimension")?);
        Ok(per_element(queue, "sum_along", &[0], sizes.map(|size| size as u64).into()))
    })?;
    define(kernels, "sum_columns", F32, |request, queue| {
        let width = row_width(&request.inputs()[0]);
        Ok(Kernel::new(move |args| {
            let (values, sums) = (input(args, 0), output(args, 0));
            queue.for_rows("sum_columns", sums.count, width, &[values.address, sums.address], &[])
        }))
    })
}

fn sum_slabs(queue: &Queue, addresses: [Address; 2], [rows, width]: [usize; 2], slabs: usize) -> Result<()> {
    let sizes = [rows, width, rows.div_ceil(slabs)].map(|size| size as u64);
    queue.launch("sum_rows", slabs * width.div_ceil(STRIP), &[&addresses, &sizes])
}
