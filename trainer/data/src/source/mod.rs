//! Opened data. A `survey` checks and measures all the rows once, and leaves a source of `windows`: runs of
//! rows that are ready for the model. Data that is too large to shuffle in memory is `mixed` through the disk.
//! Where ranks have each read a share, a window is `scattered` over them.

pub mod dataset;
pub mod dealing;
mod digests;
pub mod mixed;
mod packing;
mod parts;
mod permutation;
pub mod scattered;
pub mod survey;
pub mod windows;
