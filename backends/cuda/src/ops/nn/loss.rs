//! Each loss is one launch, which gives a value for each row and its slope in the predictions.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ops::tensor::{row_width, trailing};

use crate::ops::define::{F32, define, input, output};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    for name in ["cross_entropy", "binary_cross_entropy", "squared_error"] {
        define(kernels, name, F32, move |request, queue| {
            let predictions = &request.inputs()[0];
            let width =
                if name == "cross_entropy" { trailing(predictions, 1) } else { row_width(predictions) };
            Ok(Kernel::new(move |args| {
                let (losses, slopes) = (output(args, 0), output(args, 1));
                let operands = [input(args, 0), input(args, 1), losses, slopes].map(|slice| slice.address);
                queue.for_rows(name, losses.count, width, [operands, queue.fault()].as_flattened())
            }))
        })?;
    }
    Ok(())
}
