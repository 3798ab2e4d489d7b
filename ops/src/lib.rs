//! Oarlock's op handles: collectives, and compute ops with shape rule, gradient rule and kernels.

mod accumulate;
mod activation;
mod arithmetic;
mod builder;
mod collective;
#[doc(hidden)]
pub mod dgc;
mod embedding;
#[doc(hidden)]
pub mod gate;
mod handles;
mod loss;
mod math;
mod matmul;
mod optimizer;
mod registry;
mod sequence;
mod sums;
mod transfer;
mod update;

pub use builder::{Ops, Pooling};
pub use handles::*;
#[doc(hidden)]
pub use matmul::prepare_thread;
pub use optimizer::Optimizer;
pub use registry::Registry;
