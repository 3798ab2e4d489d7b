mod batch;
mod indexing;
mod noise;
mod ops;
mod sparse;

pub use batch::BatchOps;
pub use indexing::IndexOps;
pub use noise::NoiseOps;
pub use ops::Ops;
pub use sparse::{PooledPull, SparseOps};
