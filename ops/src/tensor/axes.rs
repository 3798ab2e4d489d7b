//! The axes of a value as NumPy counts them, with any varying axis as number 0.
//!
//! A *dimension* is one of the fixed axes that [`VarType::dims`] lists, so it leaves the varying one out.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{Layout, VarType, attributes};

attributes! {
    /// The attributes of `concat`, `sum_along` and `take`.
    #[derive(Copy)]
    pub struct Along {
        /// The dimension that the op works along.
        pub dimension: usize,
    }

    /// The attributes of `expand`, `reshape` and `sum_to`.
    pub struct Dims {
        /// The dimensions of the result.
        pub dims: Vec<usize>,
    }
}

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

pub(crate) fn check_dimension(ty: &VarType, dimension: usize) -> Result<()> {
    ensure!(dimension < ty.dims().len() && !ty.is_sparse(), "{ty} has no dense dimension {dimension}");
    Ok(())
}

/// The type with one dimension replaced by any number of others.
pub(crate) fn splice(ty: &VarType, dimension: usize, dims: &[usize]) -> VarType {
    ty.with_dims([&ty.dims()[..dimension], dims, &ty.dims()[dimension + 1..]].concat())
}

/// The dimensions after axis 0.
pub fn row_dims(ty: &VarType) -> &[usize] {
    if ty.layout() == Layout::Fixed { ty.dims().get(1..).unwrap_or(&[]) } else { ty.dims() }
}

/// The number of elements after axis 0.
pub fn row_width(ty: &VarType) -> usize {
    row_dims(ty).iter().product()
}

/// The type with axis 0 of `ty` and nothing else.
pub(crate) fn one_per_row(ty: &VarType) -> Result<VarType> {
    let kept = usize::from(ty.layout() == Layout::Fixed);
    Ok(ty.with_dims(ty.dims().get(..kept).with_context(|| format!("{ty} has no rows"))?))
}

/// The distance between neighbours along each axis of a dense tensor.
pub(crate) fn dense_strides(dims: &[usize]) -> Vec<i64> {
    (1..=dims.len()).map(|next| dims[next..].iter().product::<usize>() as i64).collect()
}

/// The length of one of a type's fixed dimensions, and the number of elements after it.
pub fn around(ty: &VarType, dimension: usize) -> [usize; 2] {
    [ty.dims()[dimension], ty.dims()[dimension + 1..].iter().product()]
}

/// The number of elements in the last `count` dimensions.
pub fn trailing(ty: &VarType, count: usize) -> usize {
    ty.dims().iter().rev().take(count).product()
}

/// The length of axis 1, counting any varying axis, and the number of elements after it.
pub fn channels(ty: &VarType) -> [usize; 2] {
    around(ty, usize::from(ty.layout() == Layout::Fixed))
}
