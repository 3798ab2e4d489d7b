//! The errors of a model of amounts, in a size that does not grow with the rows.

use super::outcomes::{Outcome, Outcomes};

impl Outcomes {
    /// Up to `most` rows, with the same mix of small and large errors as all the rows have.
    pub fn some_rows(&self, most: usize) -> impl Iterator<Item = &Outcome> {
        let (rows, count) = (self.rows.len(), self.rows.len().min(most));
        (0..count).map(move |index| &self.rows[(2 * index + 1) * rows / (2 * count)])
    }

    /// The error that this share of the weight does not exceed, counting from the most negative.
    pub fn error_quantile(&self, share: f64) -> f64 {
        let (wanted, mut passed) = (share * self.weight(), 0.0);
        let reaches = |row: &&Outcome| {
            passed += row.weight();
            passed >= wanted
        };
        self.rows.iter().find(reaches).or(self.rows.last()).map_or(0.0, |row| row.key)
    }

    /// The share of the weight in each of `count` equal ranges of the error. The outer ones take all beyond them.
    pub fn error_shares(&self, [low, high]: [f64; 2], count: usize) -> Vec<f64> {
        let (mut shares, all) = (vec![0.0; count], self.weight());
        for row in &self.rows {
            let range = ((row.key - low) / (high - low) * count as f64) as usize;
            shares[range.min(count - 1)] += row.weight() / all;
        }
        shares
    }
}
