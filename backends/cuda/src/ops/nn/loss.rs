//! Each loss is one launch, which gives a value for each row and its slope in the predictions.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ops::tensor::row_width;

use crate::ops::define::{F32, define, input, output};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    for name in ["cross_entropy", "binary_cross_entropy", "squared_error"] {
        define(kernels, name, F32, move |request, queue| {
            let width = row_width(&request.inputs()[0]);
            Ok(Kernel::new(move |args| {
                let operands = [input(args, 0), input(args, 1), output(args, 0), output(args, 1)];
                queue.for_rows(
                    name,
                    operands[2].count,
                    width,
                    &operands.map(|slice| slice.address),
                    &queue.fault(),
                )
            }))
        })?;
    }
    Ok(())
}
