//! The kernels that turn gradients into an update: totals, compression, the gate and the optimizers.

mod accumulate;
mod dgc;
mod gate;
mod update;

use super::define::Register;

pub(super) const FAMILIES: &[Register] =
    &[accumulate::register, dgc::register, gate::register, update::register];
