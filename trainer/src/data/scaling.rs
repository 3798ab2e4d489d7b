//! Scaling features, and filling in the missing ones.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scale {
    Standard,
    Log,
    None,
}

/// A scale, with each feature's statistics over the training rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scaling {
    scale: Scale,
    means: Vec<f64>,
    deviations: Vec<f64>,
}

impl Scaling {
    /// Measures rows of `width` features, in which NaN marks a missing value.
    pub fn fit(scale: Scale, features: &[f32], width: usize) -> Self {
        let means = column_means(features, width, |_, value| value);
        let variances = column_means(features, width, |column, value| (value - means[column]).powi(2));
        // A constant column has nothing to divide by, and is only centred.
        let deviations = variances.iter().map(|&variance| if variance > 0.0 { variance.sqrt() } else { 1.0 });
        Self { scale, deviations: deviations.collect(), means }
    }

    pub fn has_width(&self, width: usize) -> bool {
        self.means.len() == width && self.deviations.len() == width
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

/// The mean of `term(column, value)` over each column's known values; 0 if it has none.
fn column_means(features: &[f32], width: usize, term: impl Fn(usize, f64) -> f64) -> Vec<f64> {
    let mut totals = vec![(0.0, 0usize); width];
    for row in features.chunks_exact(width.max(1)) {
        for (column, (&value, (sum, count))) in row.iter().zip(&mut totals).enumerate() {
            if !value.is_nan() {
                *sum += term(column, f64::from(value));
                *count += 1;
            }
        }
    }
    totals.into_iter().map(|(sum, count)| sum / count.max(1) as f64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scaled(scale: Scale) -> [f32; 6] {
        let mut features = [-1.0, 7.0, f32::NAN, 7.0, 3.0, 7.0];
        Scaling::fit(scale, &features, 2).apply(&mut features);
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
