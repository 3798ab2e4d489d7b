//! The kernels that compute with tensors, or move or select their elements.

mod arithmetic;
mod elementwise;
mod embedding;
mod factors;
mod matmul;
mod movement;
mod positions;
mod sums;

pub(crate) use self::embedding::{ID_BYTES, Sorter, new_rows};
use super::define::Register;

pub(super) const FAMILIES: &[Register] = &[
    arithmetic::register,
    elementwise::register,
    embedding::register,
    matmul::register,
    movement::register,
    positions::register,
    sums::register,
];
