//! A borrowed matrix with strides.

use std::ops::Range;

/// A matrix whose rows or columns are contiguous.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    /// Holds every element, which the unsafe code relies on.
    pub(crate) values: &'a [f32],
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) row_stride: usize,
    pub(crate) column_stride: usize,
}

impl<'a> Matrix<'a> {
    /// The matrix whose rows start `row_stride` apart. Panics if `values` is too short for it.
    #[inline]
    pub fn new(values: &'a [f32], rows: usize, columns: usize, row_stride: usize) -> Self {
        assert!(fits(values.len(), rows, columns, row_stride), "a matrix reaches outside its values");
        Self { values, rows, columns, row_stride, column_stride: 1 }
    }

    /// The same values, with rows and columns exchanged.
    #[inline]
    #[must_use]
    pub fn transposed(self) -> Self {
        Self {
            rows: self.columns,
            columns: self.rows,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
            ..self
        }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Some of the rows. Panics if there are no such rows.
    #[inline]
    #[must_use]
    pub fn row_range(self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows, "a matrix has no such rows");
        let start = (rows.start * self.row_stride).min(self.values.len());
        Self { values: &self.values[start..], rows: rows.len(), ..self }
    }

    /// Some of the columns. Panics if there are no such columns.
    #[inline]
    #[must_use]
    pub fn column_range(self, columns: Range<usize>) -> Self {
        self.transposed().row_range(columns).transposed()
    }
}

/// Whether `len` values hold a matrix of contiguous rows.
#[inline]
pub(crate) fn fits(len: usize, rows: usize, columns: usize, row_stride: usize) -> bool {
    let end = || (rows - 1).checked_mul(row_stride)?.checked_add(columns);
    rows == 0 || columns == 0 || end().is_some_and(|end| end <= len)
}
