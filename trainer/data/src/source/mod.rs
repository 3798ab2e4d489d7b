//! Opened data. A `survey` checks and measures all the rows once, and leaves a source of `windows`: runs of
//! rows that are ready for the model. Data that is too large to shuffle in memory is `mixed` through the disk.

pub mod dataset;
pub mod dealing;
pub mod mixed;
mod parts;
mod permutation;
pub mod survey;
pub mod windows;
