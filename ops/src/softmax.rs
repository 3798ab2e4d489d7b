//! Softmax and its logarithm, in place along the last axis.

use anyhow::{Result, ensure};
use oarlock_backend::Kernel;
use oarlock_backend::walk::trailing;
use oarlock_cpu::vectorized;
use oarlock_ir::{Op, OpSchema, Output, Program, Var};

use crate::registry::F32;
use crate::{Registry, activation, axes, math, strided, view};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    define(registry, "softmax", softmax, softmax_grad)?;
    define(registry, "log_softmax", log_softmax, log_softmax_grad)
}

pub(crate) fn along(program: &mut Program, kind: &str, x: Var, axis: isize) -> Result<Var> {
    axes::dimension(kind, program.var_type(x)?, axis)?;
    let last = view::swap(program, x, [axis, -1])?;
    let result = program.apply(Op::new(kind), &[last])?;
    view::swap(program, result, [axis, -1])
}

fn define(
    registry: &mut Registry,
    kind: &str,
    forward: fn(&mut [f32], usize),
    backward: fn(&mut [f32], &[f32], usize),
) -> Result<()> {
    let grad_op = Op::new(&format!("{kind}_grad"));
    registry.define(
        OpSchema::new(grad_op.kind(), activation::grad_shape).row_wise(),
        F32,
        move |request| {
            let width = trailing(&request.inputs()[0], 1);
            Ok(Kernel::new(move |args| {
                let outputs = args.input(1);
                backward(args.output(0), outputs, width);
                Ok(())
            }))
        },
    )?;
    let schema = OpSchema::new(kind, |cx| {
        let [x] = cx.dense_f32()?;
        ensure!(!x.dims().is_empty(), "{x} has no fixed last axis");
        Ok(vec![Output::InPlace(0)])
    });
    let schema = schema.row_wise().gradient(move |cx| {
        let operands = [cx.grad()?, cx.outputs()[0]];
        cx.set(0, |program| program.apply(grad_op.clone(), &operands))
    });
    registry.define(schema, F32, move |request| {
        let width = trailing(&request.inputs()[0], 1);
        Ok(Kernel::new(move |args| {
            forward(args.output(0), width);
            Ok(())
        }))
    })
}

#[inline(always)]
fn subtract_largest(row: &mut [f32]) {
    let greater = |most: f32, x: f32| if x > most { x } else { most };
    let ((chunks, rest), mut lanes) = (row.as_chunks::<8>(), [f32::NEG_INFINITY; 8]);
    for chunk in chunks {
        for lane in 0..8 {
            lanes[lane] = greater(lanes[lane], chunk[lane]);
        }
    }
    let largest = rest.iter().copied().fold(lanes.into_iter().fold(f32::NEG_INFINITY, greater), greater);
    strided::map_run(row, |value| value - largest);
}

fn softmax(values: &mut [f32], width: usize) {
    vectorized(
        #[inline(always)]
        || {
            for row in math::rows_mut(values, width) {
                subtract_largest(row);
            }
            // One long loop, since a row is often shorter than a vector.
            for value in values.iter_mut() {
                *value = math::exp_of_negative(*value);
            }
            for row in math::rows_mut(values, width) {
                let share = strided::sum(row).recip();
                strided::map_run(row, |value| value * share);
            }
        },
    );
}

fn log_softmax(values: &mut [f32], width: usize) {
    vectorized(
        #[inline(always)]
        || {
            for row in math::rows_mut(values, width) {
                subtract_largest(row);
                // The largest's own 1 is left out of the sum, where it would swallow tiny terms.
                let ties = strided::sum_pairs(row, row, |x, _| f32::from(x == 0.0)) - 1.0;
                let rest =
                    strided::sum_pairs(
                        row,
                        row,
                        |x, _| if x == 0.0 { 0.0 } else { math::exp_of_negative(x) },
                    );
                let shift = (ties + rest).ln_1p();
                strided::map_run(row, |value| value - shift);
            }
        },
    );
}

fn softmax_grad(grads: &mut [f32], outputs: &[f32], width: usize) {
    vectorized(
        #[inline(always)]
        || {
            for (grads, outputs) in math::rows_mut(grads, width).zip(math::rows(outputs, width)) {
                let mean = strided::sum_pairs(grads, outputs, |grad, y| grad * y);
                strided::combine_run(grads, outputs, |grad, y| (grad - mean) * y);
            }
        },
    );
}

fn log_softmax_grad(grads: &mut [f32], outputs: &[f32], width: usize) {
    vectorized(
        #[inline(always)]
        || {
            for (grads, outputs) in math::rows_mut(grads, width).zip(math::rows(outputs, width)) {
                let total = strided::sum(grads);
                for (grad, &y) in grads.iter_mut().zip(outputs) {
                    *grad -= total * math::exp_of_negative(y);
                }
            }
        },
    );
}
