//! The op that stands for a list of other ops, and what a GPU makes of that list.

mod list;
mod norms;
mod passes;
mod products;
mod steps;

pub(crate) use list::register;
pub use list::{Fused, Step, StepOutput};
pub use passes::{Axis, Cut, Element, Insert, Pass, Passes, Read, Value};
