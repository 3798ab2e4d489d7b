//! Moving values between places in host memory, and to and from parameter servers.

pub(crate) mod blocks;
pub(crate) mod combine;
pub(crate) mod communicator;
pub(crate) mod rows;
pub(crate) mod rpc;
pub mod wire;

pub(crate) const FAMILIES: &[fn(&mut oarlock_backend::Kernels) -> anyhow::Result<()>] = &[rows::register];
