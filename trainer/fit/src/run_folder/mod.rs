//! A run's folder.
//!
//! `run.json` marks a finished run, and is the last file to take its name. Until then `run.json.partial`
//! stands in for it.

mod attempt;
mod checkpoint;
mod copy;
mod destination;
mod layout;
mod log;
mod origin;
mod ownership;
pub mod parent_keys;
mod reading;
mod series;
mod succession;
mod swap;
mod writer;

pub use checkpoint::Checkpoint;
pub use copy::{copy, finished_files};
pub use destination::Destination;
pub use layout::{CLAIM, DESCRIPTION, Stamp, WEIGHTS, WEIGHTS_CHECKSUM};
pub use origin::Origin;
pub use ownership::{check_unchanged, check_writable};
pub use reading::{
    files, newest_checkpoint, open, resume_outline, resume_point, start_digest, stored_summary,
};
pub use series::Position;
pub use succession::{Succession, break_claim, is_marked, mark};
pub use writer::RunWriter;
