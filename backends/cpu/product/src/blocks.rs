//! A whole product, cut into blocks that the caches hold.
//!
//! A block of the right factor stays in the second-level cache while all rows of the left pass by it, a
//! strip at a time. Within a strip, each panel serves one tile after another.

use std::cell::RefCell;
use std::ops::Range;
use std::ptr;

#[cfg(target_arch = "x86_64")]
use crate::amx;
use crate::matrix::{self, Matrix};
use crate::method::Method;
use crate::pack::Format;
use crate::tile::{Factors, Start, Target};
use crate::unit::MOST_LANES;

/// The most inner elements of a block.
const BLOCK_DEPTH: usize = 512;
/// The words of a block of the right factor.
const BLOCK_WORDS: usize = 128 << 10;
/// The most rows of a strip: a multiple of every vector's lanes, and of the usual tiles' heights.
const STRIP_ROWS: usize = 96;
const STRIP_WORDS: usize = STRIP_ROWS * BLOCK_DEPTH;
/// A factor whose steps are this many words apart falls into few of the cache's sets, and is copied.
const FAR: usize = 512;

#[repr(align(64))]
struct Workspace {
    block: [f32; BLOCK_WORDS],
    strip: [f32; STRIP_WORDS],
}

thread_local! {
    // SAFETY: zeros are valid floats.
    static WORKSPACE: RefCell<Box<Workspace>> = RefCell::new(unsafe { Box::new_zeroed().assume_init() });
}

/// Allocates the calling thread's workspace now, and not in the middle of some later product.
pub fn prepare_thread() {
    WORKSPACE.with(|_| {});
}

/// The right factor of a product.
#[derive(Clone, Copy, Debug)]
pub enum Right<'a> {
    /// As it is stored.
    Plain(Matrix<'a>),
    /// As the product's own method has [packed](Method::pack) it.
    Packed {
        /// The panels.
        values: &'a [f32],
        /// The factor's columns.
        columns: usize,
    },
}

/// A ReLU, or its gradient, at the end of a product.
#[derive(Clone, Copy, Debug, Default)]
pub enum Rectify<'a> {
    /// Neither.
    #[default]
    No,
    /// Negative values become 0.
    Values,
    /// Values become 0 where these, which are laid out like the output, are at most 0.
    Where(&'a [f32]),
}

/// A product, and what follows it, in the order of these fields.
#[derive(Clone, Copy, Debug)]
pub struct Product<'a> {
    /// The left factor.
    pub left: Matrix<'a>,
    /// The right factor.
    pub right: Right<'a>,
    /// What becomes of the output's old values. [`Start::Add`] is as exact as adding a separate product
    /// only up to an inner size of [`Product::DEEPEST_ADD`].
    pub start: Start,
    /// A value to add to each column.
    pub bias: Option<&'a [f32]>,
    /// The activation.
    pub rectify: Rectify<'a>,
    /// Whether to find the output's largest magnitude.
    pub inspects: bool,
}

/// Some rows and columns of the right factor, in a form that tiles can read.
#[derive(Clone, Copy)]
struct Block {
    first: *const f32,
    columns: usize,
    /// For each column before a panel, the words before it.
    words_per_column: usize,
    /// The rows that each panel has before the block's own.
    skipped_steps: usize,
    /// The distance between rows, if that is not each panel's width.
    row_stride: Option<usize>,
}

impl Block {
    /// Where the panel that starts at `column` is, and the distance between its rows.
    #[inline(always)]
    fn panel(&self, method: Method, column: usize) -> (*const f32, usize) {
        let width = method.padded(self.columns.saturating_sub(column).min(method.panel_width()));
        let step = self.row_stride.unwrap_or(width);
        (self.first.wrapping_add(column * self.words_per_column + self.skipped_steps * step), step)
    }
}

/// `0..len` in as few near-equal pieces as `most` allows. All but the last are multiples of `multiple`.
#[inline(always)]
fn pieces(len: usize, most: usize, multiple: usize) -> impl Iterator<Item = Range<usize>> {
    let step = if len <= most { most } else { len.div_ceil(len.div_ceil(most)).next_multiple_of(multiple) };
    let first = Some(0..len.min(step));
    std::iter::successors(first, move |last| (last.end < len).then(|| last.end..len.min(last.end + step)))
}

impl<'a> Product<'a> {
    /// See [`start`](Self::start).
    pub const DEEPEST_ADD: usize = BLOCK_DEPTH;

    /// A product with nothing to follow.
    #[inline]
    pub fn new(left: Matrix<'a>, right: Right<'a>) -> Self {
        Self { left, right, start: Start::Zero, bias: None, rectify: Rectify::No, inspects: false }
    }

    /// Writes the product to `output`, row by row. Panics if the sizes do not agree.
    ///
    /// If it `inspects`, returns the largest magnitude, which is infinite if a value is not finite.
    pub fn run(&self, method: Method, output: &mut [f32]) -> f32 {
        let (rows, inner, columns) = (self.left.rows, self.left.columns, self.checked_columns(method));
        assert!(matrix::fits(output.len(), rows, columns, columns), "the output is too short");
        assert!(self.bias.is_none_or(|bias| bias.len() == columns), "the bias is not one value a column");
        if rows == 0 || columns == 0 {
            return 0.0;
        }
        if let Right::Plain(right) = self.right
            && columns == 1
            && rows > 1
        {
            return self.run_transposed(method, right, &mut output[..rows]);
        }
        let mut largest = [0.0; MOST_LANES];
        let last = Target {
            output: output.as_mut_ptr(),
            row_stride: columns,
            columns,
            start: self.start,
            bias: self.bias.map_or(ptr::null(), <[f32]>::as_ptr),
            rectifies: matches!(self.rectify, Rectify::Values),
            saved: match self.rectify {
                Rectify::Where(saved) => saved[..rows * columns].as_ptr(),
                _ => ptr::null(),
            },
            largest: if self.inspects { &raw mut largest } else { ptr::null_mut() },
        };
        let (bias, saved) = (ptr::null(), ptr::null());
        let unfinished = Target { bias, rectifies: false, saved, largest: ptr::null_mut(), ..last };
        WORKSPACE.with_borrow_mut(|workspace| {
            for depth in pieces(inner, BLOCK_DEPTH, 32) {
                let start = if depth.start == 0 { self.start } else { Start::Continue };
                let target = Target { start, ..if depth.end == inner { last } else { unfinished } };
                let left = self.left.column_range(depth.clone());
                // A power of two saves a division, which small products would notice.
                let most_columns = BLOCK_WORDS >> method.steps(depth.len()).next_power_of_two().ilog2();
                for columns in pieces(columns, most_columns, 64) {
                    let block = self.block(method, depth.clone(), columns.clone(), &mut workspace.block);
                    let target = target.at(0, columns.start, columns.len());
                    // SAFETY: the sizes of all operands were checked, and this is a part of each.
                    unsafe { multiply(method, left, &block, &target, &mut workspace.strip) };
                }
            }
        });
        let bits = if self.inspects { largest.map(f32::to_bits).into_iter().max() } else { None };
        f32::from_bits(bits.unwrap_or(0).min(f32::INFINITY.to_bits()))
    }

    /// A single column would fill one lane of each vector, so it is computed as a row.
    fn run_transposed(&self, method: Method, right: Matrix<'_>, output: &mut [f32]) -> f32 {
        let row = Product::new(right.transposed(), Right::Plain(self.left.transposed()));
        Product { start: self.start, ..row }.run(method, output);
        let mut largest = 0;
        for (index, value) in output.iter_mut().enumerate() {
            self.bias.iter().for_each(|bias| *value += bias[0]);
            let is_cut = match self.rectify {
                Rectify::No => false,
                Rectify::Values => *value < 0.0,
                Rectify::Where(saved) => saved[index] <= 0.0,
            };
            *value = if is_cut { 0.0 } else { *value };
            largest = value.abs().to_bits().max(largest);
        }
        f32::from_bits(largest.min(f32::INFINITY.to_bits()))
    }

    fn checked_columns(&self, method: Method) -> usize {
        let inner = self.left.columns;
        let (agrees, columns) = match self.right {
            Right::Plain(right) => (right.rows == inner, right.columns),
            Right::Packed { values, columns } => {
                let is_modest = inner.max(32).checked_mul(columns.max(32)).is_some_and(|size| size < 1 << 60);
                (is_modest && method.packed_span(inner, 0..columns).end <= values.len(), columns)
            }
        };
        assert!(agrees, "the factors' inner sizes differ");
        columns
    }

    #[inline]
    fn block(&self, method: Method, depth: Range<usize>, columns: Range<usize>, room: &mut [f32]) -> Block {
        let packed = |first, inner, skipped| Block {
            first,
            columns: columns.len(),
            words_per_column: method.steps(inner),
            skipped_steps: method.steps(skipped),
            row_stride: None,
        };
        let right = match self.right {
            Right::Plain(right) => right.row_range(depth.clone()).column_range(columns.clone()),
            Right::Packed { values, .. } => {
                let inner = self.left.columns;
                return packed(
                    values[method.packed_span(inner, columns.clone())].as_ptr(),
                    inner,
                    depth.start,
                );
            }
        };
        let can_stay = method.format == Format::Exact
            && right.column_stride == 1
            && method.padded(right.columns) == right.columns;
        if can_stay && (right.row_stride < FAR || self.left.rows <= 12 || right.rows <= 8) {
            let row_stride = Some(right.row_stride);
            return Block { words_per_column: 1, row_stride, ..packed(right.values.as_ptr(), 0, 0) };
        }
        method.pack(right, &mut room[method.packed_span(right.rows, 0..right.columns)]);
        packed(room.as_ptr(), right.rows, 0)
    }
}

/// # Safety
///
/// The block has as many rows as `left` has columns, at most [`BLOCK_DEPTH`], and is in the method's
/// format. The target is valid for the rows of `left` and the columns of the block.
#[inline]
unsafe fn multiply(
    method: Method,
    left: Matrix<'_>,
    block: &Block,
    target: &Target,
    room: &mut [f32; STRIP_WORDS],
) {
    #[cfg(target_arch = "x86_64")]
    if method.uses_amx {
        // SAFETY: the caller's promise is the same.
        return unsafe { multiply_on_amx(method, left, block, target, room) };
    }
    let (compiled, steps) = (method.compiled, method.steps(left.columns));
    // A deep strip has fewer rows, so that it leaves the second-level cache to the block.
    let strip_rows = STRIP_ROWS >> (steps.saturating_sub(1) / 128).min(2);
    for rows in pieces(left.rows, strip_rows, 6) {
        let strip = left.row_range(rows.clone());
        let (mut first, mut row_stride, mut left_step) =
            (strip.values.as_ptr(), strip.row_stride, strip.column_stride);
        if method.format != Format::Exact || (left_step >= FAR && block.columns > method.panel_width()) {
            (row_stride, left_step) = (1, method.padded(strip.rows));
            // SAFETY: the room holds a strip of the greatest size, whose rows are whole vectors.
            unsafe { (compiled.pack)(strip.transposed(), method.format, room.as_mut_ptr(), left_step) };
            first = room.as_ptr();
        }
        for columns in pieces_of(block.columns, method.panel_width()) {
            let tiles = compiled.tiles[(columns.len() - 1) >> compiled.lanes.ilog2()];
            let (right, right_step) = block.panel(method, columns.start);
            let (ahead, ahead_step) = block.panel(method, columns.end);
            // The first strip brings in the next panel, each of its tiles a line of every row.
            let lines_ahead =
                if rows.start == 0 && columns.end < block.columns { columns.len().div_ceil(16) } else { 0 };
            let mut factors = Factors {
                left: first,
                left_row_stride: row_stride,
                left_step,
                right,
                right_step,
                steps,
                ahead,
                ahead_step,
                lines_ahead,
            };
            let mut target = target.at(rows.start, columns.start, columns.len());
            for (height, count) in tile_heights(strip.rows, tiles.len()) {
                // SAFETY: only `available` makes methods, and the tiles lie within the strip and the panel.
                unsafe { tiles[height - 1](&mut factors, &mut target, count) };
            }
        }
    }
}

/// The heights of the tiles that cover so many rows, and how many there are of each. The last two share
/// their rows, as a very flat one would wait on its own sums.
#[inline(always)]
fn tile_heights(rows: usize, tallest: usize) -> impl Iterator<Item = (usize, usize)> {
    let (whole, rest) = ((rows as u32 / tallest as u32) as usize, (rows as u32 % tallest as u32) as usize);
    let shared = tallest + rest;
    let heights = match (whole, rest) {
        (0, _) | (_, 0) => [(tallest, whole), (rest, 1), (0, 0)],
        _ => [(tallest, whole - 1), (shared.div_ceil(2), 1), (shared / 2, 1)],
    };
    heights.into_iter().filter(|&(height, count)| height * count > 0)
}

/// `0..len` in pieces of `step`, and a shorter last one.
#[inline(always)]
fn pieces_of(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::successors(Some(0..len.min(step)), move |last| {
        (last.end < len).then(|| last.end..len.min(last.end + step))
    })
}

/// # Safety
///
/// As for [`multiply`], with a method that uses AMX.
#[cfg(target_arch = "x86_64")]
unsafe fn multiply_on_amx(
    method: Method,
    left: Matrix<'_>,
    block: &Block,
    target: &Target,
    room: &mut [f32; STRIP_WORDS],
) {
    let steps = method.steps(left.columns) / amx::SIDE;
    // SAFETY: only `available` makes methods. The room holds a strip, and panels are padded to whole squares.
    unsafe {
        let configured = amx::Configured::new();
        for rows in pieces_of(left.rows, amx::SQUARE) {
            amx::pack_left(left.row_range(rows.clone()), room.as_mut_ptr());
            for columns in pieces_of(block.columns, amx::SQUARE) {
                let (right, width) = block.panel(method, columns.start);
                let target = target.at(rows.start, columns.start, columns.len());
                amx::multiply(&configured, room.as_ptr(), right, width, steps, rows.len(), &target);
            }
        }
    }
}
