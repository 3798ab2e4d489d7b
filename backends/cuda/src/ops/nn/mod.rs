//! The kernels of layers and losses.

mod convolution;
mod dropout;
mod loss;
mod noise;
mod normalization;
mod recurrent;
mod sequence;

use super::define::Register;

pub(super) const FAMILIES: &[Register] = &[
    convolution::register,
    recurrent::register,
    dropout::register,
    loss::register,
    noise::register,
    normalization::register,
    sequence::register,
];
