//! Ops that write each element of their output on its own.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ops::scalar::{FORMULAS, settings};

use crate::ops::define::{F32, define, input, output, per_element};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    for (op, formula) in FORMULAS.maps.iter().zip(0..) {
        define(kernels, op.kind, F32, move |request, queue| {
            let settings = settings(request.op(), op.attrs)?.map(|setting| f64::from(setting).to_bits());
            Ok(per_element(queue, "map_elements", &[1], [&[formula][..], &settings].concat()))
        })?;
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
    Ok(())
}
