//! Ops that write each element of their output on its own.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};

use crate::ops::define::{F32, define, input, output, per_element};

/// Each op with its attributes, in the order of `Function` in `kernels/tensor/elementwise.cu`.
const FUNCTIONS: &[(&str, &[&str])] = &[
    ("relu", &[]),
    ("tanh", &[]),
    ("sigmoid", &[]),
    ("exp", &[]),
    ("sqrt", &[]),
    ("reciprocal", &[]),
    ("log", &[]),
    ("abs", &[]),
    ("erf", &[]),
    ("gelu", &[]),
    ("gelu_tanh", &[]),
    ("leaky_relu", &["slope"]),
    ("clip", &["min", "max"]),
];

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    for (&(kind, attrs), function) in FUNCTIONS.iter().zip(0..) {
        for (op, name) in [(kind, "map_forward"), (&format!("{kind}_grad"), "map_backward")] {
            define(kernels, op, F32, move |request, queue| {
                let mut rest = vec![function, 0, 0];
                for (word, attr) in rest[1..].iter_mut().zip(attrs) {
                    *word = request.op().float(attr)?.to_bits();
                }
                Ok(per_element(queue, name, &[1], rest))
            })?;
        }
    }
    // The op, which is also its kernel, and the input that the kernel reads.
    for (name, other) in [("scale_rows", 1), ("repeat_to", 0), ("repeat_columns", 0)] {
        define(kernels, name, F32, move |_, queue| {
            Ok(Kernel::new(move |args| {
                let values = output(args, 0);
                queue.for_each(name, values.count, &[&values.words(), &input(args, other).words()])
            }))
        })?;
    }
    define(kernels, "scale", F32, |request, queue| {
        Ok(per_element(queue, "scale_values", &[], vec![request.op().float("factor")?.to_bits()]))
    })
}
