//! Dropout, and the count of rows that its random numbers follow.

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::{Attributes, DType};
use oarlock_ops::nn::{Advance, Dropout, Masks};

use crate::driver::Address;
use crate::ops::define::{F32, define, per_element};
use crate::queue::Queue;

const I64: &[DType] = &[DType::I64];

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "dropout", F32, |request, queue| {
        let [ty, _] = request.inputs() else { return Ok(Kernel::from_parts([])) };
        let Masks { key, threshold, scale, field } = Dropout::of(request.op())?.masks(ty);
        let rest = vec![ty.width() as u64, field as u64, key, threshold.into(), f64::from(scale).to_bits()];
        Ok(per_element(queue, "drop_elements", &[1], rest))
    })?;
    define(kernels, "count_rows", I64, |request, queue| {
        Ok(per_element(queue, "fill_integers", &[], vec![request.rows() as u64]))
    })?;
    define(kernels, "share_position", I64, |request, queue| advance(request, queue, 0))?;
    define(kernels, "advance_position", I64, |request, queue| {
        let raised = queue.gpus.faults.raised();
        advance(request, queue, raised)
    })
}

fn advance(request: &KernelRequest<'_>, queue: Queue, raised: Address) -> Result<Kernel> {
    let places = Advance::of(request.op())?.places.filter(|_| request.inputs().len() > 1).unwrap_or(0);
    Ok(per_element(queue, "advance_position", &[1], vec![places as u64, raised]))
}
