//! The optimizer ops. One op updates any number of parameters.
//!
//! The inputs are, for each parameter, the parameter, its gradient and the rule's state; then the
//! gate's verdict and the learning rate. Parameters and state change in place.

use anyhow::{Result, bail};
use oarlock_backend::{Kernels, UpdateRule};
use oarlock_ir::Op;
use oarlock_ops::math::flush;

use super::update_loop::{ForServer, RuleUser, Step};
use crate::define::{F32, define};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    ["sgd", "adagrad", "adam"]
        .iter()
        .try_for_each(|op| define(kernels, op, F32, |request| with_rule(request.op(), request)))
}

/// The code of an optimizer op, for a parameter server to run on its blocks.
pub fn update_rule(optimizer: &Op) -> Result<Box<dyn UpdateRule>> {
    with_rule(optimizer, ForServer)
}

fn with_rule<U: RuleUser>(op: &Op, user: U) -> Result<U::Made> {
    match op.kind() {
        "sgd" => sgd(op, user),
        "adagrad" => adagrad(op, user),
        "adam" => adam(op, user),
        other => bail!("there is no optimizer called `{other}`: there are sgd, adagrad and adam"),
    }
}

fn setting(op: &Op, name: &str) -> Result<f32> {
    op.float(name).map(|value| value as f32)
}

fn sgd<U: RuleUser>(op: &Op, user: U) -> Result<U::Made> {
    let (momentum, decay) = (setting(op, "momentum")?, setting(op, "weight_decay")?);
    if op.float("momentum")? == 0.0 {
        return user.make(op, decay == 0.0, move |Step { rate, .. }| {
            move |[weight]: [f32; 1], grad: f32| [flush(weight - rate as f32 * (grad + decay * weight))]
        });
    }
    user.make(op, false, move |Step { rate, .. }| {
        move |[weight, velocity]: [f32; 2], grad: f32| {
            let velocity = flush(momentum * velocity + (grad + decay * weight));
            [flush(weight - rate as f32 * velocity), velocity]
        }
    })
}

fn adagrad<U: RuleUser>(op: &Op, user: U) -> Result<U::Made> {
    let (epsilon, decay) = (setting(op, "epsilon")?, setting(op, "weight_decay")?);
    user.make(op, decay == 0.0, move |Step { rate, .. }| {
        move |[weight, squares]: [f32; 2], grad: f32| {
            let grad = grad + decay * weight;
            let squares = squares + square(grad);
            [flush(weight - rate as f32 * grad / (squares.sqrt() + epsilon)), squares]
        }
    })
}

fn adam<U: RuleUser>(op: &Op, user: U) -> Result<U::Made> {
    let (beta1, beta2, epsilon) = (op.float("beta1")?, op.float("beta2")?, setting(op, "epsilon")?);
    let decay = op.float("weight_decay")?;
    let (coupled, decoupled) = if op.flag("decoupled")? { (0.0, decay) } else { (decay as f32, 0.0) };
    user.make(op, false, move |Step { rate, number }| {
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
