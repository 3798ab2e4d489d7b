//! Moving values between places in host memory, and to and from parameter servers.

pub(crate) mod blocks;
pub(crate) mod combine;
pub(crate) mod communicator;
pub(crate) mod rpc;
pub mod wire;
