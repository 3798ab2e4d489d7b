//! Sums along an axis.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::tensor::{Along, around, row_width};

use crate::driver::Address;
use crate::ops::define::{F32, define, input, output, per_element};
use crate::queue::{Queue, STRIP, Scratch};

/// More rows than this are summed in slabs, side by side, and then the slabs are.
const SLAB_ROWS: usize = 512;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "sum_to", F32, |_, queue| {
        let mut scratch = Scratch::default();
        Ok(Kernel::new(move |args| {
            let (values, sums) = (input(args, 0), output(args, 0));
            let (rows, width) = (values.count / sums.count.max(1), sums.count);
            let matrix = Matrix { address: values.address, rows, width };
            if rows <= SLAB_ROWS {
                return sum_slabs(&queue, matrix, sums.address, 1);
            }
            let slabs = rows.div_ceil(SLAB_ROWS).min(SLAB_ROWS);
            let partial = scratch.reserve(&queue, slabs * width * size_of::<f32>())?;
            sum_slabs(&queue, matrix, partial, slabs)?;
            sum_slabs(&queue, Matrix { address: partial, rows: slabs, width }, sums.address, 1)
        }))
    })?;
    define(kernels, "sum_along", F32, |request, queue| {
        let sizes = around(&request.inputs()[0], Along::of(request.op())?.dimension);
        Ok(per_element(queue, "sum_along", &[0], sizes.map(|size| size as u64).into()))
    })?;
    define(kernels, "sum_columns", F32, |request, queue| {
        let width = row_width(&request.inputs()[0]);
        Ok(Kernel::new(move |args| {
            let (values, sums) = (input(args, 0), output(args, 0));
            queue.for_rows("sum_columns", sums.count, width, &[values.address, sums.address])
        }))
    })
}

struct Matrix {
    address: Address,
    rows: usize,
    width: usize,
}

/// Cuts the matrix into `slabs` runs of rows, and gives `sums` a row for each.
fn sum_slabs(queue: &Queue, matrix: Matrix, sums: Address, slabs: usize) -> Result<()> {
    let Matrix { address, rows, width } = matrix;
    let sizes = [rows, width, rows.div_ceil(slabs)].map(|size| size as u64);
    queue.launch("sum_rows", slabs * width.div_ceil(STRIP), &[&[address, sums], &sizes])
}
