//! Copying some columns of a matrix into a panel: rows of whole vectors, one after another, with zeros
//! in the columns that are left over. That is also where factors are transposed, and rounded to bf16.

use crate::matrix::Matrix;
use crate::unit::{MOST_LANES, Unit};

/// What the 32-bit words of a panel hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Exact,
    /// The nearest bf16, as an `f32`.
    Rounded,
    /// The nearest bf16 of two rows, so that the panel has half as many.
    Pairs,
}

/// # Safety
///
/// The processor has the unit, and `panel` has room for the source's rows in this format, `width` words
/// each. `width` is whole vectors, and at least the source's columns.
#[inline(always)]
pub(crate) unsafe fn pack<U: Unit>(source: Matrix<'_>, format: Format, panel: *mut f32, width: usize) {
    // SAFETY: the caller's promise. Each arm is compiled for its own format.
    unsafe {
        match (format, source.column_stride) {
            (Format::Exact, 1) => by_rows::<U>(source, Format::Exact, panel, width),
            (Format::Exact, _) => by_columns::<U>(source, Format::Exact, panel, width),
            (Format::Rounded, 1) => by_rows::<U>(source, Format::Rounded, panel, width),
            (Format::Rounded, _) => by_columns::<U>(source, Format::Rounded, panel, width),
            (Format::Pairs, 1) => by_rows::<U>(source, Format::Pairs, panel, width),
            (Format::Pairs, _) => by_columns::<U>(source, Format::Pairs, panel, width),
        }
    }
}

/// How many rows ahead a source is prefetched. The processor does not follow strides of a page or more.
const ROWS_AHEAD: usize = 8;

#[inline(always)]
unsafe fn by_rows<U: Unit>(source: Matrix<'_>, format: Format, panel: *mut f32, width: usize) {
    for row in (0..source.rows).step_by(2) {
        let has_second = row + 1 < source.rows;
        for column in (0..width).step_by(U::LANES) {
            let lanes = source.columns.saturating_sub(column).min(U::LANES);
            let first = source.values.as_ptr().wrapping_add(row * source.row_stride + column);
            let second = first.wrapping_add(source.row_stride);
            // SAFETY: a matrix holds its elements, and the caller has made room for these rows.
            unsafe {
                U::prefetch(first.wrapping_add(ROWS_AHEAD * source.row_stride));
                U::prefetch(second.wrapping_add(ROWS_AHEAD * source.row_stride));
                let rows = [U::load(first, lanes), U::load(second, if has_second { lanes } else { 0 })];
                store_two::<U>(rows, has_second, format, panel.add(column), row, width);
            }
        }
    }
}

/// For a source whose columns are contiguous: transposes it, a square of vectors at a time.
#[inline(always)]
unsafe fn by_columns<U: Unit>(source: Matrix<'_>, format: Format, panel: *mut f32, width: usize) {
    for column in (0..width).step_by(U::LANES) {
        for row in (0..source.rows).step_by(U::LANES) {
            let rows = (source.rows - row).min(U::LANES);
            // SAFETY: as in `by_rows`.
            unsafe {
                let mut square = [U::splat(0.0); MOST_LANES];
                for (index, vector) in square.iter_mut().enumerate().take(U::LANES) {
                    let from =
                        source.values.as_ptr().wrapping_add((column + index) * source.column_stride + row);
                    if column + index < source.columns {
                        *vector = U::load(from, rows);
                    }
                }
                // Each round moves one bit of a lane's number into that of its vector.
                for _ in 0..U::LANES.ilog2() {
                    let old = square;
                    for index in 0..U::LANES / 2 {
                        [square[2 * index], square[2 * index + 1]] =
                            U::zip(old[index], old[index + U::LANES / 2]);
                    }
                }
                for pair in 0..U::LANES / 2 {
                    let (index, two) = (2 * pair, [square[2 * pair], square[2 * pair + 1]]);
                    if index < rows {
                        store_two::<U>(two, index + 1 < rows, format, panel.add(column), row + index, width);
                    }
                }
            }
        }
    }
}

/// Stores a vector each of the even `row` and of the next.
#[inline(always)]
unsafe fn store_two<U: Unit>(
    [mut first, mut second]: [U::Vector; 2],
    has_second: bool,
    format: Format,
    to: *mut f32,
    row: usize,
    width: usize,
) {
    // SAFETY: the caller has made room for the rows that the source has.
    unsafe {
        if format != Format::Exact {
            (first, second) = (U::round(first), U::round(second));
        }
        if format == Format::Pairs {
            return U::store(to.add(row / 2 * width), U::LANES, U::pair(first, second));
        }
        U::store(to.add(row * width), U::LANES, first);
        if has_second {
            U::store(to.add((row + 1) * width), U::LANES, second);
        }
    }
}
