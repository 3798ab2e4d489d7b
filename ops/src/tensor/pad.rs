//! Lengthening an axis at both ends, which is a join or a gather.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{Program, Tensor, Var};

use super::axes;
use super::broadcast::expand;
use super::concat::concat;
use super::constant::constant;
use super::take::gather;

/// What the new entries of a padded axis hold. The examples put two before `1 2 3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// This scalar, which has the value's dtype.
    Constant(Var),
    /// The nearest entry: `1 1`.
    Edge,
    /// The mirror image, without the edge: `3 2`.
    Reflect,
    /// The other end: `2 3`.
    Wrap,
}

pub(crate) fn pad(
    program: &mut Program,
    x: Var,
    axis: isize,
    ends: [usize; 2],
    padding: Padding,
) -> Result<Var> {
    let ty = program.var_type(x)?.clone();
    let dimension = axes::dimension("pad", &ty, axis)?;
    let ([before, after], len) = (ends, ty.dims()[dimension]);
    axes::splice(&ty, dimension, &[len.saturating_add(before).saturating_add(after)])
        .validate()
        .context("pad")?;
    if ends == [0, 0] {
        return Ok(x);
    }
    ensure!(len > 0 || matches!(padding, Padding::Constant(_)), "pad: {ty} has no entries to repeat");
    let len = len as i64;
    let source = |at: i64| match padding {
        Padding::Reflect => {
            let period = (2 * len - 2).max(1);
            at.rem_euclid(period).min(period - at.rem_euclid(period))
        }
        Padding::Wrap => at.rem_euclid(len),
        _ => at.clamp(0, len - 1),
    };
    let mut border = |start: i64, count: usize| match padding {
        _ if count == 0 => Ok(None),
        Padding::Constant(value) => {
            expand(program, value, x, axes::splice(&ty, dimension, &[count]).dims()).map(Some)
        }
        _ => {
            let sources = Tensor::vector((start..start + count as i64).map(source).collect());
            constant(program, &sources).and_then(|sources| gather(program, x, sources, axis)).map(Some)
        }
    };
    let parts =
        [border(-(before as i64), before).context("pad")?, Some(x), border(len, after).context("pad")?];
    concat(program, &parts.into_iter().flatten().collect::<Vec<_>>(), axis).context("pad")
}
