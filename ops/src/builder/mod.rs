//! The methods with which a user adds ops to a program.

mod batch;
mod ops;
mod sparse;

pub use batch::BatchOps;
pub use ops::Ops;
pub use sparse::{PooledPull, SparseOps};
