//! Means and deviations, taken in one pass.

use serde::{Deserialize, Serialize};

/// The share of a deviation that rounding to `f32` may take before it counts as blurring the values.
const TOLERATED_BLUR: f64 = 0.01;

/// Where values lie, and how far they stray.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    /// The mean.
    pub mean: f64,
    /// The standard deviation.
    pub deviation: f64,
}

impl Spread {
    /// The value that was scaled to this one.
    pub fn restore(self, scaled: f32) -> f64 {
        self.mean + self.deviation * f64::from(scaled)
    }

    /// Whether an `f32` keeps about as many digits of a restored value as the scaled one had.
    pub fn fits_f32(self) -> bool {
        self.mean.abs() < 16.0 * self.deviation && (1e-30..1e30).contains(&self.deviation)
    }

    /// Whether the steps between `f32`s are too coarse for values like these.
    pub fn needs_f64(self) -> bool {
        self.mean.abs() * f64::from(f32::EPSILON) > TOLERATED_BLUR * self.deviation
    }
}

/// Running sums over the known values of one column. They are taken around the first value, so that a
/// large mean does not swamp a small variance.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sums {
    count: usize,
    weight: f64,
    origin: f64,
    offsets: f64,
    squares: f64,
    /// The most that a value would lose as an `f32`.
    rounding: f64,
}

impl Sums {
    /// NaN marks a missing value. `weight` is above 0.
    #[inline]
    pub fn add(&mut self, value: f64, weight: f64) {
        let known = !value.is_nan();
        if self.count == 0 && known {
            self.origin = value;
        }
        // Which values are missing cannot be predicted, so this is kept free of branches.
        let if_known = |number: f64| f64::from_bits(number.to_bits() & u64::from(known).wrapping_neg());
        let offset = if_known(value - self.origin);
        self.count += usize::from(known);
        self.weight += if_known(weight);
        self.offsets += weight * offset;
        self.squares += weight * offset * offset;
        self.rounding = self.rounding.max((value - f64::from(value as f32)).abs());
    }

    /// Adds the values of other rows, whose sums are moved to this origin.
    pub fn join(&mut self, other: &Self) {
        if self.count == 0 {
            self.origin = other.origin;
        }
        let shift = other.origin - self.origin;
        self.count += other.count;
        self.weight += other.weight;
        self.offsets += other.offsets + other.weight * shift;
        self.squares += other.squares + shift * (2.0 * other.offsets + other.weight * shift);
        self.rounding = self.rounding.max(other.rounding);
    }

    /// 0 if there are no values.
    pub fn mean(&self) -> f64 {
        if self.count == 0 { 0.0 } else { self.origin + self.offsets / self.weight }
    }

    /// `None` if the values are all the same, but for rounding: 0.3 beside 0.30000000000000004.
    pub fn spread(&self) -> Option<Spread> {
        let (mean, offset) = (self.mean(), self.offsets / self.weight);
        let deviation = (self.squares / self.weight - offset * offset).sqrt();
        // Small numbers may have passed through an `f32`. Large ones that differ so little are times.
        let precision = if mean.abs() < 1e4 { f64::from(f32::EPSILON) } else { 4.0 * f64::EPSILON };
        (deviation > precision * mean.abs()).then_some(Spread { mean, deviation })
    }

    pub fn is_blurred_by_f32(&self) -> bool {
        self.spread().is_some_and(|spread| self.rounding > TOLERATED_BLUR * spread.deviation)
    }
}

/// The sums of each feature.
#[derive(Default, Serialize, Deserialize)]
pub struct Moments(Vec<Sums>);

impl Moments {
    pub fn new(width: usize) -> Self {
        Self(vec![Sums::default(); width])
    }

    /// Adds rows, in which NaN marks a missing value.
    pub fn add(&mut self, numbers: &[f64]) {
        for row in numbers.chunks_exact(self.0.len().max(1)) {
            row.iter().zip(&mut self.0).for_each(|(&value, sums)| sums.add(value, 1.0));
        }
    }

    pub fn join(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(sums, other)| sums.join(other));
    }

    pub fn sums(&self) -> &[Sums] {
        &self.0
    }

    /// How many values each feature has had.
    pub fn known(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|sums| sums.count)
    }
}
