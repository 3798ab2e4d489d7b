//! The ways to open data: for a new model, an imported one, one that trains on, and one that is only run.

pub mod continuing;
mod features;
pub mod imported;
pub mod matching;
pub mod training;
