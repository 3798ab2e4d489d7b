//! The optimizers' inner loops, over a dense gradient or selected rows.

use std::ops::Range;

use anyhow::{Result, ensure};
use oarlock_ops::scalar::Real;

use crate::simd::vectorized;
use crate::{prefetch, strided};

/// The function from a weight, its state and its gradient to their new values.
pub(crate) trait Elementwise<const N: usize>:
    Fn([Real<f32>; N], Real<f32>) -> [Real<f32>; N] + Copy
{
}

impl<const N: usize, R: Fn([Real<f32>; N], Real<f32>) -> [Real<f32>; N] + Copy> Elementwise<N> for R {}

/// Elements of a sparse update that are handled together.
const TILE: usize = 512;

/// A sparse gradient.
#[derive(Clone, Copy)]
pub(crate) struct Selected<'a> {
    /// The numbers of its rows, rising.
    ids: &'a [i64],
    grads: &'a [f32],
    width: usize,
    /// The number of the first row of the values that are updated.
    first: usize,
}

impl<'a> Selected<'a> {
    pub fn new(ids: &'a [i64], grads: &'a [f32], width: usize) -> Result<Self> {
        ensure!(ids.is_sorted_by(|a, b| a < b), "a sparse gradient must come through `merge_rows`");
        Ok(Self { ids, grads, width, first: 0 })
    }

    /// The rows that belong to these elements of the parameter.
    pub fn within(self, elements: &Range<usize>) -> Self {
        let [first, end] = [elements.start, elements.end].map(|edge| edge / self.width);
        let [from, to] = [first, end].map(|row| self.ids.partition_point(|&id| (id as usize) < row));
        Self {
            ids: &self.ids[from..to],
            grads: &self.grads[from * self.width..to * self.width],
            first,
            ..self
        }
    }

    /// Where a row starts among the values that are updated.
    #[inline(always)]
    fn start_of(&self, id: i64) -> usize {
        (id as usize - self.first) * self.width
    }
}

/// Applies the rule to a stretch of a parameter and its state.
#[inline(always)]
fn apply<const N: usize>(
    values: &mut [&mut [f32]; N],
    start: usize,
    grads: &[f32],
    rule: impl Elementwise<N>,
) {
    let values = values.each_mut().map(|values| &mut values[start..][..grads.len()]);
    for (index, grad) in grads.iter().enumerate() {
        let mut old = [Real(0.0); N];
        for (old, values) in old.iter_mut().zip(&values) {
            old.0 = values[index];
        }
        for (slot, new) in rule(old, Real(*grad)).into_iter().enumerate() {
            values[slot][index] = new.0;
        }
    }
}

pub(crate) fn update_dense<const N: usize>(
    mut values: [&mut [f32]; N],
    grads: &[f32],
    rule: impl Elementwise<N>,
) {
    vectorized(
        #[inline(always)]
        move || {
            for part in prefetch::strides::<f32>(grads.len()) {
                // Every core has read the weights since they were last written.
                prefetch::claim_ahead(values[0], &part);
                apply(&mut values, part.start, &grads[part], rule);
            }
        },
    );
}

/// Makes the gradient dense a tile at a time, so that narrow rows still fill whole vectors.
pub(crate) fn update_all_rows<const N: usize>(
    mut values: [&mut [f32]; N],
    rows @ Selected { ids, grads, width, .. }: Selected<'_>,
    rule: impl Elementwise<N>,
) {
    let (len, mut next) = (values[0].len(), 0);
    vectorized(
        #[inline(always)]
        move || {
            for start in (0..len).step_by(TILE) {
                let (mut tile, end) = ([0.0; TILE], len.min(start + TILE));
                while let Some(first) =
                    ids.get(next).map(|&id| rows.start_of(id)).filter(|&first| first < end)
                {
                    let (from, to) = (first.max(start), end.min(first + width));
                    strided::copy_run(
                        &mut tile[from - start..to - start],
                        &grads[next * width + from - first..][..to - from],
                    );
                    if to < first + width {
                        break;
                    }
                    next += 1;
                }
                apply(&mut values, start, &tile[..end - start], rule);
            }
        },
    );
}

/// Collects the rows side by side, a tile at a time, so that their cache misses overlap and narrow
/// ones fill whole vectors.
pub(crate) fn update_own_rows<const N: usize>(
    mut values: [&mut [f32]; N],
    rows @ Selected { ids, grads, width, .. }: Selected<'_>,
    rule: impl Elementwise<N>,
) {
    let (rows_in_tile, mut tiles) = ((TILE / width.max(1)).max(1), [[0.0; TILE]; N]);
    vectorized(
        #[inline(always)]
        move || {
            for (ids, grads) in ids.chunks(rows_in_tile).zip(grads.chunks(rows_in_tile * width.max(1))) {
                if let [id] = *ids {
                    apply(&mut values, rows.start_of(id), grads, rule);
                    continue;
                }
                for (tile, values) in tiles.iter_mut().zip(&values) {
                    for (row, &id) in strided::rows_mut(tile, width).zip(ids) {
                        strided::copy_run(row, &values[rows.start_of(id)..][..width]);
                    }
                }
                apply(&mut tiles.each_mut().map(|tile| &mut tile[..]), 0, grads, rule);
                for (tile, values) in tiles.iter().zip(&mut values) {
                    for (row, &id) in strided::rows(tile, width).zip(ids) {
                        strided::copy_run(&mut values[rows.start_of(id)..][..width], row);
                    }
                }
            }
        },
    );
}
