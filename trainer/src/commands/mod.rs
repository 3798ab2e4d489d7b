//! What each command adds to the library's work: signals, progress, other processes and the summary.

mod check;
mod inference;
mod launch;
mod serve;
mod train;

pub use check::check;
pub use inference::{eval, predict};
pub use launch::launch;
pub use serve::serve;
pub use train::{graph, train};
