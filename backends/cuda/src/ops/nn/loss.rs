//! The losses, and the seed of the backward pass.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};

use crate::ops::define::{F32, define, input, optional_input, output, row_width};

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
    define(kernels, "scale_loss_grad", F32, |request, queue| {
        let scale = match request.op().attr("scale") {
            Some(_) => request.op().float("scale")?,
            None => 1.0 / request.total_rows() as f64,
        };
        Ok(Kernel::new(move |args| {
            let seeds = output(args, 0);
            queue.for_each(
                "seed_gradient",
                seeds.count,
                &[&seeds.words(), &[optional_input(args, 1), scale.to_bits()]],
            )
        }))
    })
}
