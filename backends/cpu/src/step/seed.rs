//! The gradient of each row's loss, with which the backward pass starts.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::step::LossSeed;

use crate::define::{F32, define};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "scale_loss_grad", F32, |request| {
        let scale = match LossSeed::of(request.op())?.scale {
            Some(scale) => scale as f32,
            None => 1.0 / request.total_rows() as f32,
        };
        Ok(Kernel::new(move |args| {
            let weights = (args.input_count() > 1).then(|| args.input::<f32>(1));
            for (row, seed) in args.output::<f32>(0).iter_mut().enumerate() {
                *seed = weights.map_or(scale, |weights| weights[row] * scale);
            }
            Ok(())
        }))
    })
}
