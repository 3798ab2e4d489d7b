//! Layer normalisation over the last dimensions, in place. A second output holds one over each
//! group's standard deviation, for the backward pass.

use anyhow::{Result, ensure};
use oarlock_backend::Kernel;
use oarlock_backend::walk::trailing;
use oarlock_cpu::vectorized;
use oarlock_ir::{Op, OpSchema, Output, Program, Var, VarType};

use crate::registry::F32;
use crate::{Registry, axes, math, strided};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let schema = OpSchema::new("layer_norm", |cx| {
        let [x] = epsilon(cx.op()).and(cx.dense_f32())?;
        Ok(vec![Output::InPlace(0), Output::New(one_per_group(cx.op(), x)?)])
    });
    let schema = schema.row_wise().gradient(|cx| {
        let op = Op::new("layer_norm_grad").with("dimensions", cx.op().int("dimensions")?);
        let operands = [cx.grad()?, cx.outputs()[0], cx.outputs()[1]];
        cx.set(0, |program| program.apply(op, &operands))
    });
    registry.define(schema, F32, |request| {
        let width = trailing(&request.inputs()[0], request.op().count("dimensions")?);
        let epsilon = epsilon(request.op())? as f32;
        Ok(Kernel::new(move |args| {
            let [values, factors] = args.outputs([0, 1]);
            normalise(values, factors, width, epsilon);
            Ok(())
        }))
    })?;

    let schema = OpSchema::new("layer_norm_grad", |cx| {
        let [grad, y, factors] = cx.dense_f32()?;
        let matches = grad == y && *factors == one_per_group(cx.op(), y)?;
        ensure!(matches, "{grad} is not the gradient of {y} with factors {factors}");
        Ok(vec![Output::InPlace(0)])
    });
    registry.define(schema.row_wise(), F32, |request| {
        let width = trailing(&request.inputs()[0], request.op().count("dimensions")?);
        Ok(Kernel::new(move |args| {
            let (outputs, factors) = (args.input(1), args.input(2));
            backward(args.output(0), outputs, factors, width);
            Ok(())
        }))
    })
}

pub(crate) fn layer_norm(program: &mut Program, x: Var, axis: isize, epsilon: f32) -> Result<Var> {
    let ty = program.var_type(x)?;
    let dimensions = ty.dims().len() - axes::dimension("layer_norm", ty, axis)?;
    let op = Op::new("layer_norm").with("dimensions", dimensions as i64).with("epsilon", f64::from(epsilon));
    Ok(program.apply_many(op, &[x])?[0])
}

pub(crate) fn epsilon(op: &Op) -> Result<f64> {
    let epsilon = op.float("epsilon")?;
    ensure!(
        epsilon >= 0.0 && epsilon.is_finite(),
        "epsilon must be finite and not negative, but is {epsilon}"
    );
    Ok(epsilon)
}

fn one_per_group(op: &Op, x: &VarType) -> Result<VarType> {
    let dimensions = op.count("dimensions")?;
    ensure!(dimensions <= x.dims().len(), "{x} has fewer than {dimensions} fixed dimensions");
    Ok(x.with_dims(&x.dims()[..x.dims().len() - dimensions]))
}

fn normalise(values: &mut [f32], factors: &mut [f32], width: usize, epsilon: f32) {
    let share = (width as f32).recip();
    factors.fill(0.0);
    vectorized(
        #[inline(always)]
        || {
            for (row, factor) in math::rows_mut(values, width).zip(factors) {
                // Measured from the first element, a large mean costs no precision.
                let first = row[0];
                let mean = strided::sum_pairs(row, row, |x, _| x - first) * share;
                let squares = strided::sum_pairs(row, row, |x, _| (x - first - mean) * (x - first - mean));
                let scale = (squares * share + epsilon).sqrt().recip();
                strided::map_run(row, |x| (x - first - mean) * scale);
                *factor = scale;
            }
        },
    );
}

fn backward(grads: &mut [f32], outputs: &[f32], factors: &[f32], width: usize) {
    let share = (width as f32).recip();
    vectorized(
        #[inline(always)]
        || {
            let rows = math::rows_mut(grads, width).zip(math::rows(outputs, width));
            for ((grads, outputs), &factor) in rows.zip(factors) {
                let mean = strided::sum(grads) * share;
                let slope = strided::sum_pairs(grads, outputs, |grad, y| grad * y) * share;
                strided::combine_run(grads, outputs, |grad, y| (grad - mean - y * slope) * factor);
            }
        },
    );
}
