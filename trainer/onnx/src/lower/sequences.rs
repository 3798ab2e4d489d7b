//! Lists of tensors, which exist only during the import.

use anyhow::{Context, Result, ensure};

use super::call::Call;
use super::lowering::Lowering;
use super::number::Number;
use super::value::{Dim, Value, among};
use crate::limits;

pub fn split(to: &mut Lowering, call: &Call) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    let axis = x.axis_in_row(call.int("axis").unwrap_or(0))?;
    let size = x.shape()[axis];
    let counts = match call.optional(1) {
        Some(counts) if counts.rank() > 0 => counts.known()?.read(|count| Ok(Dim::of(count)?.size))?,
        _ => {
            let each = call.number(1)?.map_or(Ok(1), Number::int)?;
            ensure!(
                each > 0 && size / each as usize <= limits::NODES,
                "it cannot cut {size} entries by {each}"
            );
            (0..size).step_by(each as usize).map(|start| (size - start).min(each as usize)).collect()
        }
    };
    let parts = to.cut(x, axis, &counts)?;
    if call.optional(1).is_some() || call.flag("keepdims", true) {
        return Ok(parts);
    }
    parts.iter().map(|part| to.without_axes(part, &[axis])).collect()
}

fn parts<'a>(to: &'a Lowering, call: &Call) -> Result<&'a Vec<Value>> {
    call.node.input.first().and_then(|name| to.sequences.get(name)).context("its input is not a sequence")
}

pub fn at(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (parts, index) = (parts(to, call)?, call.number(1)?.context("it has no position")?.int()?);
    Ok(parts[among(parts.len(), index, "position")?].clone())
}

pub fn concat(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (mut parts, axis) = (parts(to, call)?.clone(), call.int("axis").context("it has no axis")?);
    ensure!(!parts.is_empty(), "its sequence is empty");
    for part in parts.iter_mut().filter(|_| call.flag("new_axis", false)) {
        let axis = among(part.rank() + 1, axis, "axis")?;
        *part = to.regroup(part, axis..axis, &[Dim::ONE])?;
    }
    to.concat(&parts.iter().collect::<Vec<_>>(), axis)
}
