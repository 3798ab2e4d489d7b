//! What shows how a run went: the assessment of its model, the report, and TensorBoard's files.

mod assessment;
mod lines;
pub mod report;
mod tensorboard;

pub use assessment::{Assessor, Basis};
pub use report::Findings;
pub use tensorboard::EventWriter;
