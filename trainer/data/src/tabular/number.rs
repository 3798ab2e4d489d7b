//! A column of amounts, or a part of a date, brought to a size that outliers do not decide.

use chrono::{DateTime, Datelike, Timelike};
use serde::{Deserialize, Serialize};

use crate::options::Scale;

/// A value beyond this many spreads from the centre tells no more than one at that distance.
const FARTHEST: f64 = 1e6;
/// New values are followed past the training range by this share of its inner 98%.
const MARGIN: f64 = 0.5;
/// In deviations. Farther out, a straight line through the other rows is more often wild than right.
const USUAL_REACH: f32 = 4.0;
/// Values that differ by less than this share are the same value, rounded in two ways.
const ROUNDING: f64 = 1e-12;

/// What a calendar says of a moment, in UTC.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DatePart {
    /// From 1.
    Month,
    /// The day of the month, from 1.
    Day,
    /// From 0 for Monday.
    Weekday,
    /// The seconds since midnight.
    Time,
}

impl DatePart {
    pub(super) const ALL: [Self; 4] = [Self::Month, Self::Day, Self::Weekday, Self::Time];

    /// Whether moments that span this many seconds come to each of its values about twice. Otherwise it would stand
    /// in for the passing of time, and undo a trend when it next starts over.
    pub(super) fn recurs_within(self, span: f64) -> bool {
        let days = match self {
            Self::Month => 700.0,
            Self::Day => 58.0,
            Self::Weekday => 13.0,
            Self::Time => 1.9,
        };
        span >= days * 86_400.0
    }

    /// `seconds` are counted from 1970.
    pub(super) fn of(self, seconds: f64) -> f64 {
        let moment = DateTime::from_timestamp(seconds.floor() as i64, 0).filter(|_| !seconds.is_nan());
        moment.map_or(f64::NAN, |moment| {
            f64::from(match self {
                Self::Month => moment.month(),
                Self::Day => moment.day(),
                Self::Weekday => moment.weekday().num_days_from_monday(),
                Self::Time => moment.num_seconds_from_midnight(),
            })
        })
    }
}

/// One number that the model reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Number {
    /// The position of its column among the dense ones.
    pub column: usize,
    /// What is taken of the column, if it holds dates and this is not the moment itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<DatePart>,
    /// Whether `sign(x) * ln(1 + |x|)` is taken first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_log: bool,
    /// What is subtracted. It also stands in for a missing value.
    pub centre: f64,
    /// What the rest is divided by.
    pub spread: f64,
    /// The scaled value is kept within these, so that no new row can swing a prediction by one wild value.
    pub bounds: [f32; 2],
    /// The mean and the standard deviation of the scaled training values.
    pub moments: [f32; 2],
    /// How many of those deviations from the mean count as they stand.
    pub reach: f32,
    /// Ascending scaled values, with about as many training rows between each pair.
    pub knots: Vec<f32>,
    /// Whether it was missing in any training rows, so that a flag can be learnt.
    pub can_be_missing: bool,
}

/// Which number is wanted, and what all the training rows showed of it.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub column: usize,
    pub part: Option<DatePart>,
    pub scale: Option<Scale>,
    pub least: f64,
    pub greatest: f64,
    pub missing: usize,
}

fn taken(value: f64, part: Option<DatePart>, is_log: bool) -> f64 {
    let value = part.map_or(value, |part| part.of(value));
    if is_log { value.abs().ln_1p().copysign(value) } else { value }
}

impl Extent {
    pub fn new(column: usize, part: Option<DatePart>, scale: Option<Scale>) -> Self {
        Self { column, part, scale, least: f64::INFINITY, greatest: f64::NEG_INFINITY, missing: 0 }
    }

    pub fn take(&self, value: f64) -> f64 {
        taken(value, self.part, self.scale == Some(Scale::Log))
    }

    pub fn add(&mut self, row: &[f64]) {
        let value = self.take(row[self.column]);
        self.missing += usize::from(value.is_nan());
        (self.least, self.greatest) = (self.least.min(value), self.greatest.max(value));
    }

    fn varies(&self) -> bool {
        let is_rounded_copy = [self.least, self.greatest].map(|value| f64::from(value as f32));
        self.greatest - self.least > ROUNDING * self.greatest.abs().max(self.least.abs())
            && !(is_rounded_copy[0] == is_rounded_copy[1] && self.least.abs() < 1.0 / f64::from(f32::EPSILON))
    }
}

impl Number {
    /// `sorted` is a sample of the values that are there. None if the number is the same in all of `rows`.
    pub(super) fn fit(extent: Extent, sorted: &[f64], rows: usize, pieces: usize) -> Option<Self> {
        let Extent { column, part, scale, least, greatest, missing } = extent;
        let can_be_missing = part.is_none() && (1..rows).contains(&missing);
        let (varies, is_log) = (extent.varies(), scale == Some(Scale::Log));
        if !varies && !can_be_missing {
            return None;
        }
        // A sample may miss every value of a column that is nearly empty.
        let ends = [least, greatest];
        let sorted = if sorted.first() < sorted.last() { sorted } else { &ends };
        let quantile = |share: f64| sorted[(share * (sorted.len() - 1) as f64).round() as usize];
        let [mean, deviation] = moments(sorted.iter().copied());
        let (centre, spread) = match (scale, quantile(0.75) - quantile(0.25)) {
            _ if !varies => (least, 1.0),
            (Some(Scale::None), _) => (0.0, 1.0),
            (Some(Scale::Standard), _) => (mean, deviation),
            (_, 0.0) => (quantile(0.5), 2.0 * deviation),
            (_, range) => (quantile(0.5), range),
        };
        let spread = if spread.is_normal() { spread } else { 1.0 };
        let scaled = |value: f64| ((value - centre) / spread).clamp(-FARTHEST, FARTHEST);
        let [mean, deviation] = moments(sorted.iter().map(|&value| scaled(value)));
        let margin = MARGIN * (scaled(quantile(0.99)) - scaled(quantile(0.01)));
        let bounds = if varies { [scaled(least) - margin, scaled(greatest) + margin] } else { [0.0; 2] };
        let mut knots: Vec<_> = knots(sorted, pieces).into_iter().map(|it| scaled(it) as f32).collect();
        knots.dedup_by(|next, last| !(*next - *last).recip().is_normal());
        Some(Self {
            column,
            part,
            is_log,
            centre,
            spread,
            bounds: bounds.map(|bound| bound as f32),
            moments: [mean as f32, (deviation as f32).max(1e-6)],
            reach: USUAL_REACH,
            // Two values are told apart by the number itself.
            knots: if knots.len() > 2 { knots } else { Vec::new() },
            can_be_missing,
        })
    }

    pub(super) fn scaled(&self, value: f64) -> f32 {
        let scaled = ((taken(value, self.part, self.is_log) - self.centre) / self.spread) as f32;
        if scaled.is_nan() { 0.0 } else { scaled.clamp(self.bounds[0], self.bounds[1]) }
    }

    fn standardised(&self, scaled: f32) -> f32 {
        (scaled - self.moments[0]) / self.moments[1]
    }

    /// Lifts its reach if the `amounts` clearly follow the `values` far out too, as a total does its largest parts.
    pub(super) fn follow_tails(&mut self, values: &[f64], amounts: &[f64]) {
        let [mean, deviation] = moments(amounts.iter().copied());
        let explained = |reach: f32| {
            let inputs =
                values.iter().map(|&it| f64::from(self.standardised(self.scaled(it)).clamp(-reach, reach)));
            let sum: f64 = inputs.clone().zip(amounts).map(|(input, amount)| input * (amount - mean)).sum();
            (sum / values.len() as f64 / (moments(inputs)[1] * deviation)).powi(2)
        };
        let (usual, whole) = (explained(USUAL_REACH), explained(f32::MAX));
        // The gain must matter, and be more than chance gives.
        if whole > 1.03 * usual && (whole - usual) * values.len() as f64 > 4.0 {
            self.reach = FARTHEST as f32;
        }
    }

    /// Moves its bounds out as far as this value.
    pub(super) fn admit(&mut self, value: f64) {
        let scaled = (taken(value, self.part, self.is_log) - self.centre) / self.spread;
        // Only the flag was learnt of a number that never varied.
        if self.bounds[0] < self.bounds[1] {
            let scaled = scaled.clamp(-FARTHEST, FARTHEST) as f32;
            if scaled < self.bounds[0] || scaled > self.bounds[1] {
                self.reach = self.reach.max(self.standardised(scaled).abs());
            }
            self.bounds = [self.bounds[0].min(scaled), self.bounds[1].max(scaled)];
        }
    }

    pub(super) fn is_valid(&self) -> bool {
        self.spread > 0.0
            && self.reach > 0.0
            && self.bounds[0] <= self.bounds[1]
            && self.moments[1] > 0.0
            && self.knots.is_sorted_by(|low, high| low < high)
    }
}

fn moments(values: impl ExactSizeIterator<Item = f64> + Clone) -> [f64; 2] {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    [mean, (values.map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt()]
}

/// The ends of up to this many pieces. A value that fills most rows, as 0 often does, counts for one piece, so that
/// the other values get the rest.
fn knots(sorted: &[f64], pieces: usize) -> Vec<f64> {
    if pieces < 2 {
        return Vec::new();
    }
    let mut values: Vec<_> = sorted.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as f64)).collect();
    if values.len() <= pieces + 1 {
        return values.into_iter().map(|(value, _)| value).collect();
    }
    let total = |values: &[(f64, f64)]| values.iter().map(|(_, count)| count).sum::<f64>();
    for _ in 0..8 {
        let most = total(&values) / pieces as f64;
        values.iter_mut().for_each(|(_, count)| *count = count.min(most));
    }
    // The outer knots stand a little inside, where a stray value cannot flatten their pieces.
    let (total, edge) = (total(&values), 0.005);
    let mut wanted =
        (0..=pieces).map(|knot| total * (knot as f64 / pieces as f64).clamp(edge, 1.0 - edge)).peekable();
    let (mut passed, mut knots) = (0.0, Vec::new());
    for (value, count) in values {
        passed += count;
        if std::iter::from_fn(|| wanted.next_if(|&at| at <= passed)).count() > 0 {
            knots.push(value);
        }
    }
    knots
}
