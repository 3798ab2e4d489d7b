//! The arithmetic of the sparse table's rule, which is Adagrad with one accumulator for several
//! weights. The walk over a row is each backend's own.

use super::real::{Real, Scalar};

/// What a key is worth keeping: a click counts as 1, and a show without one as 0.1.
#[inline(always)]
pub(crate) fn score<S: Scalar>(show: Real<S>, click: Real<S>) -> Real<S> {
    0.1 * (show - click) + click
}

/// The rate of the weights whose accumulator holds `squares`.
#[inline(always)]
pub(crate) fn row_rate<S: Scalar>(rate: Real<S>, initial_squares: Real<S>, squares: Real<S>) -> Real<S> {
    rate * (initial_squares / (initial_squares + squares)).sqrt()
}

/// A weight after a step, kept within plus and minus `bound`.
#[inline(always)]
pub(crate) fn row_weight<S: Scalar>(
    weight: Real<S>,
    rate: Real<S>,
    step: Real<S>,
    bound: Real<S>,
) -> Real<S> {
    let moved = weight + rate * step;
    let moved = moved.above(-bound).select(moved, -bound);
    moved.below(bound).select(moved, bound)
}

/// The accumulator after `count` steps whose squares sum to `added`. It stays finite.
#[inline(always)]
pub(crate) fn row_squares<S: Scalar>(squares: Real<S>, added: Real<S>, count: Real<S>) -> Real<S> {
    let squares = squares + added / count;
    squares.below(f32::MAX).select(squares, f32::MAX)
}
