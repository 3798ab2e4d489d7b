//! The axes of a value as NumPy counts them, with any varying axis as number 0.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{Layout, Op, VarType};

/// 1 if axis 0 varies, and so is not among the type's dimensions.
pub(crate) fn varying(ty: &VarType) -> usize {
    usize::from(ty.layout() != Layout::Fixed)
}

pub(crate) fn rank(ty: &VarType) -> usize {
    varying(ty) + ty.dims().len()
}

/// A negative axis counts from the end.
pub(crate) fn resolve(ty: &VarType, axis: isize) -> Result<usize> {
    let found = if axis < 0 { rank(ty).checked_add_signed(axis) } else { Some(axis as usize) };
    found.filter(|&found| found < rank(ty)).with_context(|| format!("{ty} has no axis {axis}"))
}

/// Which of the type's fixed dimensions an axis is, for an op that works along it.
pub(crate) fn dimension(op: &str, ty: &VarType, axis: isize) -> Result<usize> {
    let found = resolve(ty, axis).with_context(|| op.to_owned())?.checked_sub(varying(ty));
    found.with_context(|| format!("{op} along axis 0 of {ty} mixes rows of the batch"))
}

pub(crate) fn attr(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

/// An attribute that lists sizes.
pub(crate) fn sizes(op: &Op, name: &str) -> Result<Vec<usize>> {
    let sizes: Result<_, _> = op.ints(name)?.iter().map(|&size| usize::try_from(size)).collect();
    sizes.ok().with_context(|| format!("attribute `{name}` holds a size that is out of range"))
}

/// The attribute `dimension`, which must be one of the type's.
pub(crate) fn chosen_dimension(op: &Op, ty: &VarType) -> Result<usize> {
    let dimension = op.count("dimension")?;
    ensure!(dimension < ty.dims().len() && !ty.is_sparse(), "{ty} has no dense dimension {dimension}");
    Ok(dimension)
}

/// The type with one dimension replaced by any number of others.
pub(crate) fn splice(ty: &VarType, dimension: usize, dims: &[usize]) -> VarType {
    ty.with_dims([&ty.dims()[..dimension], dims, &ty.dims()[dimension + 1..]].concat())
}
