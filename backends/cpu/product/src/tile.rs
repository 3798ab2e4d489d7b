//! The innermost loop: a few rows by a few vectors of a product, summed in registers, and then finished
//! while they are still there.

use crate::unit::{MOST_LANES, Unit};

/// A panel is larger than the first-level cache, and is asked for this many rows before they are needed.
const STEPS_AHEAD: usize = 8;
/// The words of a cache line.
const LINE: usize = 16;

/// What a product does with the values that its output already holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// Replaces them.
    #[default]
    Zero,
    /// Takes them as its sums so far. A product in `f32` that is cut along its inner axis keeps its bits.
    Continue,
    /// Adds its own finished sums to them.
    Add,
}

/// Where a tile finds its factors. Strides count 32-bit words.
#[derive(Clone, Copy)]
pub(crate) struct Factors {
    pub left: *const f32,
    pub left_row_stride: usize,
    pub left_step: usize,
    /// Whole vectors can be read here, also in the last columns.
    pub right: *const f32,
    pub right_step: usize,
    pub steps: usize,
    /// A line is prefetched here, and then one for each step, `ahead_step` apart.
    pub ahead: *const f32,
    pub ahead_step: usize,
    /// How many more tiles prefetch, each the line after that of the one before.
    pub lines_ahead: usize,
}

/// Where a tile goes, and what is done to it on the way. A null pointer stands for nothing.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub output: *mut f32,
    pub row_stride: usize,
    pub columns: usize,
    pub start: Start,
    pub bias: *const f32,
    pub rectifies: bool,
    /// Laid out like the output, which becomes 0 where this is at most 0.
    pub saved: *const f32,
    /// The largest magnitudes so far, lane by lane.
    pub largest: *mut [f32; MOST_LANES],
}

impl Target {
    /// The tile that starts so many rows and columns further on.
    #[inline(always)]
    pub fn at(self, row: usize, column: usize, columns: usize) -> Self {
        let moved =
            |pointer: *const f32, by| if pointer.is_null() { pointer } else { pointer.wrapping_add(by) };
        let offset = row * self.row_stride + column;
        let (bias, saved) = (moved(self.bias, column), moved(self.saved, offset));
        Self { output: self.output.wrapping_add(offset), columns, bias, saved, ..self }
    }

    #[inline(always)]
    fn lanes<U: Unit, const VECTORS: usize>(&self, vector: usize) -> usize {
        if vector + 1 < VECTORS { U::LANES } else { self.columns - vector * U::LANES }
    }
}

/// Runs `$body` for each sum of a tile. A closure might not be inlined, and then the sums would leave
/// their registers.
macro_rules! for_each_sum {
    ($sums:ident, $target:ident, |$sum:ident, $vector:pat_param, $offset:pat_param, $lanes:pat_param| $body:expr) => {
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                let ($sum, $vector) = (&mut $sums[row][vector], vector);
                let $offset = row * $target.row_stride + vector * U::LANES;
                let $lanes = $target.lanes::<U, VECTORS>(vector);
                $body;
            }
        }
    };
}

/// Makes `count` tiles, one below the other, and leaves the factors and the target at the next. One call
/// for many tiles matters where the inner size is small.
///
/// # Safety
///
/// As for [`multiply`], for each of the tiles.
#[inline(always)]
pub(crate) unsafe fn multiply_down<U: Unit, const ROWS: usize, const VECTORS: usize>(
    factors: &mut Factors,
    target: &mut Target,
    count: usize,
) {
    for _ in 0..count {
        // SAFETY: the caller's promise is the same.
        unsafe { multiply::<U, ROWS, VECTORS>(factors, target) };
        factors.left = factors.left.wrapping_add(ROWS * factors.left_row_stride);
        *target = target.at(ROWS, 0, target.columns);
        factors.ahead = factors.ahead.wrapping_add(LINE);
        factors.lines_ahead = factors.lines_ahead.saturating_sub(1);
    }
}

/// # Safety
///
/// The processor has the unit. The target has `ROWS` rows, its columns end in vector number `VECTORS`,
/// and all pointers are valid for a tile of that size.
#[inline(always)]
unsafe fn multiply<U: Unit, const ROWS: usize, const VECTORS: usize>(factors: &Factors, target: &Target) {
    let mut at @ Factors { steps, mut ahead, ahead_step, .. } = *factors;
    // SAFETY: the caller's promise covers each row, vector and step.
    unsafe {
        let mut sums = [[U::splat(0.0); VECTORS]; ROWS];
        if target.start == Start::Continue {
            for_each_sum!(sums, target, |sum, _, at, lanes| *sum = U::load(target.output.add(at), lanes));
        }
        // The tile below this one comes next, and its output may be far from this core.
        for row in ROWS..2 * ROWS {
            for line in 0..(VECTORS * U::LANES).div_ceil(LINE) {
                U::prefetch(target.output.wrapping_add(row * target.row_stride + line * LINE));
            }
        }
        // Four steps at a time leave the processor fewer instructions that are not arithmetic.
        for _ in 0..steps / 4 {
            if at.lines_ahead > 0 {
                for _ in 0..4 {
                    U::prefetch(ahead);
                    ahead = ahead.wrapping_add(ahead_step);
                }
            }
            step::<U, ROWS, VECTORS>(&mut at, &mut sums);
            step::<U, ROWS, VECTORS>(&mut at, &mut sums);
            step::<U, ROWS, VECTORS>(&mut at, &mut sums);
            step::<U, ROWS, VECTORS>(&mut at, &mut sums);
        }
        for _ in 0..steps % 4 {
            step::<U, ROWS, VECTORS>(&mut at, &mut sums);
        }
        finish::<U, ROWS, VECTORS>(sums, target);
    }
}

/// Adds the products of one column of the left factor and one row of the right, and moves on to the next.
///
/// # Safety
///
/// As for [`multiply`], with a step still to go.
#[inline(always)]
unsafe fn step<U: Unit, const ROWS: usize, const VECTORS: usize>(
    at: &mut Factors,
    sums: &mut [[U::Vector; VECTORS]; ROWS],
) {
    // SAFETY: the caller's promise covers each row and vector.
    unsafe {
        let mut right = [U::splat(0.0); VECTORS];
        for (vector, values) in right.iter_mut().enumerate() {
            *values = U::load(at.right.add(vector * U::LANES), U::LANES);
            U::prefetch_near(at.right.wrapping_add(STEPS_AHEAD * at.right_step + vector * U::LANES));
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            let element = U::splat(*at.left.add(row * at.left_row_stride));
            for (sum, &values) in sums.iter_mut().zip(&right) {
                *sum = U::multiply_add(element, values, *sum);
            }
        }
    }
    (at.left, at.right) = (at.left.wrapping_add(at.left_step), at.right.wrapping_add(at.right_step));
}

/// # Safety
///
/// As for [`multiply`].
#[inline(always)]
pub(crate) unsafe fn finish<U: Unit, const ROWS: usize, const VECTORS: usize>(
    mut sums: [[U::Vector; VECTORS]; ROWS],
    target: &Target,
) {
    let target @ Target { output, bias, saved, .. } = *target;
    // SAFETY: the caller's promise covers each row and vector.
    unsafe {
        if target.start == Start::Add {
            for_each_sum!(sums, target, |sum, _, at, lanes| *sum =
                U::add(U::load(output.add(at), lanes), *sum));
        }
        if !bias.is_null() {
            for_each_sum!(sums, target, |sum, vector, _, lanes| {
                *sum = U::add(*sum, U::load(bias.add(vector * U::LANES), lanes))
            });
        }
        if target.rectifies {
            for_each_sum!(sums, target, |sum, _, _, _| *sum = U::rectify(*sum));
        }
        if !saved.is_null() {
            for_each_sum!(sums, target, |sum, _, at, lanes| *sum =
                U::mask(*sum, U::load(saved.add(at), lanes)));
        }
        for_each_sum!(sums, target, |sum, _, at, lanes| U::store(output.add(at), lanes, *sum));
        if !target.largest.is_null() {
            let mut largest = U::load(target.largest.cast(), U::LANES);
            for_each_sum!(sums, target, |sum, _, _, _| largest = U::larger(largest, *sum));
            U::store(target.largest.cast(), U::LANES, largest);
        }
    }
}
