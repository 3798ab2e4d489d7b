//! Ops that write each element of their output on its own.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};

use super::{F32, define, input, output};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    for (op, name) in [("relu", "relu_forward"), ("tanh", "tanh_forward"), ("sigmoid", "sigmoid_forward")] {
        define(kernels, op, F32, move |_, queue| {
            Ok(Kernel::new(move |args| {
                let values = output(args, 0);
                queue.for_each(name, values.count, &[&values.words()])
            }))
        })?;
    }
    // The op, its kernel, and the input that the kernel reads.
    for (op, name, other) in [
        ("relu_grad", "relu_backward", 1),
        ("tanh_grad", "tanh_backward", 1),
        ("sigmoid_grad", "sigmoid_backward", 1),
        ("add", "add_repeated", 1),
        ("mul", "mul_repeated", 1),
        ("scale_rows", "scale_rows", 1),
        ("repeat_to", "repeat_to", 0),
        ("repeat_columns", "repeat_columns", 0),
    ] {
        define(kernels, op, F32, move |_, queue| {
            Ok(Kernel::new(move |args| {
                let values = output(args, 0);
                queue.for_each(name, values.count, &[&values.words(), &input(args, other).words()])
            }))
        })?;
    }
    define(kernels, "scale", F32, |request, queue| {
        let factor = request.op().float("factor")?.to_bits();
        Ok(Kernel::new(move |args| {
            let values = output(args, 0);
            queue.for_each("scale_values", values.count, &[&values.words(), &[factor]])
        }))
    })
}
