//! Functions of one element, applied in place.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use anyhow::{Result, ensure};
use oarlock_backend::Kernel;
use oarlock_cpu::vectorized;
use oarlock_ir::{Op, OpSchema, Output, ShapeContext};

use crate::registry::F32;
use crate::{Registry, math};

/// What an op's derivative follows from. The output is better, as the input then needs no copy.
#[derive(Clone, Copy, PartialEq)]
enum Saved {
    Input,
    Output,
}

/// The values of an op's attributes.
type Settings = [f32; 2];

/// Defines each op by its attributes, its value, and the gradient of its input.
macro_rules! define {
    ($registry:expr; $($kind:literal $names:tt $settings:pat, |$x:ident| $value:expr, $saved:ident |$grad:ident, $at:ident| $slope:expr;)*) => {$(
        define(
            $registry,
            ($kind, &$names, Saved::$saved),
            #[inline(always)]
            |$x: f32, #[allow(unused_variables)] $settings: Settings| $value,
            #[inline(always)]
            |$grad: f32, $at: f32, #[allow(unused_variables)] $settings: Settings| $slope,
        )?;
    )*};
}

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    // The comparisons are this way round so that NaN passes through and is noticed.
    define! { registry;
        "relu" [] _, |x| if x < 0.0 { 0.0 } else { x }, Output |grad, y| if y <= 0.0 { 0.0 } else { grad };
        "tanh" [] _, |x| math::tanh(x), Output |grad, y| grad * (1.0 - y * y);
        "sigmoid" [] _, |x| math::sigmoid(x), Output |grad, y| grad * y * (1.0 - y);
        "exp" [] _, |x| math::exp(x), Output |grad, y| grad * y;
        "sqrt" [] _, |x| x.sqrt(), Output |grad, y| grad / (2.0 * y);
        "reciprocal" [] _, |x| x.recip(), Output |grad, y| -grad * y * y;
        "log" [] _, |x| x.ln(), Input |grad, x| grad / x;
        "abs" [] _, |x| x.abs(), Input |grad, x| if x == 0.0 { 0.0 } else { grad * x.signum() };
        "erf" [] _, |x| math::erf(x), Input |grad, x| grad * FRAC_2_SQRT_PI * math::exp_of_negative(-x * x);
        "gelu" [] _, |x| x * math::normal_below(x), Input |grad, x| grad * gelu_slope(x);
        "gelu_tanh" [] _, |x| x * math::sigmoid(gelu_logit(x)), Input |grad, x| grad * gelu_tanh_slope(x);
        "leaky_relu" ["slope"] [slope, _], |x| if x < 0.0 { x * slope } else { x },
            Input |grad, x| if x <= 0.0 { grad * slope } else { grad };
        "clip" ["min", "max"] [min, max], |x| clip(x, min, max),
            Input |grad, x| if x < min || x > max { 0.0 } else { grad };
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

/// The inputs are a gradient, which changes in place, and a value of the same type.
pub(crate) fn grad_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [grad, y] = cx.dense_f32()?;
    ensure!(grad == y, "the gradient is {grad}, but the output is {y}");
    Ok(vec![Output::InPlace(0)])
}

fn define(
    registry: &mut Registry,
    (kind, names, saved): (&str, &'static [&'static str], Saved),
    forward: impl Fn(f32, Settings) -> f32 + Copy + Send + Sync + 'static,
    backward: impl Fn(f32, f32, Settings) -> f32 + Copy + Send + Sync + 'static,
) -> Result<()> {
    let grad_op = Op::new(&format!("{kind}_grad"));
    registry.define(OpSchema::new(grad_op.kind(), grad_shape).row_wise(), F32, move |request| {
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
    registry.define(schema(kind, names, saved, grad_op), F32, move |request| {
        let settings = settings(request.op(), names)?;
        Ok(map_kernel(
            #[inline(always)]
            move |x| forward(x, settings),
        ))
    })
}

fn schema(kind: &str, names: &'static [&'static str], saved: Saved, grad_op: Op) -> OpSchema {
    let schema = OpSchema::new(kind, |cx| {
        settings(cx.op(), names).and(cx.dense_f32::<1>()).map(|_| vec![Output::InPlace(0)])
    });
    schema.row_wise().gradient(move |cx| {
        let op = cx.op().attrs().fold(grad_op.clone(), |op, (name, value)| op.with(name, value.clone()));
        let operands = [cx.grad()?, if saved == Saved::Input { cx.inputs()[0] } else { cx.outputs()[0] }];
        cx.set(0, |program| program.apply(op, &operands))
    })
}

/// A kernel that applies `function` to each element of its output.
pub(crate) fn map_kernel(function: impl Fn(f32) -> f32 + Copy + Send + 'static) -> Kernel {
    Kernel::new(move |args| {
        let values = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                for value in values {
                    *value = function(*value);
                }
            },
        );
        Ok(())
    })
}
