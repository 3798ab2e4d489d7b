//! Lowering: from a graph's nodes to the engine's ops.
//!
//! `walk` goes through the nodes in order, and `table` gives the rule for each op. A rule takes the values of
//! the node's inputs and gives those of its outputs. A value is either a constant, which is computed here
//! (`known`), or a variable of the program (`value`). The rules are grouped by kind, and add their ops through
//! the `Lowering`.
//!
//! The dropout masks of a run of format 1 depend on how many variables precede the dropout. A rule must
//! therefore keep adding exactly the same variables, unless the `Reading` shows that the run is a later one.

mod activations;
mod attention;
mod blocks;
mod bounds;
mod call;
mod constants;
mod coordinates;
mod elements;
mod elementwise;
mod gradients;
mod growth;
mod indexing;
mod integers;
mod known;
mod layout;
mod losses;
mod meeting;
mod noise;
mod normalization;
mod norms;
mod number;
mod ordering;
mod padding;
mod products;
mod recurrent;
mod reductions;
mod resizing;
mod row_numbers;
mod selection;
mod sequences;
mod table;
mod value;
mod windows;

mod lowering;
mod walk;

pub use bounds::Bounds;
pub use lowering::{Batch, Findings, Lowering};
#[cfg(test)]
pub use table::OPS;
pub use table::{attribute_kind, op_named};
