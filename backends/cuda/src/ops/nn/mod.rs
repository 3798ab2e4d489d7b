//! The kernels of layers and losses.

mod dropout;
mod loss;
mod normalization;
mod sequence;

use super::define::Register;

pub(super) const FAMILIES: &[Register] =
    &[dropout::register, loss::register, normalization::register, sequence::register];
