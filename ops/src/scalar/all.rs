//! Every formula, for a backend to make its kernels of.

use anyhow::Result;

use super::expression::{Expression, Recording};
use super::formula::Visitor;
use super::{activations, arithmetic, optimizers, table};

/// Hands the formula of every element-wise op to `visitor`.
pub fn visit(visitor: &mut impl Visitor) -> Result<()> {
    activations::visit(visitor)?;
    arithmetic::visit(visitor)
}

/// The formulas that are parts of larger kernels, by name. A backend whose kernels are not written
/// in Rust prints them as functions of those names.
pub fn helpers() -> Vec<(&'static str, Expression)> {
    macro_rules! record {
        ($($module:ident::$name:ident($($input:ident),*)),*) => {
            vec![$((stringify!($name), Expression::record(|inputs: &Recording| {
                let [$($input),*] = inputs.several();
                [$module::$name($($input),*)]
            }))),*]
        };
    }
    record![
        activations::logistic(x),
        optimizers::flush(value),
        table::score(show, click),
        table::row_rate(rate, initial_squares, squares),
        table::row_weight(weight, rate, step, bound),
        table::row_squares(squares, added, count)
    ]
}
