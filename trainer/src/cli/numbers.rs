//! Parsers for options whose numbers have a range.

/// A whole number from 1.
pub fn count(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| "expected a whole number from 1".into())
}

/// A finite number from 0.
pub fn non_negative(text: &str) -> Result<f64, String> {
    finite(text).filter(|&value| value >= 0.0).ok_or_else(|| "expected a finite number from 0".into())
}

/// A finite number above 0.
pub fn positive(text: &str) -> Result<f64, String> {
    finite(text).filter(|&value| value > 0.0).ok_or_else(|| "expected a finite number above 0".into())
}

/// A number from 0, and below 1.
pub fn fraction(text: &str) -> Result<f64, String> {
    finite(text)
        .filter(|value| (0.0..1.0).contains(value))
        .ok_or_else(|| "expected a number from 0, below 1".into())
}

/// The kernels work in f32, so the number must be finite there.
fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|&value: &f64| (value as f32).is_finite())
}
