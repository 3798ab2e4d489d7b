//! Formulas on the host's own numbers.
//!
//! Everything here is inlined, and each `match` is on a constant, so a formula over `f32` compiles
//! to the same straight, vectorisable code as if it had been written for `f32` alone.

use super::real::{Function, Operator, Scalar};
use crate::math;

macro_rules! impl_scalar {
    ($float:ty, $unary:ident) => {
        impl Scalar for $float {
            #[inline(always)]
            fn constant(self, value: f32) -> Self {
                value.into()
            }

            #[inline(always)]
            fn unary(self, function: Function) -> Self {
                $unary(function, self)
            }

            #[inline(always)]
            fn binary(self, operator: Operator, other: Self) -> Self {
                match operator {
                    Operator::Add => self + other,
                    Operator::Sub => self - other,
                    Operator::Mul => self * other,
                    Operator::Div => self / other,
                    Operator::Pow => self.powf(other),
                    Operator::Equal => (self == other).into(),
                    Operator::Less => (self < other).into(),
                    Operator::LessOrEqual => (self <= other).into(),
                    Operator::And => ((self != 0.0) & (other != 0.0)).into(),
                    Operator::Or => ((self != 0.0) | (other != 0.0)).into(),
                }
            }

            #[inline(always)]
            fn select(self, yes: Self, no: Self) -> Self {
                if self != 0.0 { yes } else { no }
            }
        }
    };
}

impl_scalar!(f32, single);
impl_scalar!(f64, double);

#[inline(always)]
fn single(function: Function, x: f32) -> f32 {
    match function {
        Function::Neg => -x,
        Function::Abs => x.abs(),
        Function::Sqrt => x.sqrt(),
        Function::Exp => math::exp(x),
        Function::ExpOfNegative => math::exp_of_negative(x),
        Function::Ln => x.ln(),
        Function::ExpMinusOne => x.exp_m1(),
        Function::LnOnePlus => x.ln_1p(),
        Function::Atan => x.atan(),
        Function::Sin => x.sin(),
        Function::Cos => x.cos(),
        Function::Tanh => math::tanh(x),
        Function::Erf => math::erf(x),
        Function::NormalBelow => math::normal_below(x),
    }
}

/// `f64` serves the optimizers' constants, which need only arithmetic, powers and roots. The other
/// functions have the precision of `f32`.
#[inline(always)]
fn double(function: Function, x: f64) -> f64 {
    match function {
        Function::Neg => -x,
        Function::Abs => x.abs(),
        Function::Sqrt => x.sqrt(),
        _ => single(function, x as f32).into(),
    }
}
