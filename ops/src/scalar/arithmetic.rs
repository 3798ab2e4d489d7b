//! The formulas of `f32` arithmetic. Their schemas and gradient rules, which have to undo
//! broadcasting, are with the tensor ops.

use anyhow::Result;

use super::entry::formula;
use super::formula::Visitor;
use super::real::{Real, Scalar};

/// Hands each formula to the visitor, as an op whose second input is broadcast.
macro_rules! arithmetic {
    ($visitor:ident; $($kind:ident($a:ident, $b:ident) = $value:expr $(, with_two = $two:expr)?;)*) => {$({
        formula!(Value, stringify!($kind), [], |$a, $b| $value $(, $two)?);
        $visitor.arithmetic::<Value>()?;
    })*};
}

pub(super) fn visit(visitor: &mut impl Visitor) -> Result<()> {
    arithmetic! { visitor;
        add(a, b) = a + b;
        sub(a, b) = a - b;
        mul(a, b) = a * b;
        div(a, b) = a / b;

        // NaN wins on either side.
        minimum(a, b) = a.at_most(b).or(a.is_nan()).select(a, b);
        maximum(a, b) = a.at_least(b).or(a.is_nan()).select(a, b);
        // The derivative of the maximum in its first input. A tie is shared.
        maximum_slope(a, b) = a.equals(b).select(0.5, a.above(b).select(1.0, 0.0));

        pow(a, b) = a.pow(b), with_two = a * a;
        // The derivatives of a power in its base and its exponent, with their limits at 0.
        pow_base_slope(a, b) = b.equals(0.0).select(0.0, b * a.pow(b - 1.0)), with_two = 2.0 * a;
        pow_exponent_slope(a, b) = a.equals(0.0).and(b.at_least(0.0)).select(0.0, a.pow(b) * a.ln());
    }
    formula!(Scale, "scale", [factor], |x, _| x * factor);
    visitor.linear::<Scale>()
}
