//! Oarlock's op handles: collectives, and compute ops with shape rule, gradient rule and kernels.

mod accumulate;
mod activation;
mod arithmetic;
mod axes;
mod batch_norm;
mod batched_matmul;
mod bitmap;
mod broadcast;
mod builder;
mod cast;
mod collective;
mod concat;
#[doc(hidden)]
pub mod dgc;
#[doc(hidden)]
pub mod dropout;
mod embedding;
#[doc(hidden)]
pub mod gate;
mod handles;
mod layer_norm;
mod logic;
mod loss;
mod math;
mod matmul;
mod merge_rows;
mod optimizer;
mod reduce;
mod registry;
#[doc(hidden)]
pub mod rpc;
mod scale;
mod sequence;
mod softmax;
mod strided;
mod sums;
mod table;
mod take;
mod transfer;
mod update;
mod update_loop;
mod update_tiles;
mod view;

pub use batch_norm::BatchNorm;
pub use builder::{Ops, Pooling};
pub use handles::*;
#[doc(hidden)]
pub use matmul::prepare_thread;
pub use optimizer::Optimizer;
pub use registry::Registry;
pub use rpc::{BarrierOpHandle, PrefetchOpHandle, RecvOpHandle, SendOpHandle, Split};
pub use table::{PooledPull, SparseOps};
pub use update::update_rule;
