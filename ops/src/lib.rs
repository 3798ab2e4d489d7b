//! What each of Oarlock's standard ops means: its attributes, shape rule and gradient rule, and how it
//! is added to a program or a graph. The kernels are in the backends, in the same groups.
//!
//! Each group may use those before it in this order: [`scalar`], [`tensor`], [`step`], [`nn`], [`sparse`],
//! [`comm`]. The [`Ops`] trait stands on all of them, so a gradient rule calls the function behind a
//! method, and not the method.

mod builder;
pub mod comm;
pub mod fused;
mod handles;
mod linearity;
pub mod math;
pub mod nn;
mod plain;
mod random;
pub mod scalar;
pub mod sparse;
mod standard;
pub mod step;
pub mod tensor;

pub use builder::{BatchOps, IndexOps, NoiseOps, Ops, PooledPull, SparseOps};
pub use comm::{BarrierOpHandle, PrefetchOpHandle, RecvOpHandle, SendOpHandle, Split};
pub use handles::*;
pub use linearity::{is_linear, lends_only_rows};
pub use nn::{BatchNorm, Cell, Conv, Pooling, Recurrent, States, Window};
pub use random::split_mix;
pub use scalar::Activation;
pub use standard::{STANDARD_PREFIX, schemas};
pub use step::Optimizer;
pub use tensor::{Order, Padding, Scatter};
