//! What a row of a sparse table holds, and how a push changes it.

use anyhow::{Result, ensure};

use crate::random::{finalise, split_mix};
use crate::scalar::Real;
use crate::scalar::table::{row_rate, row_squares, row_weight, score};

/// The layout of a sparse table's rows, and their update: Adagrad with one accumulator for `embed_w`
/// and one for all of `embedx`.
///
/// A row is show, click, `embed_w`, `embedx`, then five values of state: the two accumulators, the
/// score gained since the last export, whether `embedx` has been created, and whether the row was
/// pushed to in this pass. Until it is created, `embedx` holds its starting value but reads as zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct SparseRule {
    /// The length of `embedx`.
    pub width: usize,
    /// The learning rate. Default: 0.05.
    pub rate: f32,
    /// A step is scaled by `sqrt(this / (this + accumulator))`. Default: 3.
    pub initial_squares: f32,
    /// Weights stay within plus and minus this. Default: 10.
    pub bound: f32,
    /// The [score](Self::score) at which `embedx` is created. Default: 10.
    pub embedx_threshold: f32,
    /// `embedx` starts uniform within plus and minus this. Default: 1e-4.
    pub embedx_range: f32,
    /// With the key, decides the starting `embedx`. Default: 0.
    pub seed: u64,
}

impl SparseRule {
    /// Show, click and `embed_w`.
    pub const LEADING: usize = 3;
    const STATE: usize = 5;
    const WIDEST: usize = 1 << 16;

    /// The default rule for an `embedx` of this length. Change its fields as needed.
    pub const fn new(width: usize) -> Self {
        Self {
            width,
            rate: 0.05,
            initial_squares: 3.0,
            bound: 10.0,
            embedx_threshold: 10.0,
            embedx_range: 1e-4,
            seed: 0,
        }
    }

    /// Refuses settings that no table could train with.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.width <= Self::WIDEST,
            "embedx holds at most {} values, not {}",
            Self::WIDEST,
            self.width
        );
        for (name, value) in
            [("rate", self.rate), ("threshold", self.embedx_threshold), ("range", self.embedx_range)]
        {
            ensure!(value >= 0.0 && value.is_finite(), "the table's {name} must be finite and not negative");
        }
        for (name, value) in [("initial squares", self.initial_squares), ("bound", self.bound)] {
            ensure!(value > 0.0 && value.is_finite(), "the table's {name} must be finite and positive");
        }
        Ok(())
    }

    /// The values that a pull gives and a push takes for each key: show, click, `embed_w`, `embedx`.
    pub const fn pulled_len(&self) -> usize {
        Self::LEADING + self.width
    }

    /// The values of a row in a working set.
    pub const fn row_len(&self) -> usize {
        self.pulled_len() + Self::STATE
    }

    /// What a key is worth keeping: a click counts as 1, and a show without one as 0.1.
    #[inline]
    pub fn score(show: f32, click: f32) -> f32 {
        score(Real(show), Real(click)).0
    }

    /// Writes the row of a key that the table does not hold.
    #[inline]
    pub fn fresh_row(&self, key: u64, row: &mut [f32]) {
        row.fill(0.0);
        let start = finalise(key ^ finalise(self.seed));
        for (index, value) in row[Self::LEADING..self.pulled_len()].iter_mut().enumerate() {
            let bits = split_mix(start, index as u64);
            *value = ((bits >> 40) as f32 / (1 << 23) as f32 - 1.0) * self.embedx_range;
        }
    }

    /// Whether the row's `embedx` has been created.
    #[inline]
    pub fn has_embedx(&self, row: &[f32]) -> bool {
        row[self.pulled_len() + 3] != 0.0
    }

    /// Whether the row was pushed to since its pass began.
    #[inline]
    pub fn was_pushed(&self, row: &[f32]) -> bool {
        row[self.pulled_len() + 4] != 0.0
    }

    /// Writes what a pull gives for a row.
    #[inline]
    pub fn pull(&self, row: &[f32], pulled: &mut [f32]) {
        pulled.copy_from_slice(&row[..self.pulled_len()]);
        if !self.has_embedx(row) {
            pulled[Self::LEADING..].fill(0.0);
        }
    }

    /// Updates a row from the sum of one update's pushes to its key: show, click, then gradients,
    /// which `scale` turns into descent directions summed over the shows. Less than 1e-20 shows change nothing.
    #[inline(always)]
    pub fn push(&self, row: &mut [f32], pushed: &[f32], scale: f32) {
        let (values, state) = row.split_at_mut(self.pulled_len());
        let [w_squares, x_squares, delta_score, has_embedx, was_pushed] = state else {
            panic!("a row has {} values", self.row_len())
        };
        let (show, click) = (pushed[0], pushed[1]);
        if show < LEAST_SHOW {
            return;
        }
        values[0] += show;
        values[1] += click;
        *delta_score += Self::score(show, click);
        *was_pushed = 1.0;
        let per_show = scale / show;
        self.adagrad(&mut values[2..Self::LEADING], w_squares, &pushed[2..Self::LEADING], per_show);
        if *has_embedx != 0.0 {
            self.adagrad(&mut values[Self::LEADING..], x_squares, &pushed[Self::LEADING..], per_show);
        } else if Self::score(values[0], values[1]) >= self.embedx_threshold {
            *has_embedx = 1.0;
        }
    }

    #[inline(always)]
    fn adagrad(&self, weights: &mut [f32], squares: &mut f32, gradients: &[f32], scale: f32) {
        let rate = row_rate(Real(self.rate), Real(self.initial_squares), Real(*squares));
        let added: f32 = gradients.iter().map(|gradient| (gradient * scale) * (gradient * scale)).sum();
        let bound = Real(self.bound);
        combine_short(weights, gradients, |weight, gradient| {
            row_weight(Real(weight), rate, Real(gradient * scale), bound).0
        });
        *squares = row_squares(Real(*squares), Real(added), Real(weights.len().max(1) as f32)).0;
    }
}

/// Dividing by less could overflow.
const LEAST_SHOW: f32 = 1e-20;

/// Replaces each of `own` by its combination with the same one of `other`, for a row of a few values.
///
/// It reads four values before it writes them. Otherwise the compiler, which cannot tell that the
/// two do not overlap, works on one at a time.
#[inline(always)]
fn combine_short(own: &mut [f32], other: &[f32], combine: impl Fn(f32, f32) -> f32) {
    let (other_blocks, other_rest) = other[..own.len()].as_chunks::<4>();
    let (blocks, rest) = own.as_chunks_mut::<4>();
    for (block, &other) in blocks.iter_mut().zip(other_blocks) {
        let own = *block;
        *block = std::array::from_fn(|lane| combine(own[lane], other[lane]));
    }
    rest.iter_mut().zip(other_rest).for_each(|(own, &other)| *own = combine(*own, other));
}
