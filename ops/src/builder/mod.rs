//! The methods with which a user adds ops to a program.

mod ops;
mod sparse;

pub use ops::Ops;
pub use sparse::{PooledPull, SparseOps};
