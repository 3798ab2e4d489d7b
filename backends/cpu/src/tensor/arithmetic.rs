//! Element-wise arithmetic, in place on the first input. The second is broadcast to it.

use anyhow::{Result, ensure};
use oarlock_backend::{Args, Element, Kernel, KernelRequest, Kernels};
use oarlock_ir::DType;
use oarlock_ops::tensor::Walk;

use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::strided;

const NUMBERS: &[DType] = &[DType::F32, DType::I32, DType::I64];

const ORDERED: &[DType] = &[DType::F32, DType::I32, DType::I64, DType::Bool];

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "add", NUMBERS, |request| Ok(numeric_kernel(request, |a, b| a + b, i64::wrapping_add)))?;
    define(kernels, "sub", NUMBERS, |request| Ok(numeric_kernel(request, |a, b| a - b, i64::wrapping_sub)))?;
    define(kernels, "mul", NUMBERS, |request| Ok(numeric_kernel(request, |a, b| a * b, i64::wrapping_mul)))?;
    define(kernels, "div", NUMBERS, |request| {
        Ok(match request.dtype() {
            DType::F32 => float_kernel(request, |a, b| a / b),
            _ => integer_kernel(request, |a, b| (b != 0).then(|| a.wrapping_div(b))),
        })
    })?;
    // NaN wins on either side.
    define(kernels, "minimum", ORDERED, |request| {
        Ok(numeric_kernel(request, |a, b| if a <= b || a.is_nan() { a } else { b }, i64::min))
    })?;
    define(kernels, "maximum", ORDERED, |request| {
        Ok(numeric_kernel(request, |a, b| if a >= b || a.is_nan() { a } else { b }, i64::max))
    })?;
    define(kernels, "maximum_slope", F32, |request| {
        Ok(float_kernel(request, |a, b| if a == b { 0.5 } else { f32::from(a > b) }))
    })?;
    define(kernels, "pow", F32, |request| Ok(power_kernel(request, |a| a * a, f32::powf)))?;
    define(kernels, "pow_base_slope", F32, |request| {
        Ok(power_kernel(request, |a| 2.0 * a, |a, b| if b == 0.0 { 0.0 } else { b * a.powf(b - 1.0) }))
    })?;
    define(kernels, "pow_exponent_slope", F32, |request| {
        Ok(float_kernel(request, |a, b| if a == 0.0 && b >= 0.0 { 0.0 } else { a.powf(b) * a.ln() }))
    })
}

fn walk(request: &KernelRequest<'_>) -> Walk {
    Walk::broadcast(&request.inputs()[0], &request.inputs()[1])
}

fn numeric_kernel(
    request: &KernelRequest<'_>,
    float: impl Fn(f32, f32) -> f32 + Copy + Send + 'static,
    integer: fn(i64, i64) -> i64,
) -> Kernel {
    match request.dtype() {
        DType::F32 => float_kernel(request, float),
        _ => integer_kernel(request, move |a, b| Some(integer(a, b))),
    }
}

fn float_kernel(
    request: &KernelRequest<'_>,
    rule: impl Fn(f32, f32) -> f32 + Copy + Send + 'static,
) -> Kernel {
    let walk = walk(request);
    Kernel::new(move |args| {
        combine_floats(&walk, args, rule);
        Ok(())
    })
}

fn combine_floats(walk: &Walk, args: &mut Args<'_>, rule: impl Fn(f32, f32) -> f32 + Copy) {
    let other = args.input(1);
    let values = args.output(0);
    vectorized(
        #[inline(always)]
        move || strided::combine(walk, values, other, rule),
    );
}

/// `squaring` is the rule for an exponent of 2, which is by far the most common.
fn power_kernel(
    request: &KernelRequest<'_>,
    squaring: impl Fn(f32) -> f32 + Copy + Send + 'static,
    rule: fn(f32, f32) -> f32,
) -> Kernel {
    let walk = walk(request);
    Kernel::new(move |args| {
        match args.input::<f32>(1) {
            [2.0] => combine_floats(&walk, args, move |a, _| squaring(a)),
            exponents => strided::combine(&walk, args.output(0), exponents, rule),
        }
        Ok(())
    })
}

/// Narrow integers are widened for the rule, which gives nothing for a division by zero.
fn integer_kernel(
    request: &KernelRequest<'_>,
    rule: impl Fn(i64, i64) -> Option<i64> + Copy + Send + 'static,
) -> Kernel {
    fn kernel<T: Element + Into<i64>>(
        walk: Walk,
        narrow: impl Fn(i64) -> T + Copy + Send + 'static,
        rule: impl Fn(i64, i64) -> Option<i64> + Copy + Send + 'static,
    ) -> Kernel {
        let stride = walk.loops[0].stride as usize;
        Kernel::new(move |args| {
            let (other, mut is_defined) = (args.input::<T>(1), true);
            let values = args.output::<T>(0);
            strided::for_each_run(&walk, values.len(), |start, at, len| {
                for (index, value) in values[start..][..len].iter_mut().enumerate() {
                    let result = rule((*value).into(), other[at + index * stride].into());
                    is_defined &= result.is_some();
                    *value = narrow(result.unwrap_or(0));
                }
            });
            ensure!(is_defined, "an integer is divided by zero");
            Ok(())
        })
    }
    match request.dtype() {
        DType::Bool => kernel(walk(request), |wide| wide as u8, rule),
        DType::I32 => kernel(walk(request), |wide| wide as i32, rule),
        _ => kernel(walk(request), |wide| wide, rule),
    }
}
