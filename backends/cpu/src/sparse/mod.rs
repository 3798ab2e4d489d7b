//! The kernels that pull from and push to a sparse table's working set.

pub(crate) mod cvm;
pub(crate) mod pooled;
pub(crate) mod positions;
pub(crate) mod pull;
pub(crate) mod push;

pub(crate) const FAMILIES: &[fn(&mut oarlock_backend::Kernels) -> anyhow::Result<()>] =
    &[cvm::register, pooled::register, pull::register, push::register];
