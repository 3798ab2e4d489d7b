//! What shows how a run went: the report, TensorBoard's files, the timeline and the profile.

mod lines;
pub mod report;
mod tensorboard;
mod trace;

pub use tensorboard::EventWriter;
pub use trace::TraceOptions;
