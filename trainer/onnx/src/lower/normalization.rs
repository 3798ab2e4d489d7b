//! Normalization and dropout. The engine chooses between training and evaluation, whatever the file says.

use anyhow::{Context, Result, ensure};
use oarlock_engine::{BatchNorm, DType, Ops, Program};

use super::call::Call;
use super::lowering::Lowering;
use super::number::{Binary, Number};
use super::value::{Dim, Rows, Value};

const DEFAULT_EPSILON: f32 = 1e-5;

/// The axes from the node's `axis` on.
fn last_axes(call: &Call) -> Result<Vec<usize>> {
    let x = call.input(0)?;
    (x.axis(call.int("axis").unwrap_or(-1))?..x.rank()).map(|axis| x.axis_in_row(axis as i64)).collect()
}

/// One over the root of the mean square.
fn inverse_root(to: &mut Lowering, x: &Value, axes: &[usize], call: &Call) -> Result<Value> {
    let squares = to.binary(Binary::Mul, x, x)?;
    let mean = to.sum(&squares, axes, true)?;
    let mean = to.with_number(Binary::Add, &mean, call.float("epsilon", DEFAULT_EPSILON))?;
    let root = to.sqrt(&mean)?;
    to.map(&root, Program::reciprocal)
}

pub fn layer(to: &mut Lowering, call: &Call) -> Result<Vec<Value>> {
    let (x, axes, epsilon) = (call.input(0)?, last_axes(call)?, call.float("epsilon", DEFAULT_EPSILON));
    let mut y = to.along(x, call.int("axis"), |program, x, axis| program.layer_norm(x, axis, epsilon))?;
    y = to.binary(Binary::Mul, &y, call.input(1)?)?;
    if let Some(bias) = call.optional(2) {
        y = to.binary(Binary::Add, &y, bias)?;
    }
    if !call.wants(1) && !call.wants(2) {
        return Ok(vec![y]);
    }
    let mean = to.sum(x, &axes, true)?;
    let centred = to.binary(Binary::Sub, x, &mean)?;
    Ok(vec![y, mean, inverse_root(to, &centred, &axes, call)?])
}

pub fn root_mean_square(to: &mut Lowering, call: &Call) -> Result<Value> {
    let factor = inverse_root(to, call.input(0)?, &last_axes(call)?, call)?;
    let y = to.binary(Binary::Mul, call.input(0)?, &factor)?;
    to.binary(Binary::Mul, &y, call.input(1)?)
}

pub fn instance(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    in_groups(to, call, x.shape()[x.axis(1)?])
}

pub fn group(to: &mut Lowering, call: &Call) -> Result<Value> {
    let groups = call.int("num_groups").and_then(|groups| groups.try_into().ok());
    in_groups(to, call, groups.context("it has no number of groups")?)
}

fn in_groups(to: &mut Lowering, call: &Call, groups: usize) -> Result<Value> {
    let x = call.input(0)?;
    (1..x.rank().max(2)).try_for_each(|axis| x.axis_in_row(axis as i64).map(drop))?;
    let (dims, channels) = (x.dims(), x.shape()[1]);
    ensure!(
        groups > 0 && channels.is_multiple_of(groups),
        "{channels} channels cannot be cut into {groups} groups"
    );
    let in_runs = |to: &mut Lowering, x: &Value, count: usize| {
        to.reshape(
            x,
            &[dims[0], Dim::fixed(count), Dim::fixed(Dim::product(&dims[1..])?.size / count.max(1))],
        )
    };
    let (runs, epsilon) = (in_runs(to, x, groups)?, call.float("epsilon", DEFAULT_EPSILON));
    let mut y = to.along(&runs, Some(-1), |program, x, axis| program.layer_norm(x, axis, epsilon))?;
    for (index, op) in [(1, Binary::Mul), (2, Binary::Add)] {
        // Before opset 21, a group's channels share their scale and bias.
        let operand = call.input(index)?;
        let count = [channels, groups].into_iter().find(|&count| operand.dims() == [Dim::fixed(count)]);
        let count = count
            .with_context(|| format!("it has {channels} channels, but an input of {:?}", operand.dims()))?;
        let (runs, column) = (in_runs(to, &y, count)?, to.regroup(operand, 1..1, &[Dim::ONE])?);
        y = to.binary(op, &runs, &column)?;
    }
    to.reshape(&y, &dims)
}

pub fn batch(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let channels = x.shape()[x.axis_in_row(1)?];
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|index| {
        let value = call.input(index)?;
        ensure!(
            value.dims() == [Dim::fixed(channels)],
            "it has {channels} channels, but an input of {:?}",
            value.dims()
        );
        to.var(value, &[channels])
    });
    let (mean, variance) = (mean?, variance?);
    let mut norm = BatchNorm::new(scale?, bias?, mean, variance)
        .epsilon(call.float("epsilon", DEFAULT_EPSILON))
        .momentum(1.0 - call.float("momentum", 0.9));
    let learns = to.statistics.contains(&mean) && to.statistics.contains(&variance);
    ensure!(
        !learns || x.rows() != Rows::None,
        "its input does not depend on the data, or comes after rows have met, as in a concatenation along the \
         batch: normalise each part by itself"
    );
    if !learns {
        norm = norm.frozen();
    }
    if x.rows() == Rows::None {
        let var = to.var(x, x.shape())?;
        let result = to.program.batch_norm(var, norm)?;
        return to.live(result, x.shape(), Rows::None);
    }
    // A row's part may have entries on axis 0, which count like those after the channels.
    let order: Vec<_> = [1, 0].into_iter().chain(2..x.rank()).collect();
    let by_channel = to.transpose(x, &order)?;
    let dims = [channels, by_channel.shape()[1..].iter().product()];
    let var = to.var(&by_channel, &dims[..if dims[1] == 1 { 1 } else { 2 }])?;
    let result = to.program.batch_norm(var, norm)?;
    let by_channel = to.live(result, by_channel.shape(), by_channel.rows())?;
    to.transpose(&by_channel, &order)
}

pub fn dropout(to: &mut Lowering, call: &Call) -> Result<Vec<Value>> {
    let (x, rate) = (call.input(0)?, call.number(1)?.map_or(Ok(0.5), Number::float)? as f32);
    let drop = |to: &mut Lowering, x: &Value| match rate {
        0.0 => Ok(x.clone()),
        _ => to.map(x, |program, x| program.dropout(x, rate)),
    };
    if !call.wants(1) {
        return Ok(vec![drop(to, x)?]);
    }
    let mut ones = to.expand(&Value::scalar(DType::F32, 1.0)?, &x.dims())?;
    if x.rows() != ones.rows() {
        let var = to.any_var(&ones)?;
        let var = if ones.rows() == Rows::None { to.for_each_row(var)? } else { var };
        ones = to.live(var, x.shape(), x.rows())?;
    }
    let factors = drop(to, &ones)?;
    Ok(vec![to.binary(Binary::Mul, x, &factors)?, to.cast(&factors, DType::Bool)?])
}
