//! Tells amounts from class numbers, when labels are many whole numbers and could be either.
//!
//! Rows with the amounts 450 and 451 are as alike as two rows with 450. Rows of the classes 450 and 451
//! are no more alike than any two rows. So the likeness of neighbouring labels' rows is set against the
//! likeness of rows with one label. Likeness is the mean product of their standardised features.

use crate::rows::raw::RawRows;

/// Of the dense features and of the slots each, at most this many are looked at.
const MOST_PROBES: usize = 64;
/// How many standard errors above 0 a likeness must be to count.
const SIGNIFICANT: f64 = 4.0;
/// The shares of one label's likeness that neighbours keep. Amounts keep nearly all of it, and classes
/// hardly any. Classes that are numbered by family lie in between, as do prices from a list.
const SMOOTH_SHARE: f64 = 0.9;
const ROUGH_SHARE: f64 = 0.35;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Amounts,
    Classes,
    /// Neighbours are alike, but rows with one label are clearly more so.
    Families,
    Unclear,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    sum: f64,
    squares: f64,
}

/// For each label in ascending order, sums of a few probes of its rows.
pub struct Evidence {
    labels: Vec<f64>,
    rows: Vec<f64>,
    /// Label after label, a cell for each probe.
    cells: Vec<Cell>,
    /// Each dense probe's first value. Sums are taken around it, and it stands in for a missing one.
    origins: Vec<f64>,
}

impl Evidence {
    pub fn new(mut labels: Vec<f64>) -> Self {
        labels.sort_by(f64::total_cmp);
        Self { rows: vec![0.0; labels.len()], labels, cells: Vec::new(), origins: Vec::new() }
    }

    pub fn add(&mut self, block: &RawRows) {
        let (mut probes, mut first_key) = (Vec::new(), 0);
        for (row, label) in block.labels.numbers().into_iter().enumerate() {
            probes.clear();
            self.probe_numbers(block, row, &mut probes);
            // A bit of a slot's first key stands for it: rows that share the key share the bit.
            let slots = block.counts.len() / block.rows;
            for (slot, &count) in block.counts[row * slots..][..slots].iter().enumerate() {
                let bit = (count > 0).then(|| block.keys[first_key].count_ones() % 2);
                probes.extend((slot < MOST_PROBES).then_some(bit.map_or(0.5, f64::from)));
                first_key += usize::from(count);
            }
            let Ok(label) = self.labels.binary_search_by(|known| known.total_cmp(&label)) else { continue };
            self.cells.resize(self.labels.len() * probes.len(), Cell::default());
            self.rows[label] += 1.0;
            for (cell, value) in self.cells[label * probes.len()..].iter_mut().zip(&probes) {
                (cell.sum, cell.squares) = (cell.sum + value, cell.squares + value * value);
            }
        }
    }

    fn probe_numbers(&mut self, block: &RawRows, row: usize, probes: &mut Vec<f64>) {
        let width = block.numbers.len().max(block.features.len()) / block.rows;
        let count = width.min(MOST_PROBES);
        self.origins.resize(count, f64::NAN);
        for (probe, origin) in self.origins.iter_mut().enumerate() {
            let at = row * width + probe * width / count;
            let value = block.numbers.get(at).copied().unwrap_or_else(|| block.features[at].into());
            if origin.is_nan() {
                *origin = value;
            }
            probes.push(if value.is_nan() { 0.0 } else { value - *origin });
        }
    }

    pub fn verdict(&self) -> Verdict {
        let (labels, probes) = (self.labels.len(), self.cells.len() / self.labels.len());
        let (mut own, mut shared) = (vec![0.0; labels], vec![0.0; labels - 1]);
        for probe in 0..probes {
            let cells = || self.cells[probe..].iter().step_by(probes).zip(&self.rows);
            // Every label counts the same, so that one common label, such as 0, decides nothing.
            let mean = cells().map(|(cell, rows)| cell.sum / rows).sum::<f64>() / labels as f64;
            let variance = cells().map(|(cell, rows)| cell.squares / rows).sum::<f64>() / labels as f64;
            let variance = variance - mean * mean;
            if variance <= 0.0 {
                continue;
            }
            let mut previous = None;
            for (label, (cell, &rows)) in cells().enumerate() {
                let sum = cell.sum - rows * mean;
                let squares = cell.squares - 2.0 * mean * cell.sum + rows * mean * mean;
                own[label] += (sum * sum - squares) / (rows * (rows - 1.0)) / variance;
                if let Some(previous) = previous.replace(sum / rows) {
                    shared[label - 1] += previous * sum / rows / variance;
                }
            }
        }
        // A label with one row has no pair to be alike.
        let paired: Vec<_> = (0..labels - 1).filter(|&label| self.rows[label] > 1.0).collect();
        let estimate =
            |of: &dyn Fn(usize) -> f64| Estimate::of(&Vec::from_iter(paired.iter().copied().map(of)));
        let (alike, surplus) = (estimate(&|label| own[label]), estimate(&|label| own[label] - shared[label]));
        let shared = Estimate::of(&shared);
        if alike.is_significant && shared.mean < ROUGH_SHARE * alike.mean {
            Verdict::Classes
        } else if !shared.is_significant {
            Verdict::Unclear
        } else if surplus.is_significant && shared.mean < SMOOTH_SHARE * alike.mean {
            Verdict::Families
        } else {
            Verdict::Amounts
        }
    }
}

struct Estimate {
    mean: f64,
    is_significant: bool,
}

impl Estimate {
    fn of(samples: &[f64]) -> Self {
        let count = samples.len() as f64;
        let mean = samples.iter().sum::<f64>() / count;
        let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / (count - 1.0);
        Self { mean, is_significant: mean > SIGNIFICANT * (variance / count).sqrt() }
    }
}
