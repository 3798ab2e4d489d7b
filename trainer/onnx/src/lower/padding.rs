//! `Pad`, which also crops where its amounts are negative.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::{IndexOps, Padding};

use super::call::Call;
use super::elementwise::check_same_dtype;
use super::lowering::Lowering;
use super::value::Value;

pub fn pad(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (mut x, amounts) = (call.input(0)?.clone(), call.list("pads", 1)?.context("it has no amounts")?);
    let axes = call.list("axes", 3)?.map_or_else(|| Ok((0..x.rank()).collect()), |axes| x.axes(&axes))?;
    ensure!(amounts.len() == 2 * axes.len(), "it has {} amounts for {} axes", amounts.len(), axes.len());
    let padding = match call.text("mode") {
        b"" | b"constant" => {
            let value = call.optional(2).cloned().map_or_else(|| Value::scalar(x.dtype(), 0.0), Ok)?;
            check_same_dtype(&x, &value)?;
            let value = to.reshape(&value, &[])?;
            Padding::Constant(to.var(&value, &[])?)
        }
        b"edge" => Padding::Edge,
        b"reflect" => Padding::Reflect,
        b"wrap" => Padding::Wrap,
        other => bail!("the mode {:?} is not supported", String::from_utf8_lossy(other)),
    };
    for (at, &axis) in axes.iter().enumerate() {
        let ends = [amounts[at], amounts[at + axes.len()]];
        if ends == [0, 0] {
            continue;
        }
        let len = x.shape()[x.axis_in_row(axis as i64)?];
        let [added, cropped] = [ends.map(|end| end.max(0)), ends.map(|end| end.min(0))]
            .map(|it| it.map(|end| end.unsigned_abs() as usize));
        let longer = len.saturating_add(added[0]).saturating_add(added[1]);
        ensure!(
            cropped[0].saturating_add(cropped[1]) <= longer,
            "it crops more than the {longer} entries of axis {axis}"
        );
        if !matches!(padding, Padding::Constant(_)) {
            ensure!(to.folds(&[longer - len])?, "{} repeated entries are too many", longer - len);
        }
        // PyTorch mirrors and repeats the entries that it then crops, but wraps only those that stay.
        let is_cropped_first = padding == Padding::Wrap && cropped[0].saturating_add(cropped[1]) <= len;
        let kept = |x: &Value| cropped[0]..x.shape()[axis] - cropped[1];
        if is_cropped_first {
            x = to.slice(&x, axis, kept(&x))?;
        }
        let sizes = [axis, longer - (len - x.shape()[axis])];
        x = to.resizing(&x, sizes, |program, x, axis| program.pad(x, axis, added, padding))?;
        if !is_cropped_first {
            x = to.slice(&x, axis, kept(&x))?;
        }
    }
    Ok(x)
}
