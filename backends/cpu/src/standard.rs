//! The set of the CPU's kernels.

use anyhow::Result;
use oarlock_backend::Kernels;

use crate::{comm, nn, sparse, step, tensor};

/// The kernels of the standard ops, but for [those that need servers](crate::server_kernels).
pub fn kernels() -> Result<Kernels> {
    let mut kernels = Kernels::default();
    let families =
        [tensor::FAMILIES, step::FAMILIES, nn::FAMILIES, sparse::FAMILIES, comm::FAMILIES].concat();
    families.iter().try_for_each(|register| register(&mut kernels)).map(|()| kernels)
}
