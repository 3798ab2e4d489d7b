//! The ops that go by positions along an axis, as methods of a program.

use anyhow::{Context, Result};
use oarlock_ir::{DType, Program, Tensor, Var};

use super::ops::Ops;
use crate::tensor::{BITWISE_AND, Order, Padding, Scatter, arithmetic, cumsum, elements, order, pad, take};

impl IndexOps for Program {}

/// The ops that go by positions along an axis, as methods of a [`Program`]. None works along the rows of
/// the batch.
///
/// Indices are `i32` or `i64`. Negative ones count from the end, and one that is out of range fails the run.
pub trait IndexOps: Ops {
    /// For each index, the element of `x` that has it on `axis`, and the index's own position on the other
    /// axes. For any dtype.
    ///
    /// `indices` has the shape of `x`, but any length on `axis`. It may lack the last axes, which are then
    /// taken whole. If only one of the two has rows, the other serves every row.
    fn gather_elements(&mut self, x: Var, indices: Var, axis: isize) -> Result<Var> {
        elements::gather_elements(self.program(), x, indices, axis)
    }

    /// `x`, with `updates` written where [`gather_elements`](Self::gather_elements) would read them.
    /// [`Scatter::Replace`] takes any dtype, and the other rules `f32`, `i32` and `i64`.
    fn scatter_elements(
        &mut self,
        x: Var,
        indices: Var,
        updates: Var,
        axis: isize,
        rule: Scatter,
    ) -> Result<Var> {
        elements::scatter_elements(self.program(), [x, indices, updates], axis, rule)
    }

    /// The indices as `i64` from 0 to below `len`, for arithmetic that would hide one that is out of range.
    fn wrap_indices(&mut self, indices: Var, len: usize) -> Result<Var> {
        take::wrap_indices(self.program(), indices, len)
    }

    /// The bits that two `i32` or `i64` values share, as for hashing ids. Their union is `a + b` less these.
    fn bitwise_and(&mut self, a: Var, b: Var) -> Result<Var> {
        arithmetic::commutative(self.program(), BITWISE_AND, a, b)
    }

    /// `f32` with a new last axis of `classes` entries, which has a 1 at each index and otherwise 0.
    fn one_hot(&mut self, indices: Var, classes: usize) -> Result<Var> {
        let mut one_hot = || {
            let dims = self.program().var_type(indices)?.dims().to_vec();
            self.program().var_type(indices)?.with_dims([&dims[..], &[classes]].concat()).validate()?;
            let ids = self.wrap_indices(indices, classes)?;
            let ids = self.reshape(ids, &[&dims[..], &[1]].concat())?;
            let all = self.constant(&Tensor::vector((0..classes as i64).collect()))?;
            self.equal(ids, all).and_then(|flags| self.cast(flags, DType::F32))
        };
        one_hot().context("one_hot")
    }

    /// The `i64` positions that put an axis in order. Equal entries keep their order, and NaN is larger than
    /// any number. For `f32`, `i32`, `i64` and `bool`, as are the other ops that sort.
    fn argsort(&mut self, x: Var, axis: isize, order: Order) -> Result<Var> {
        order::argsort(self.program(), x, axis, None, order)
    }

    /// The first `count` entries in that order, and their positions.
    fn top_k(&mut self, x: Var, axis: isize, count: usize, order: Order) -> Result<(Var, Var)> {
        let positions = order::argsort(self.program(), x, axis, Some(count), order)?;
        Ok((self.gather_elements(x, positions, axis)?, positions))
    }

    /// The position of the first of the largest entries. The axis is dropped.
    fn argmax(&mut self, x: Var, axis: isize) -> Result<Var> {
        order::first(self.program(), x, axis, Order::Descending)
    }

    /// The position of the first of the smallest entries. The axis is dropped.
    fn argmin(&mut self, x: Var, axis: isize) -> Result<Var> {
        order::first(self.program(), x, axis, Order::Ascending)
    }

    /// Each entry plus all before it or, with `reverse`, all after it. Also for `i32` and `i64`.
    fn cumsum(&mut self, x: Var, axis: isize, reverse: bool) -> Result<Var> {
        cumsum::cumsum(self.program(), x, axis, reverse)
    }

    /// Adds this many entries before and after an axis. For any dtype.
    fn pad(&mut self, x: Var, axis: isize, ends: [usize; 2], padding: Padding) -> Result<Var> {
        pad::pad(self.program(), x, axis, ends, padding)
    }
}
