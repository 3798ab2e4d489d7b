//! Scaling features, and filling in the missing ones.

use std::fmt::{self, Display};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::rows::RawRows;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scale {
    Standard,
    Log,
    None,
}

impl Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

/// A scale, with each feature's statistics over the training rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scaling {
    scale: Scale,
    means: Vec<f64>,
    deviations: Vec<f64>,
}

impl Scaling {
    pub fn new(scale: Scale, moments: &Moments) -> Self {
        let (means, deviations) = moments.0.iter().map(Sums::mean_and_deviation).unzip();
        Self { scale, means, deviations }
    }

    pub fn scale(&self) -> Scale {
        self.scale
    }

    /// The means and the deviations.
    pub fn statistics(&self) -> (&[f64], &[f64]) {
        (&self.means, &self.deviations)
    }

    pub fn fits(&self, width: usize) -> bool {
        self.means.len() == width
            && self.deviations.len() == width
            && self.deviations.iter().all(|&deviation| deviation > 0.0)
    }

    /// Makes the features of parsed rows.
    pub(super) fn encode(&self, rows: &mut RawRows) {
        rows.features = std::mem::take(&mut rows.numbers).iter().map(|&value| value as f32).collect();
        self.apply(&mut rows.features);
    }

    pub fn apply(&self, features: &mut [f32]) {
        for row in features.chunks_exact_mut(self.means.len().max(1)) {
            for ((feature, &mean), &deviation) in row.iter_mut().zip(&self.means).zip(&self.deviations) {
                let value = if feature.is_nan() { mean } else { f64::from(*feature) };
                *feature = match self.scale {
                    Scale::Standard => (value - mean) / deviation,
                    Scale::Log => value.abs().ln_1p().copysign(value),
                    Scale::None => value,
                } as f32;
            }
        }
    }
}

/// Running sums over each feature's known values.
pub struct Moments(Vec<Sums>);

/// Taken around the first value, so that a large mean does not swamp a small variance.
#[derive(Clone, Default)]
struct Sums {
    count: usize,
    origin: f64,
    offsets: f64,
    squares: f64,
}

impl Moments {
    pub fn new(width: usize) -> Self {
        Self(vec![Sums::default(); width])
    }

    /// Adds rows, in which NaN marks a missing value.
    pub fn add(&mut self, features: &[f32]) {
        if self.0.is_empty() {
            return;
        }
        for row in features.chunks_exact(self.0.len()) {
            for (&value, sums) in row.iter().zip(&mut self.0) {
                let known = !value.is_nan();
                if sums.count == 0 && known {
                    sums.origin = f64::from(value);
                }
                // Which values are missing cannot be predicted, so this is kept free of branches.
                let offset = (f64::from(value) - sums.origin).to_bits() & u64::from(known).wrapping_neg();
                let offset = f64::from_bits(offset);
                sums.count += usize::from(known);
                sums.offsets += offset;
                sums.squares += offset * offset;
            }
        }
    }

    /// How many values each feature has had.
    pub fn known(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|sums| sums.count)
    }
}

impl Sums {
    fn mean_and_deviation(&self) -> (f64, f64) {
        let count = self.count.max(1) as f64;
        let offset = self.offsets / count;
        let variance = self.squares / count - offset * offset;
        // A constant column has nothing to divide by, and is only centred.
        (self.origin + offset, if variance > 0.0 { variance.sqrt() } else { 1.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scaled(scale: Scale) -> [f32; 6] {
        let mut features = [-1.0, 7.0, f32::NAN, 7.0, 3.0, 7.0];
        let mut moments = Moments::new(2);
        moments.add(&features);
        Scaling::new(scale, &moments).apply(&mut features);
        features
    }

    #[test]
    fn a_missing_value_becomes_the_mean_and_a_constant_column_zero() {
        assert_eq!(scaled(Scale::Standard), [-1.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
        assert_eq!(scaled(Scale::None), [-1.0, 7.0, 1.0, 7.0, 3.0, 7.0]);
    }

    #[test]
    fn log_keeps_the_sign() {
        let ln = |value: f64| value.ln() as f32;
        assert_eq!(scaled(Scale::Log), [-ln(2.0), ln(8.0), ln(2.0), ln(8.0), ln(4.0), ln(8.0)]);
    }
}
