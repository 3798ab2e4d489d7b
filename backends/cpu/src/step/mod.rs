//! The kernels that surround a model in a training step.

pub(crate) mod accumulate;
pub(crate) mod dgc;
pub(crate) mod gate;
pub(crate) mod seed;
pub(crate) mod update;
pub(crate) mod update_tiles;

pub(crate) const FAMILIES: &[fn(&mut oarlock_backend::Kernels) -> anyhow::Result<()>] =
    &[accumulate::register, dgc::register, gate::register, seed::register, update::register];
