//! Branch-free functions that the compiler can vectorise, which it cannot do with the system's.
//! They also give the same bits on every machine.

/// Below this exponent, probabilities and activations become 0. A value under 2e-22 would only breed
/// denormal gradients, which are slow on many processors.
pub const EXP_FLOOR: f32 = -50.0;

/// The polynomial with these coefficients, from the constant up.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for index in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[index]);
    }
    sum
}

/// Splits `e^x` into `power * (1 + fraction)`, with `power` a power of two. Needs `|x| < 87`.
#[inline(always)]
fn exp_parts(x: f32) -> (f32, f32) {
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // ln 2 in two parts, the first short enough that its product with the exponent is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let exponent = shifted - ROUNDER;
    let rest = exponent.mul_add(-LN_2_LOW, exponent.mul_add(-LN_2_HIGH, x));
    let tail = polynomial(rest, [0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0]);
    let fraction = (rest * rest).mul_add(tail, rest);
    (f32::from_bits(shifted.to_bits().wrapping_add(127) << 23), fraction)
}

/// `e^x` for `x <= 0`, or NaN.
#[inline(always)]
pub fn exp_of_negative(x: f32) -> f32 {
    let too_small = x < EXP_FLOOR;
    let (power, fraction) = exp_parts(if too_small { EXP_FLOOR } else { x });
    if too_small { 0.0 } else { power.mul_add(fraction, power) }
}

/// `e^x`.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Half of the exponent stays in range, and the square overflows or vanishes as it should.
    let (power, fraction) = exp_parts(0.5 * if x.abs() > 120.0 { 120f32.copysign(x) } else { x });
    (1.0 + fraction * (2.0 + fraction)) * power * power
}

/// `1 - erf(x)` for `x >= 0`, within 2e-7: formula 7.1.26 of Abramowitz and Stegun. `exponent` is `-x * x`.
#[inline(always)]
fn erf_tail(x: f32, exponent: f32) -> f32 {
    let t = 1.0 / x.mul_add(0.327_591_1, 1.0);
    let series = polynomial(t, [0.254_829_6, -0.284_496_72, 1.421_413_8, -1.453_152_1, 1.061_405_4]);
    t * series * exp_of_negative(exponent)
}

/// The error function.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    // Near 0 the tail would cancel, so the Taylor series takes over.
    let s = x * x;
    let late = -1.0 / 1320.0 + s * (1.0 / 9360.0 + s * (-1.0 / 75_600.0 + s * (1.0 / 685_440.0)));
    let series = 1.0 + s * (-1.0 / 3.0 + s * (1.0 / 10.0 + s * (-1.0 / 42.0 + s * (1.0 / 216.0 + s * late))));
    let (near, far) =
        (std::f32::consts::FRAC_2_SQRT_PI * x * series, (1.0 - erf_tail(x.abs(), -s)).copysign(x));
    if s < 0.8 { near } else { far }
}

/// The probability that a standard normal variable is below `x`.
#[inline(always)]
pub fn normal_below(x: f32) -> f32 {
    // GELU's gradient has the same exponent, so the compiler works that power out once.
    let tail = 0.5 * erf_tail(x.abs() * std::f32::consts::FRAC_1_SQRT_2, -0.5 * x * x);
    if x < 0.0 { tail } else { 1.0 - tail }
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    // Past 10 the result rounds to 1. Comparing this way round lets NaN through.
    let (power, fraction) = exp_parts(2.0 * if x.abs() > 10.0 { 10.0 } else { x.abs() });
    let exp_minus_one = power * fraction + (power - 1.0);
    (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scalar::{Real, logistic};

    fn sigmoid(x: f32) -> f32 {
        logistic(Real(x)).0
    }

    fn assert_close(
        name: &str,
        ours: fn(f32) -> f32,
        exact: fn(f64) -> f64,
        inputs: impl Iterator<Item = f32>,
    ) {
        for x in inputs {
            let (got, want) = (f64::from(ours(x)), exact(x.into()));
            assert!((got - want).abs() <= 4e-7 * want.abs(), "{name}({x}) = {got}, not {want}");
        }
    }

    /// Every term has the sign of `x`, so nothing cancels.
    fn erf_by_series(x: f64) -> f64 {
        let terms = (1..200)
            .scan(x, |term, n| Some(std::mem::replace(term, *term * 2.0 * x * x / f64::from(2 * n + 1))));
        std::f64::consts::FRAC_2_SQRT_PI * (-x * x).exp() * terms.sum::<f64>()
    }

    #[test]
    fn functions_are_accurate_to_a_few_units_in_the_last_place() {
        let magnitudes = || (0..20_000).map(|step| 1e-6 * 1.000_88f32.powi(step)).chain([0.0]);
        assert_close("exp", exp_of_negative, f64::exp, magnitudes().map(|x| -x));
        assert_close("exp", exp, f64::exp, magnitudes().flat_map(|x| [x, -x]).chain([88.7, -87.0]));
        assert_close("erf", erf, erf_by_series, magnitudes().take_while(|&x| x < 5.0).flat_map(|x| [x, -x]));
        assert_close("tanh", tanh, f64::tanh, magnitudes().flat_map(|x| [x, -x]));
        assert_close("sigmoid", sigmoid, |x| 1.0 / (1.0 + (-x).exp()), magnitudes().flat_map(|x| [x, -x]));
    }

    #[test]
    fn extremes_saturate_and_nan_passes_through() {
        assert_eq!([exp_of_negative(f32::NEG_INFINITY), tanh(f32::INFINITY), sigmoid(1e30)], [0.0, 1.0, 1.0]);
        assert_eq!([exp(89.0), exp(f32::NEG_INFINITY), erf(f32::NEG_INFINITY)], [f32::INFINITY, 0.0, -1.0]);
        assert!([exp, erf, normal_below].iter().all(|function| function(f32::NAN).is_nan()));
        assert!([exp_of_negative(f32::NAN), tanh(f32::NAN), sigmoid(f32::NAN)].iter().all(|y| y.is_nan()));
    }
}
