//! Where a broadcast or a view finds its elements. Every device's kernels work from this description.

use anyhow::Result;
use oarlock_ir::{Attributes, Layout, Op, VarType};

use super::axes::dense_strides;
use super::view::View;

/// One loop of a [`Walk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    /// The number of turns.
    pub len: usize,
    /// How far each turn moves in the other tensor.
    pub stride: isize,
}

/// Pairs each element of a dense tensor, in order, with a position in another tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Walk {
    /// The position that goes with the first element.
    pub offset: usize,
    /// Innermost first, and as few as possible. The last has no end, so that it covers any number
    /// of rows.
    pub loops: Vec<Loop>,
}

impl Walk {
    /// `strides` go with the dimensions of `dense`. A varying axis steps from entry to entry of
    /// `other`, or stands still if that has none.
    fn new(dense: &VarType, other: &VarType, strides: &[isize], offset: usize) -> Self {
        let entry_stride = if other.layout() == Layout::Fixed { 0 } else { other.width() as isize };
        let entries = (dense.layout() != Layout::Fixed).then_some((usize::MAX, entry_stride));
        let axes = dense.dims().iter().copied().zip(strides.iter().copied()).rev().chain(entries);
        let mut loops: Vec<Loop> = Vec::new();
        for (len, stride) in axes.filter(|axis| axis.0 != 1) {
            match loops.last_mut() {
                Some(inner) if inner.stride.checked_mul(inner.len as isize) == Some(stride) => {
                    inner.len = inner.len.saturating_mul(len);
                }
                _ => loops.push(Loop { len, stride }),
            }
        }
        let stride = loops.pop().map_or(0, |outermost| outermost.stride);
        loops.push(Loop { len: usize::MAX, stride });
        Self { offset, loops }
    }

    /// Turns a view of this walk's dense tensor into one of the other tensor. `part` are the dimensions
    /// that the view's strides go with. `None` if no strides describe those elements there.
    pub fn carry(&self, view: &View, part: &[usize]) -> Option<View> {
        // A position in the dense tensor is a number whose digits count the turns of the loops.
        let mut highest = vec![0; self.loops.len()];
        let mut translate = |mut position: usize, times: usize| {
            let mut distance = 0;
            for (highest, Loop { len, stride }) in highest.iter_mut().zip(&self.loops) {
                let digit = position.checked_rem(*len)?;
                (position, *highest) = (position / len, *highest + digit * times);
                distance += digit as i64 * *stride as i64;
            }
            Some(distance)
        };
        let offset = usize::try_from(self.offset as i64 + translate(view.offset, 1)?).ok()?;
        let axes = part.iter().zip(&view.strides);
        let strides = axes.map(|(len, &stride)| translate(stride.try_into().ok()?, len.checked_sub(1)?));
        let strides = strides.collect::<Option<_>>()?;
        // Where a digit would carry, the elements are not evenly spaced.
        let is_even = highest.iter().zip(&self.loops).all(|(&highest, each)| highest < each.len);
        is_even.then(|| View { dims: view.dims.clone(), strides, offset })
    }

    /// Over `large`, into the tensor `small` that is broadcast to it.
    pub fn broadcast(large: &VarType, small: &VarType) -> Self {
        let mut strides = vec![0; large.dims().len()];
        let own = small.dims().iter().zip(dense_strides(small.dims()));
        for (stride, (&dim, own)) in strides.iter_mut().rev().zip(own.rev()) {
            *stride = if dim == 1 { 0 } else { own as isize };
        }
        Self::new(large, small, &strides, 0)
    }

    /// Over `part`, into the tensor `whole` of which the op's `strides` and `offset` make it a view.
    pub fn view(op: &Op, part: &VarType, whole: &VarType) -> Result<Self> {
        let View { strides, offset, .. } = View::of(op)?;
        let strides: Vec<isize> = strides.iter().map(|&stride| stride as isize).collect();
        Ok(Self::new(part, whole, &strides, offset))
    }
}
