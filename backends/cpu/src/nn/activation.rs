//! Functions of one element, applied in place.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use anyhow::{Result, ensure};
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::Op;
use oarlock_ops::math;

use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::tensor::scale::map_kernel;

/// The values of an op's attributes.
type Settings = [f32; 2];

/// Defines each op by its attributes, its value, and the gradient of its input.
macro_rules! activations {
    ($kernels:expr; $($kind:literal $names:tt $settings:pat, |$x:ident| $value:expr,  |$grad:ident, $at:ident| $slope:expr;)*) => {$(
        activation(
            $kernels,
            $kind,
            &$names,
            #[inline(always)]
            |$x: f32, #[allow(unused_variables)] $settings: Settings| $value,
            #[inline(always)]
            |$grad: f32, $at: f32, #[allow(unused_variables)] $settings: Settings| $slope,
        )?;
    )*};
}

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    // The comparisons are this way round so that NaN passes through and is noticed.
    activations! { kernels;
        "relu" [] _, |x| if x < 0.0 { 0.0 } else { x }, |grad, y| if y <= 0.0 { 0.0 } else { grad };
        "tanh" [] _, |x| math::tanh(x), |grad, y| grad * (1.0 - y * y);
        "sigmoid" [] _, |x| math::sigmoid(x), |grad, y| grad * y * (1.0 - y);
        "exp" [] _, |x| math::exp(x), |grad, y| grad * y;
        "sqrt" [] _, |x| x.sqrt(), |grad, y| grad / (2.0 * y);
        "reciprocal" [] _, |x| x.recip(), |grad, y| -grad * y * y;
        "log" [] _, |x| x.ln(), |grad, x| grad / x;
        "abs" [] _, |x| x.abs(), |grad, x| if x == 0.0 { 0.0 } else { grad * x.signum() };
        "erf" [] _, |x| math::erf(x), |grad, x| grad * FRAC_2_SQRT_PI * math::exp_of_negative(-x * x);
        "gelu" [] _, |x| x * math::normal_below(x), |grad, x| grad * gelu_slope(x);
        "gelu_tanh" [] _, |x| x * math::sigmoid(gelu_logit(x)), |grad, x| grad * gelu_tanh_slope(x);
        "leaky_relu" ["slope"] [slope, _], |x| if x < 0.0 { x * slope } else { x }, |grad, x| if x <= 0.0 { grad * slope } else { grad };
        "clip" ["min", "max"] [min, max], |x| clip(x, min, max), |grad, x| if x < min || x > max { 0.0 } else { grad };
    }
    Ok(())
}

#[inline(always)]
fn clip(x: f32, min: f32, max: f32) -> f32 {
    let raised = if x < min { min } else { x };
    if raised > max { max } else { raised }
}

#[inline(always)]
fn gelu_slope(x: f32) -> f32 {
    const PEAK: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;
    math::normal_below(x) + x * PEAK * math::exp_of_negative(-0.5 * x * x)
}

/// Twice `sqrt(2 / pi)`, since `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`.
const GELU_LINEAR: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f32 = 0.044_715 * GELU_LINEAR;

#[inline(always)]
fn gelu_logit(x: f32) -> f32 {
    x * (GELU_LINEAR + GELU_CUBIC * x * x)
}

#[inline(always)]
fn gelu_tanh_slope(x: f32) -> f32 {
    let share = math::sigmoid(gelu_logit(x));
    share + x * share * (1.0 - share) * (GELU_LINEAR + 3.0 * GELU_CUBIC * x * x)
}

fn settings(op: &Op, names: &[&str]) -> Result<Settings> {
    let mut settings = Settings::default();
    for (setting, name) in settings.iter_mut().zip(names) {
        *setting = op.float(name)? as f32;
        ensure!(!setting.is_nan(), "`{name}` must be a number, but is NaN");
    }
    Ok(settings)
}

fn activation(
    kernels: &mut Kernels,
    kind: &str,
    names: &'static [&'static str],
    forward: impl Fn(f32, Settings) -> f32 + Copy + Send + Sync + 'static,
    backward: impl Fn(f32, f32, Settings) -> f32 + Copy + Send + Sync + 'static,
) -> Result<()> {
    define(kernels, &format!("{kind}_grad"), F32, move |request| {
        let settings = settings(request.op(), names)?;
        Ok(Kernel::new(move |args| {
            let points = args.input::<f32>(1);
            let grads = args.output::<f32>(0);
            vectorized(
                #[inline(always)]
                move || {
                    for (grad, &point) in grads.iter_mut().zip(points) {
                        *grad = backward(*grad, point, settings);
                    }
                },
            );
            Ok(())
        }))
    })?;
    define(kernels, kind, F32, move |request| {
        let settings = settings(request.op(), names)?;
        Ok(map_kernel(
            #[inline(always)]
            move |x| forward(x, settings),
        ))
    })
}
