//! The activations: functions of one element, each with its gradient.
//!
//! An entry here is all that there is to such an op. Its variant of [`Activation`], its schema, its
//! kernels for every device, and its place in `oarlock check` and the gradient tests follow from it.
//!
//! `gradient` turns the gradient of the output into that of the input. It may look at the `Input` or
//! at the `Output`; the latter is better, since the input then needs no copy. Write comparisons so
//! that NaN passes through to the value, where the gate will notice it.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2};

use anyhow::Result;
use oarlock_ir::{Op, Program, Var};

use super::entry::{activations, formula};
use super::formula::{Saved, Visitor};
use super::real::{Real, Scalar};
use crate::math::EXP_FLOOR;

activations! {
    /// `max(x, 0)`.
    Relu = "relu" {
        value: |x| x.below(0.0).select(0.0, x),
        gradient: |grad, y: Output| y.at_most(0.0).select(0.0, grad),
    }

    /// `x`, or `slope * x` where it is negative.
    LeakyRelu { slope } = "leaky_relu" {
        value: |x| x.below(0.0).select(x * slope, x),
        gradient: |grad, x: Input| x.at_most(0.0).select(grad * slope, grad),
    }

    /// `x`, raised to `min` and then lowered to `max`. Either may be infinite.
    Clip { min, max } = "clip" {
        value: |x| {
            let raised = x.below(min).select(min, x);
            raised.above(max).select(max, raised)
        },
        gradient: |grad, x: Input| x.below(min).or(x.above(max)).select(0.0, grad),
    }

    /// The hyperbolic tangent.
    Tanh = "tanh" {
        value: |x| x.tanh(),
        gradient: |grad, y: Output| grad * (1.0 - y * y),
    }

    /// `1 / (1 + exp(-x))`.
    Sigmoid = "sigmoid" {
        value: |x| logistic(x),
        gradient: |grad, y: Output| grad * y * (1.0 - y),
    }

    /// `x` times the probability that a standard normal variable is below it.
    Gelu = "gelu" {
        value: |x| x * x.normal_below(),
        gradient: |grad, x: Input| {
            grad * (x.normal_below() + x * NORMAL_PEAK * (-0.5 * x * x).exp_of_negative())
        },
    }

    /// The usual approximation of [`Gelu`](Self::Gelu) by a hyperbolic tangent.
    GeluTanh = "gelu_tanh" {
        value: |x| x * gelu_share(x),
        gradient: |grad, x: Input| {
            let share = gelu_share(x);
            grad * (share + x * share * (1.0 - share) * (GELU_LINEAR + 3.0 * GELU_CUBIC * x * x))
        },
    }

    /// `x * sigmoid(x)`.
    Silu = "oarlock.silu" {
        value: |x| x * logistic(x),
        gradient: |grad, x: Input| {
            let share = logistic(x);
            grad * (share + x * share * (1.0 - share))
        },
    }

    /// `x * tanh(log(1 + exp(x)))`.
    Mish = "oarlock.mish" {
        value: |x| x * mish_share(x).0,
        gradient: |grad, x: Input| {
            let (share, slope) = mish_share(x);
            grad * (share + x * slope)
        },
    }

    /// `e` to the power of `x`.
    Exp = "exp" {
        value: |x| x.exp(),
        gradient: |grad, y: Output| grad * y,
    }

    /// The natural logarithm.
    Log = "log" {
        value: |x| x.ln(),
        gradient: |grad, x: Input| grad / x,
    }

    /// The square root.
    Sqrt = "sqrt" {
        value: |x| x.sqrt(),
        gradient: |grad, y: Output| grad / (2.0 * y),
    }

    /// `1 / x`.
    Reciprocal = "reciprocal" {
        value: |x| 1.0 / x,
        gradient: |grad, y: Output| -grad * y * y,
    }

    /// The error function.
    Erf = "erf" {
        value: |x| x.erf(),
        gradient: |grad, x: Input| grad * FRAC_2_SQRT_PI * (-x * x).exp_of_negative(),
    }

    /// The sine of `x` radians.
    Sin = "oarlock.sin" {
        value: |x| x.sin(),
        gradient: |grad, x: Input| grad * x.cos(),
    }

    /// The cosine of `x` radians.
    Cos = "oarlock.cos" {
        value: |x| x.cos(),
        gradient: |grad, x: Input| -grad * x.sin(),
    }

    /// The arcsine.
    Asin = "oarlock.asin" {
        value: |x| (x / other_leg(x)).atan(),
        gradient: |grad, x: Input| grad / other_leg(x),
    }

    /// The arccosine.
    Acos = "oarlock.acos" {
        value: |x| 2.0 * ((1.0 - x).sqrt() / (1.0 + x).sqrt()).atan(),
        gradient: |grad, x: Input| -grad / other_leg(x),
    }

    /// The arctangent.
    Atan = "oarlock.atan" {
        value: |x| x.atan(),
        gradient: |grad, x: Input| grad / (1.0 + x * x),
    }

    /// The hyperbolic sine.
    Sinh = "oarlock.sinh" {
        value: |x| sinh(x),
        gradient: |grad, x: Input| grad * cosh(x),
    }

    /// The hyperbolic cosine.
    Cosh = "oarlock.cosh" {
        value: |x| cosh(x),
        gradient: |grad, x: Input| grad * sinh(x),
    }

    /// The inverse hyperbolic sine.
    Asinh = "oarlock.asinh" {
        value: |x| {
            let size = x.abs();
            let near = (size + size * size / (1.0 + (1.0 + size * size).sqrt())).ln_one_plus();
            // Far out the square would overflow, and the 1 beside it no longer counts.
            let magnitude = size.above(1e9).select(size.ln() + LN_2, near);
            x.below(0.0).select(-magnitude, magnitude)
        },
        gradient: |grad, x: Input| grad / (1.0 + x * x).sqrt(),
    }

    /// The inverse hyperbolic cosine.
    Acosh = "oarlock.acosh" {
        value: |x| (x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt()).ln_one_plus(),
        gradient: |grad, x: Input| grad / ((x - 1.0).sqrt() * (x + 1.0).sqrt()),
    }

    /// The inverse hyperbolic tangent.
    Atanh = "oarlock.atanh" {
        value: |x| 0.5 * (x.ln_one_plus() - (-x).ln_one_plus()),
        gradient: |grad, x: Input| grad / ((1.0 - x) * (1.0 + x)),
    }

    /// The magnitude.
    Abs = "abs" {
        value: |x| x.abs(),
        gradient: |grad, x: Input| x.below(0.0).select(-grad, x.above(0.0).select(grad, x.abs())),
    }
}

/// `1 / (1 + exp(-x))`, in a form that cannot overflow.
#[inline(always)]
pub fn logistic<S: Scalar>(x: Real<S>) -> Real<S> {
    let small = (-x.abs()).exp_of_negative();
    x.below(0.0).select(small, 1.0) / (1.0 + small)
}

/// `sqrt(1 - x^2)`, in a form that does not cancel near 1.
#[inline(always)]
fn other_leg<S: Scalar>(x: Real<S>) -> Real<S> {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

#[inline(always)]
fn sinh<S: Scalar>(x: Real<S>) -> Real<S> {
    0.5 * (x.exp_minus_one() - (-x).exp_minus_one())
}

#[inline(always)]
fn cosh<S: Scalar>(x: Real<S>) -> Real<S> {
    0.5 * (x.exp() + (-x).exp())
}

/// The density of a standard normal variable at 0.
const NORMAL_PEAK: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;

/// Twice `sqrt(2 / pi)`, since `(1 + tanh(u)) / 2` is `logistic(2 * u)`.
const GELU_LINEAR: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f32 = 0.044_715 * GELU_LINEAR;

#[inline(always)]
fn gelu_share<S: Scalar>(x: Real<S>) -> Real<S> {
    logistic(x * (GELU_LINEAR + GELU_CUBIC * x * x))
}

/// `tanh(log(1 + e))` with `e = exp(x)`, and its derivative. The former is `n / (n + 2)` with
/// `n = e * (e + 2)`, which needs neither the logarithm nor the tangent.
#[inline(always)]
fn mish_share<S: Scalar>(x: Real<S>) -> (Real<S>, Real<S>) {
    // Beyond 20 the share is 1, and the squares below would soon overflow.
    let (is_high, is_low) = (x.above(20.0), x.below(EXP_FLOOR));
    let is_flat = is_high.or(is_low);
    let e = is_flat.select(0.0, x).exp();
    let n = e * (e + 2.0);
    let share = is_flat.select(is_high.select(1.0, 0.0), n / (n + 2.0));
    (share, is_flat.select(0.0, 4.0 * e * (e + 1.0) / ((n + 2.0) * (n + 2.0))))
}
