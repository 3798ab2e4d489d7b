//! The optimizer ops. One op updates any number of parameters.
//!
//! The inputs are, for each parameter, the parameter, its gradient and the rule's state; then the
//! gate's verdict and the learning rate. Parameters and state change in place.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use oarlock_backend::{Args, Kernel, KernelRequest};
use oarlock_cpu::{prefetch, vectorized};
use oarlock_ir::{DType, Layout, OpSchema, Output, ShapeContext, VarType};

use crate::Registry;
use crate::accumulate::is_selection_of;
use crate::gate::{verdict, verdict_type};
use crate::math::flush;
use crate::registry::F32;

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let sgd = OpSchema::new("sgd", |cx| shape(cx, usize::from(cx.op().float("momentum")? != 0.0)));
    registry.define(sgd, F32, sgd_kernel)?;
    registry.define(OpSchema::new("adagrad", |cx| shape(cx, 1)), F32, adagrad_kernel)?;
    registry.define(OpSchema::new("adam", |cx| shape(cx, 2)), F32, adam_kernel)
}

fn shape(cx: &ShapeContext<'_>, states: usize) -> Result<Vec<Output>> {
    let controls = [verdict_type(), VarType::fixed(DType::F32, [])];
    let Some(groups) = cx.inputs().strip_suffix(&controls).filter(|groups| groups.len() % (2 + states) == 0)
    else {
        bail!("expected groups of a parameter, its gradient and {states} states, then a verdict and a rate");
    };
    for group in groups.chunks(2 + states) {
        let (parameter, gradient) = (&group[0], &group[1]);
        ensure!(
            parameter.dtype() == DType::F32 && parameter.layout() == Layout::Fixed,
            "{parameter} is no parameter"
        );
        ensure!(
            gradient == parameter || is_selection_of(gradient, parameter),
            "{gradient} is no gradient of {parameter}"
        );
        if let Some(state) = group[2..].iter().find(|state| *state != parameter) {
            bail!("the parameter is {parameter}, but its optimizer state is {state}");
        }
    }
    Ok((0..groups.len()).filter(|input| input % (2 + states) != 1).map(Output::InPlace).collect())
}

/// What changes from one update to the next.
#[derive(Clone, Copy)]
struct Step {
    rate: f64,
    number: f64,
}

fn setting(request: &KernelRequest<'_>, name: &str) -> Result<f32> {
    request.op().float(name).map(|value| value as f32)
}

fn sgd_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (momentum, decay) = (setting(request, "momentum")?, setting(request, "weight_decay")?);
    if request.op().float("momentum")? == 0.0 {
        return kernel(request, decay == 0.0, move |Step { rate, .. }| {
            move |[weight]: [f32; 1], grad: f32| [flush(weight - rate as f32 * (grad + decay * weight))]
        });
    }
    kernel(request, false, move |Step { rate, .. }| {
        move |[weight, velocity]: [f32; 2], grad: f32| {
            let velocity = flush(momentum * velocity + (grad + decay * weight));
            [flush(weight - rate as f32 * velocity), velocity]
        }
    })
}

fn adagrad_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (epsilon, decay) = (setting(request, "epsilon")?, setting(request, "weight_decay")?);
    kernel(request, decay == 0.0, move |Step { rate, .. }| {
        move |[weight, squares]: [f32; 2], grad: f32| {
            let grad = grad + decay * weight;
            let squares = squares + square(grad);
            [flush(weight - rate as f32 * grad / (squares.sqrt() + epsilon)), squares]
        }
    })
}

fn adam_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let op = request.op();
    let (beta1, beta2, epsilon) = (op.float("beta1")?, op.float("beta2")?, setting(request, "epsilon")?);
    let decay = op.float("weight_decay")?;
    let (coupled, decoupled) = if op.flag("decoupled")? { (0.0, decay) } else { (decay as f32, 0.0) };
    kernel(request, false, move |Step { rate, number }| {
        let step_size = (rate / (1.0 - beta1.powf(number))) as f32;
        let unbias = (1.0 - beta2.powf(number)).sqrt().recip() as f32;
        let shrink = (1.0 - rate * decoupled) as f32;
        let (fresh1, fresh2, beta2) = ((1.0 - beta1) as f32, (1.0 - beta2) as f32, beta2 as f32);
        move |[weight, first, second]: [f32; 3], grad: f32| {
            let grad = grad + coupled * weight;
            let first = flush(first + fresh1 * (grad - first));
            let second = flush(beta2 * second + fresh2 * square(grad));
            [flush(weight * shrink - step_size * first / (second.sqrt() * unbias + epsilon)), first, second]
        }
    })
}

/// Never denormal.
#[inline(always)]
fn square(value: f32) -> f32 {
    let value = if value.abs() < 1e-17 { 0.0 } else { value };
    value * value
}

/// `rule_for` gives the function from a weight, its state and its gradient to their new values.
/// `ignores_zeros` says that a gradient of 0 changes nothing, so that absent rows need no visit.
fn kernel<const N: usize, R: Fn([f32; N], f32) -> [f32; N] + Copy>(
    request: &KernelRequest<'_>,
    ignores_zeros: bool,
    rule_for: impl Fn(Step) -> R + Send + 'static,
) -> Result<Kernel> {
    let visits_all_rows = !ignores_zeros && !request.op().flag("lazy")?;
    let controls = request.inputs().len() - 2;
    let sparse: Vec<bool> =
        request.inputs()[..controls].chunks(N + 1).map(|group| group[1].is_sparse()).collect();
    Ok(Kernel::new(move |args: &mut Args<'_>| {
        let (verdict, rate) = (args.input::<f64>(controls), args.input::<f32>(controls + 1)[0]);
        if verdict[verdict::APPLY] == 0.0 {
            return Ok(());
        }
        let factor = verdict[verdict::FACTOR] as f32;
        let rule = rule_for(Step { rate: rate.into(), number: verdict[verdict::UPDATES] });
        for (parameter, &sparse) in sparse.iter().enumerate() {
            let input = parameter * (N + 1) + 1;
            let (grads, rows) = (args.input::<f32>(input), sparse.then(|| args.growable_input(input)));
            let mut values = args.outputs::<f32, N>(std::array::from_fn(|index| parameter * N + index));
            let len = values[0].len();
            let Some(rows) = rows else {
                update(&mut values, 0..len, Some(grads), factor, rule);
                continue;
            };
            ensure!(
                rows.ids().is_sorted_by(|a, b| a < b),
                "a sparse gradient must come through `merge_rows`"
            );
            let (width, mut done) = (rows.var_type().width(), 0);
            for (row, &id) in rows.ids().iter().enumerate() {
                let start = id as usize * width;
                if visits_all_rows {
                    update(&mut values, done..start, None, factor, rule);
                }
                done = start + width;
                update(&mut values, start..done, Some(&grads[row * width..][..width]), factor, rule);
            }
            if visits_all_rows {
                update(&mut values, done..len, None, factor, rule);
            }
        }
        Ok(())
    }))
}

/// Applies the rule to a stretch of a parameter and its state; no gradients means zeros.
fn update<const N: usize>(
    values: &mut [&mut [f32]; N],
    stretch: Range<usize>,
    grads: Option<&[f32]>,
    factor: f32,
    rule: impl Fn([f32; N], f32) -> [f32; N] + Copy,
) {
    #[inline(always)]
    fn apply<const N: usize>(
        values: [&mut [f32]; N],
        len: usize,
        grad: impl Fn(usize) -> f32,
        rule: impl Fn([f32; N], f32) -> [f32; N],
    ) {
        for index in 0..len {
            let mut old = [0.0; N];
            for (old, values) in old.iter_mut().zip(&values) {
                *old = values[index];
            }
            for (slot, new) in rule(old, grad(index)).into_iter().enumerate() {
                values[slot][index] = new;
            }
        }
    }
    vectorized(
        #[inline(always)]
        move || {
            let Some(grads) = grads else {
                let (start, len) = (stretch.start, stretch.len());
                return apply(
                    values.each_mut().map(|values| &mut values[start..][..len]),
                    len,
                    |_| 0.0,
                    rule,
                );
            };
            for part in prefetch::strides::<f32>(stretch.len()) {
                // Another place may have just written the sum, and the next step writes here again.
                prefetch::claim_ahead(grads, &part);
                let (start, len) = (stretch.start + part.start, part.len());
                let grads = &grads[part.start..][..len];
                apply(
                    values.each_mut().map(|values| &mut values[start..][..len]),
                    len,
                    |index| grads[index] * factor,
                    rule,
                );
            }
        },
    );
}
