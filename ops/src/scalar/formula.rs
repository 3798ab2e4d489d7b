//! The formula of an element-wise op, and how a backend gets hold of it.
//!
//! Each formula is a type of its own, so that the CPU compiles a loop of its own for each. Types
//! cannot be put in a list, so a backend is handed them one after another, as a [`Visitor`].

use anyhow::Result;
use oarlock_ir::Op;

use super::expression::Expression;
use super::real::{Real, Scalar};

/// The most attributes that an element-wise op may have.
pub const SETTINGS: usize = 2;

/// An op that replaces each element of its first `f32` input.
pub trait Formula: 'static {
    /// The op's name.
    const KIND: &'static str;

    /// The names of the op's attributes, which are numbers.
    const ATTRS: &'static [&'static str] = &[];

    /// The new value of `first`. An op with one input ignores `second`.
    fn apply<S: Scalar>(first: Real<S>, second: Real<S>, settings: [Real<S>; SETTINGS]) -> Real<S>;

    /// A cheaper formula for when `second` is 2, if there is one. Most powers are squares.
    #[inline(always)]
    fn with_two<S: Scalar>(_first: Real<S>) -> Option<Real<S>> {
        None
    }

    /// The formula as data. Its inputs are `first`, `second` and the settings.
    fn record() -> Expression {
        Expression::record(|inputs| {
            let [first, second] = inputs.several();
            let general = Self::apply(first, second, inputs.several());
            [Self::with_two(first).map_or(general, |cheap| second.equals(2.0).select(cheap, general))]
        })
    }
}

/// The value that an activation's gradient is computed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    /// The activation's input.
    Input,
    /// The activation's output.
    Output,
}

/// What is done with each element-wise op: a backend makes its kernel, and this crate its schema.
pub trait Visitor {
    /// An op with one input, and the op of its gradient. The inputs of that are the gradient of the
    /// output and the `saved` value, which are of one type.
    fn activation<Value: Formula, Gradient: Formula>(&mut self, saved: Saved) -> Result<()>;

    /// An op with one input, which is linear and so its own gradient.
    fn linear<F: Formula>(&mut self) -> Result<()>;

    /// An op whose second input is broadcast to the shape of its first.
    fn arithmetic<F: Formula>(&mut self) -> Result<()>;
}

/// The values of an op's attributes, in the order of `names`, and then zeros.
pub fn settings(op: &Op, names: &[&str]) -> Result<[f32; SETTINGS]> {
    let mut settings = [0.0; SETTINGS];
    for (setting, name) in settings.iter_mut().zip(names) {
        *setting = op.float(name)? as f32;
    }
    Ok(settings)
}
