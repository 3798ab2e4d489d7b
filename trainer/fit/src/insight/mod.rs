//! What shows how a run went: the report, and TensorBoard's files.

mod lines;
pub mod report;
mod tensorboard;

pub use tensorboard::EventWriter;
