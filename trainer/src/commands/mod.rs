//! One module per command.

mod announce;
mod check;
mod completions;
mod eval;
mod export;
mod graph;
mod launch;
mod predict;
mod serve;
mod train;

pub use check::check;
pub use completions::completions;
pub use eval::eval;
pub use export::export;
pub use graph::graph;
pub use launch::launch;
pub use predict::predict;
pub use serve::{ServeArguments, serve};
pub use train::train;
