//! The passes, which turn a program into the graph that runs.
//!
//! `replicate` copies a program to every place. `evaluation` then makes that graph one for scoring,
//! or the passes of the `pipeline` complete it to a training step. Those that change existing ops use
//! the rewriter, and the others add ops at the end. None knows an op of the program by its name: they
//! ask its schema for a `Property`. How gradients meet and who updates is up to the `strategy`.

mod bucket;
mod compression;
mod evaluation;
mod exchange;
mod fetch;
mod gate;
mod grad_merge;
mod names;
mod pipeline;
mod precision;
mod properties;
mod random;
mod replicate;
mod row_counts;
mod settings;
mod statistics;
mod step;
mod strategy;
mod tables;
#[cfg(test)]
mod tests;
mod update;

pub use compression::Compression;
pub(crate) use evaluation::for_evaluation;
pub(crate) use fetch::add_fetches;
pub(crate) use names::Names;
pub(crate) use pipeline::complete;
pub(crate) use random::Streams;
pub(crate) use replicate::replicate;
pub(crate) use row_counts::supply_row_counts;
pub use settings::{LossScale, OnNonFinite, Precision, Strategy, Training};
pub(crate) use step::{Gradient, Kept, State, StepGraph, TableGradient, Target};
pub(crate) use strategy::{Servers, choose_strategy, slice_parameters};
