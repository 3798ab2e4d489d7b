//! The kernels of the standard ops, in the groups of `oarlock-ops`. Each file fills in the parameters
//! of the CUDA C in its namesake under `kernels/`. The collectives themselves are in `collectives`.

mod comm;
mod define;
mod fused;
mod nn;
mod sparse;
mod step;
mod tensor;

use anyhow::Result;
use oarlock_backend::Kernels;

pub(crate) use self::define::{input, output};
pub(crate) use self::tensor::ID_BYTES;

pub(crate) fn kernels() -> Result<Kernels> {
    let groups =
        [comm::FAMILIES, fused::FAMILIES, nn::FAMILIES, sparse::FAMILIES, step::FAMILIES, tensor::FAMILIES];
    let mut kernels = Kernels::default();
    groups.into_iter().flatten().try_for_each(|register| register(&mut kernels)).map(|()| kernels)
}
