//! Oarlock's CPU device and in-process communicator.

mod combine;
mod communicator;
mod context;
mod pieces;
#[doc(hidden)]
pub mod prefetch;
mod simd;
#[doc(hidden)]
pub mod wire;

#[doc(hidden)]
pub use combine::{Number, greatest, least};
pub use communicator::InProcessCommunicator;
pub use context::{CpuContext, HostMemory};
pub use simd::vectorized;
