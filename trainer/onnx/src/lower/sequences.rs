//! Lists of tensors, which exist only during the import.

use anyhow::{Context, Result, ensure};

use super::Lowering;
use super::call::Call;
use super::number::Number;
use super::value::{Dim, Value, axis_among};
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
    let total = counts.iter().try_fold(0, |total: usize, &count| total.checked_add(count));
    ensure!(total == Some(size), "its sizes do not add up to {size}");
    let drops_axis = call.optional(1).is_none() && !call.flag("keepdims", true);
    let mut end = 0;
    let part = |count| {
        end += count;
        let part = to.slice(x, axis, end - count, count, 1)?;
        if drops_axis { to.without_axes(&part, &[axis]) } else { Ok(part) }
    };
    counts.into_iter().map(part).collect()
}

fn parts<'a>(to: &'a Lowering, call: &Call) -> Result<&'a Vec<Value>> {
    call.node.inputs.first().and_then(|name| to.sequences.get(name)).context("its input is not a sequence")
}

pub fn at(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (parts, index) = (parts(to, call)?, call.number(1)?.context("it has no position")?.int()?);
    let at = axis_among(parts.len(), index).ok();
    Ok(parts[at.with_context(|| format!("there is no position {index} among {}", parts.len()))?].clone())
}

pub fn concat(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (mut parts, axis) = (parts(to, call)?.clone(), call.int("axis").context("it has no axis")?);
    ensure!(!parts.is_empty(), "its sequence is empty");
    for part in parts.iter_mut().filter(|_| call.flag("new_axis", false)) {
        let axis = axis_among(part.rank() + 1, axis)?;
        *part = to.regroup(part, axis..axis, &[Dim::ONE])?;
    }
    to.concat(&parts.iter().collect::<Vec<_>>(), axis)
}
