//! Random numbers other than dropout's masks.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::nn::{Masks, Noise};

use crate::ops::define::{F32, define, per_element};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, Noise::KIND, F32, |request, queue| {
        let [ty, _] = request.inputs() else { return Ok(Kernel::from_parts([])) };
        let noise = Noise::of(request.op())?;
        let Masks { key, field, .. } = noise.masks(ty);
        let rest = vec![ty.width() as u64, field as u64, key, noise.distribution as u64];
        Ok(per_element(queue, "draw_noise", &[1], rest))
    })
}
