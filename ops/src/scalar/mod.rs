//! Arithmetic that is written once and runs on every device.
//!
//! An element-wise op, its gradient and an optimizer's rule are each a *formula*: a Rust function of
//! [`Real`] numbers that is generic over a [`Scalar`]. Over `f32` it is plain arithmetic, which the
//! CPU inlines into its vector loops. Over a [`Symbol`] it records itself as an [`Expression`], which
//! the CUDA backend prints as C.

mod activations;
mod all;
mod arithmetic;
mod entry;
mod expression;
mod float;
mod formula;
mod optimizers;
mod real;
mod recorded;
pub(crate) mod table;

pub use activations::{Activation, logistic};
pub use all::{helpers, visit};
pub use expression::{Expression, Node, Recording, Symbol};
pub use formula::{Formula, SETTINGS, Saved, Visitor, settings};
pub use optimizers::{RULE_SETTINGS, RecordedRule, Rule, RuleKind, RuleUser, Step, flush};
pub use real::{Function, IntoReal, Operator, Real, Scalar, Truth};
pub use recorded::{Elementwise, FORMULAS, Formulas};
