//! Integer arithmetic, in place on the first input. The second is broadcast to it.

use anyhow::{Result, ensure};
use oarlock_backend::{Element, Kernel, KernelRequest, Kernels};
use oarlock_ir::DType;
use oarlock_ops::tensor::{BITWISE_AND, Walk};

use crate::define::{INTEGERS, define};
use crate::strided;

const ORDERED: &[DType] = &[DType::I32, DType::I64, DType::Bool];

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    let mut total = |op, dtypes, rule: fn(i64, i64) -> i64| {
        define(kernels, op, dtypes, move |request| Ok(integer_kernel(request, move |a, b| Some(rule(a, b)))))
    };
    total("add", INTEGERS, i64::wrapping_add)?;
    total("sub", INTEGERS, i64::wrapping_sub)?;
    total("mul", INTEGERS, i64::wrapping_mul)?;
    total(BITWISE_AND, INTEGERS, |a, b| a & b)?;
    total("minimum", ORDERED, i64::min)?;
    total("maximum", ORDERED, i64::max)?;
    define(kernels, "div", INTEGERS, |request| {
        Ok(integer_kernel(request, |a, b| (b != 0).then(|| a.wrapping_div(b))))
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
    let walk = Walk::broadcast(&request.inputs()[0], &request.inputs()[1]);
    match request.dtype() {
        DType::Bool => kernel(walk, |wide| wide as u8, rule),
        DType::I32 => kernel(walk, |wide| wide as i32, rule),
        _ => kernel(walk, |wide| wide, rule),
    }
}
