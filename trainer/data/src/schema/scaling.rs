//! Scaling features, and filling in the missing ones.

use serde::{Deserialize, Serialize};

use crate::options::Scale;
use crate::rows::moments::{Moments, Spread, Sums};
use crate::rows::raw::RawRows;

/// A scale, with each feature's statistics over the training rows.
///
/// Runs of format 1 have only the first three fields. The others are written only when they are in use,
/// because the digest that a resumed run must match covers this text.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scaling {
    /// The rule that is applied to each feature.
    pub scale: Scale,
    /// Each feature's mean, which also stands in for a missing value.
    pub means: Vec<f64>,
    /// Each feature's standard deviation, or 1 if it never varied.
    pub deviations: Vec<f64>,
    /// Whether values are scaled before they are narrowed to `f32`. Format 1 narrowed them first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) exact: bool,
    /// Whether the exported model must take `f64`, as `f32` would blur one of the features.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_f64: bool,
    /// The features that never varied in training. Nothing was learnt about them, so whatever new data
    /// holds, the model is given the training value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constant: Vec<usize>,
    /// The features that reach the model as they are, even when they are missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub raw: Vec<usize>,
}

impl Scaling {
    pub(crate) fn new(scale: Scale, moments: &Moments) -> Self {
        let width = moments.sums().len();
        let mut scaling = Self {
            scale,
            means: moments.sums().iter().map(Sums::mean).collect(),
            deviations: vec![1.0; width],
            exact: true,
            needs_f64: false,
            constant: (0..width).collect(),
            raw: Vec::new(),
        };
        scaling.adopt_varying(moments);
        scaling
    }

    /// Starts to read the features that have been constant so far, if they vary in these training rows.
    pub(crate) fn adopt_varying(&mut self, moments: &Moments) {
        self.constant.retain(|&feature| {
            let Some(sums) = moments.sums().get(feature) else { return true };
            let Some(Spread { mean, deviation }) = sums.spread() else { return true };
            (self.means[feature], self.deviations[feature]) = (mean, deviation);
            self.needs_f64 |= self.scale == Scale::Standard && sums.is_blurred_by_f32();
            false
        });
    }

    /// For a model that brings its own weights, which may know what a constant feature means. Only
    /// `standard` still holds such a feature at 0, having no deviation to divide it by.
    pub(crate) fn trust_constant_features(&mut self) {
        if self.scale != Scale::Standard {
            self.constant.clear();
        }
    }

    /// Leaves these features unscaled and unfilled, as ids must be.
    pub(crate) fn keep_raw(&mut self, features: &[usize]) {
        self.raw = (0..self.means.len()).filter(|feature| features.contains(feature)).collect();
        self.constant.retain(|feature| !features.contains(feature));
    }

    pub(crate) fn fits(&self, width: usize) -> bool {
        self.means.len() == width
            && self.deviations.len() == width
            && self.deviations.iter().all(|&deviation| deviation > 0.0)
            && self.constant.iter().chain(&self.raw).all(|&feature| feature < width)
    }

    /// Makes the features of parsed rows.
    pub(crate) fn encode(&self, rows: &mut RawRows) {
        rows.features = self.apply(&std::mem::take(&mut rows.numbers));
    }

    /// What the model reads for these rows, in which NaN marks a missing value.
    pub fn apply(&self, numbers: &[f64]) -> Vec<f32> {
        let mut features = Vec::with_capacity(numbers.len());
        for row in numbers.chunks_exact(self.means.len().max(1)) {
            let start = features.len();
            features.extend(row.iter().enumerate().map(|(feature, &value)| self.scaled(feature, value)));
            let scaled = &mut features[start..];
            self.constant.iter().for_each(|&feature| scaled[feature] = self.scaled(feature, f64::NAN));
            self.raw.iter().for_each(|&feature| scaled[feature] = row[feature] as f32);
        }
        features
    }

    #[inline]
    fn scaled(&self, feature: usize, value: f64) -> f32 {
        let (mean, value) = (self.means[feature], if self.exact { value } else { f64::from(value as f32) });
        let value = if value.is_nan() { mean } else { value };
        (match self.scale {
            Scale::Standard => (value - mean) / self.deviations[feature],
            Scale::Log => value.abs().ln_1p().copysign(value),
            Scale::None => value,
        }) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: [f64; 6] = [-1.0, 7.0, f64::NAN, 7.0, 3.0, 7.0];

    fn moments(rows: &[f64]) -> Moments {
        let mut moments = Moments::new(2);
        moments.add(rows);
        moments
    }

    fn fitted(scale: Scale, rows: &[f64]) -> Scaling {
        Scaling::new(scale, &moments(rows))
    }

    #[test]
    fn a_missing_value_becomes_the_mean() {
        assert_eq!(fitted(Scale::Standard, &ROWS).apply(&ROWS), [-1.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
        assert_eq!(fitted(Scale::None, &ROWS).apply(&ROWS), [-1.0, 7.0, 1.0, 7.0, 3.0, 7.0]);
    }

    #[test]
    fn log_keeps_the_sign() {
        let ln = |value: f64| value.ln() as f32;
        let expected = [-ln(2.0), ln(8.0), ln(2.0), ln(8.0), ln(4.0), ln(8.0)];
        assert_eq!(fitted(Scale::Log, &ROWS).apply(&ROWS), expected);
    }

    #[test]
    fn a_feature_that_never_varied_keeps_its_training_value() {
        for scale in [Scale::Standard, Scale::Log, Scale::None] {
            for [first, second] in [[7.0, 7.0], [f64::NAN; 2], [0.3, 0.1 + 0.2], [0.1, f64::from(0.1f32)]] {
                let scaling = fitted(scale, &[0.0, first, 2.0, second]);
                assert_eq!(scaling.apply(&[1.0, 250.0]), scaling.apply(&[1.0, first]));
            }
        }
    }

    #[test]
    fn a_feature_is_read_once_it_varies() {
        let mut scaling = fitted(Scale::Standard, &ROWS);
        scaling.adopt_varying(&moments(&[50.0, 10.0, 90.0, 30.0]));
        assert_eq!(scaling.apply(&[3.0, 40.0]), [1.0, 2.0]);
    }

    #[test]
    fn timestamps_are_centred_before_they_are_narrowed() {
        let rows = [1_790_000_000_001.0, 0.0, 1_790_000_000_003.0, 2.0];
        let scaling = fitted(Scale::Standard, &rows);
        assert_eq!(scaling.apply(&rows), [-1.0, -1.0, 1.0, 1.0]);
        assert!(scaling.needs_f64);
        assert!(!fitted(Scale::Standard, &[1e6, 0.1, 1e6 + 2.0, 0.3]).needs_f64);
    }

    #[test]
    fn raw_features_pass_as_they_are() {
        let mut scaling = fitted(Scale::Standard, &ROWS);
        scaling.keep_raw(&[1]);
        assert_eq!(scaling.apply(&[3.0, 9.0]), [1.0, 9.0]);
        assert!(scaling.apply(&[3.0, f64::NAN])[1].is_nan());
    }

    #[test]
    fn format_1_narrows_first_and_is_written_as_it_was() {
        let text = r#"{"scale":"standard","means":[16777216.0,7.0],"deviations":[1.0,1.0]}"#;
        let scaling: Scaling = serde_json::from_str(text).unwrap();
        assert_eq!(scaling.apply(&[16_777_217.0, 9.0]), [0.0, 2.0]);
        assert_eq!(serde_json::to_string(&scaling).unwrap(), text);
    }
}
