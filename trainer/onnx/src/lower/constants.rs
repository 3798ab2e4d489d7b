//! Ops that make constants, from attributes and from shapes.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::DType;

use super::call::Call;
use super::known::Known;
use super::lowering::Lowering;
use super::number::{Binary, Number};
use super::value::{Dim, Value};
use crate::proto::AttributeType;
use crate::tensor::dtype_of;

pub fn constant(to: &mut Lowering, call: &Call) -> Result<Value> {
    let [attribute] = &call.node.attribute[..] else { bail!("it must have one value") };
    let floats = |values: &[f32]| Known::vector(DType::F32, values.iter().map(|&x| Number::Float(x.into())));
    Ok(Value::Known(match attribute.r#type() {
        AttributeType::Float => floats(&[attribute.f()]).shaped(&[]),
        AttributeType::Floats => floats(&attribute.floats),
        AttributeType::Int => Known::ints([attribute.i()]).shaped(&[]),
        AttributeType::Ints => Known::ints(attribute.ints.iter().copied()),
        _ => return to.constant(&attribute.t.as_ref().context("it has no value")?.decode()?),
    }))
}

pub fn of_shape(to: &mut Lowering, call: &Call) -> Result<Value> {
    let filling =
        if call.node.attribute.is_empty() { Value::scalar(DType::F32, 0.0)? } else { constant(to, call)? };
    let filling = to.reshape(&filling, &[])?;
    let dims = to.expanded_dims(&filling, call.numbers(0)?)?;
    to.expand(&filling, &dims)
}

pub fn shape(_: &mut Lowering, call: &Call) -> Result<Value> {
    let dims = call.input(0)?.dims();
    let rank = dims.len() as i64;
    let [start, end] = [call.int("start").unwrap_or(0), call.int("end").unwrap_or(rank)]
        .map(|at| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize);
    Ok(Value::Known(Known::vector(DType::I64, dims[start..end.max(start)].iter().map(|dim| dim.number()))))
}

pub fn size(_: &mut Lowering, call: &Call) -> Result<Value> {
    let size = Dim::product(&call.input(0)?.dims())?;
    Ok(Value::Known(Known::vector(DType::I64, [size.number()]).shaped(&[])))
}

pub fn range(to: &mut Lowering, call: &Call) -> Result<Value> {
    let [start, end, step] = [0, 1, 2].map(|index| call.number(index)?.context("an input is missing"));
    let (start, end, step, dtype) = (start?, end?, step?, call.input(0)?.dtype());
    if let (Number::Int(0), Number::Rows(end), Number::Int(step)) = (start, end, step) {
        return to.row_numbers(end, step, dtype);
    }
    ensure!(step.float()? != 0.0, "its step is 0");
    let count = (Binary::Sub.apply(end, start)?.float()? / step.float()?).ceil() as usize;
    ensure!(to.folds(&[count])?, "{count} numbers are too many");
    let at = |index| Binary::Add.apply(start, Binary::Mul.apply(step, Number::Int(index))?)?.cast(dtype);
    Ok(Value::Known(Known::vector(dtype, (0..count as i64).map(at).collect::<Result<Vec<_>>>()?)))
}

pub fn triangle(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let diagonal = call.number(1)?.map_or(Ok(0), Number::int)?;
    let mask = to.triangle_mask(
        [x.axis_in_row(-2)?, x.axis_in_row(-1)?].map(|axis| x.shape()[axis]),
        diagonal,
        call.flag("upper", true),
    )?;
    to.select(&mask, x, &Value::scalar(x.dtype(), 0.0)?)
}

pub fn eye(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    ensure!(x.rank() == 2, "expected a matrix, found the shape {:?}", x.dims());
    let shape = [x.axis_in_row(0)?, x.axis_in_row(1)?].map(|axis| x.shape()[axis]);
    let diagonal = call.int("k").unwrap_or(0);
    let sides = [to.triangle_mask(shape, diagonal, true)?, to.triangle_mask(shape, diagonal, false)?];
    let is_on = to.binary(Binary::And, &sides[0], &sides[1])?;
    to.cast(&is_on, call.int("dtype").map_or(Ok(x.dtype()), dtype_of)?)
}

impl Lowering<'_> {
    /// True on one side of a diagonal, and on it.
    pub fn triangle_mask(&mut self, shape: [usize; 2], diagonal: i64, upper: bool) -> Result<Value> {
        ensure!(self.folds(&shape)?, "a mask of shape {shape:?} is too large");
        let offsets =
            (0..shape[0] as i64).flat_map(|row| (0..shape[1] as i64).map(move |column| column - row));
        let flags =
            offsets.map(|offset| Number::Int((offset == diagonal || (offset > diagonal) == upper).into()));
        Ok(Value::Known(Known::vector(DType::Bool, flags).shaped(&shape)))
    }
}
