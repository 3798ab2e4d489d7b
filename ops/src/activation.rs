//! Functions of one element, applied in place. Each derivative follows from the output alone.

use anyhow::{Result, ensure};
use oarlock_backend::Kernel;
use oarlock_cpu::vectorized;
use oarlock_ir::{Op, OpSchema, Output};

use crate::registry::F32;
use crate::{Registry, math};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    // The comparisons are this way round so that NaN passes through and is noticed.
    define(registry, "relu", |x| if x < 0.0 { 0.0 } else { x }, |grad, y| if y <= 0.0 { 0.0 } else { grad })?;
    define(registry, "tanh", math::tanh, |grad, y| grad * (1.0 - y * y))?;
    define(registry, "sigmoid", math::sigmoid, |grad, y| grad * y * (1.0 - y))
}

fn define(
    registry: &mut Registry,
    kind: &str,
    forward: impl Fn(f32) -> f32 + Copy + Send + Sync + 'static,
    backward: impl Fn(f32, f32) -> f32 + Copy + Send + Sync + 'static,
) -> Result<()> {
    let grad_op = Op::new(&format!("{kind}_grad"));
    let grad_schema = OpSchema::new(grad_op.kind(), |cx| {
        let [grad, y] = cx.dense_f32()?;
        ensure!(grad == y, "the gradient is {grad}, but the output is {y}");
        Ok(vec![Output::InPlace(0)])
    });
    registry.define(grad_schema.row_wise(), F32, move |_| {
        Ok(Kernel::new(move |args| {
            let outputs = args.input::<f32>(1);
            let grads = args.output::<f32>(0);
            vectorized(
                #[inline(always)]
                || {
                    for (grad, &y) in grads.iter_mut().zip(outputs) {
                        *grad = backward(*grad, y);
                    }
                },
            );
            Ok(())
        }))
    })?;

    let schema = OpSchema::new(kind, |cx| cx.dense_f32::<1>().map(|_| vec![Output::InPlace(0)]));
    let schema = schema.row_wise().gradient(move |cx| {
        let operands = [cx.grad()?, cx.outputs()[0]];
        cx.set(0, |program| program.apply(grad_op.clone(), &operands))
    });
    registry.define(schema, F32, move |_| Ok(map_kernel(forward)))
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
