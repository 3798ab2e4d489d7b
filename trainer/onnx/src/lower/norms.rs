//! Reductions and normalizations that are functions around a sum.

use anyhow::{Result, ensure};
use oarlock_engine::{Ops, Order, Program};

use super::call::Call;
use super::lowering::Lowering;
use super::number::Binary;
use super::reductions::with_axes;
use super::value::Value;

pub fn sum_of_magnitudes(to: &mut Lowering, call: &Call) -> Result<Value> {
    with_axes(to, call, |to, x, axes| {
        to.abs(x).and_then(|magnitudes| to.reduce(Binary::Add, &magnitudes, axes))
    })
}

pub fn sum_of_squares(to: &mut Lowering, call: &Call) -> Result<Value> {
    with_axes(to, call, |to, x, axes| {
        to.binary(Binary::Mul, x, x).and_then(|squares| to.reduce(Binary::Add, &squares, axes))
    })
}

pub fn log_of_sum(to: &mut Lowering, call: &Call) -> Result<Value> {
    with_axes(to, call, |to, x, axes| {
        to.reduce(Binary::Add, x, axes).and_then(|sum| to.map(&sum, Program::log))
    })
}

/// The largest entry is taken out first, so that no power overflows.
pub fn log_sum_exp(to: &mut Lowering, call: &Call) -> Result<Value> {
    with_axes(to, call, |to, x, axes| {
        let mut largest = x.clone();
        for &axis in axes {
            largest = match x.shape()[axis] {
                0 => to.reduce(Binary::Max, &largest, &[axis])?,
                _ => {
                    let position = to.first_positions(&largest, axis, 1, Order::Descending)?;
                    to.gather_elements(&largest, &position, axis as i64)?
                }
            };
        }
        // Infinity less itself would be NaN.
        let largest = to.clip(&largest, f32::MIN, f32::MAX).and_then(|largest| to.stop_gradient(&largest))?;
        let powers =
            to.binary(Binary::Sub, x, &largest).and_then(|shifted| to.map(&shifted, Program::exp))?;
        let log = to.reduce(Binary::Add, &powers, axes).and_then(|sum| to.map(&sum, Program::log))?;
        to.binary(Binary::Add, &log, &largest)
    })
}

/// `LpNormalization`. Zeros stay zeros.
pub fn normalize(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (x, power) = (call.input(0)?, call.int("p").unwrap_or(2));
    ensure!(matches!(power, 1 | 2), "its p is {power}, not 1 or 2");
    let terms = if power == 1 { to.abs(x) } else { to.binary(Binary::Mul, x, x) }?;
    let sum = to.reduce(Binary::Add, &terms, &[x.axis(call.int("axis").unwrap_or(-1))?])?;
    let sum = to.clip(&sum, f32::MIN_POSITIVE, f32::INFINITY)?;
    let norm = if power == 1 { sum } else { to.sqrt(&sum)? };
    to.binary(Binary::Div, x, &norm)
}
