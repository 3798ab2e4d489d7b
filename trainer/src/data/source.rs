//! Opened data, and the runs of rows that it gives.

use std::ops::Range;

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

/// Consecutive rows, ready for the model.
#[derive(Clone)]
pub struct Dataset {
    pub source: String,
    pub rows: usize,
    /// The dense columns, row by row.
    pub features: Vec<f32>,
    /// Class numbers or values; empty if the labels were not read.
    pub targets: Vec<f32>,
    pub weights: Option<Vec<f32>>,
    /// Row by row, and within a row slot by slot.
    pub keys: Vec<u64>,
    /// Where each slot of each row starts in `keys`, and the end. Empty if there are no slots.
    pub key_offsets: Vec<usize>,
}

impl Dataset {
    fn slice(&self, rows: Range<usize>) -> Self {
        let part = |values: &[f32]| {
            let width = values.len() / self.rows;
            values[rows.start * width..rows.end * width].to_vec()
        };
        let slots = self.key_offsets.len().saturating_sub(1) / self.rows;
        let offsets = self.key_offsets.get(rows.start * slots..=rows.end * slots).unwrap_or_default();
        let (first, last) = (*offsets.first().unwrap_or(&0), *offsets.last().unwrap_or(&0));
        Self {
            source: self.source.clone(),
            rows: rows.len(),
            features: part(&self.features),
            targets: part(&self.targets),
            weights: self.weights.as_deref().map(part),
            keys: self.keys[first..last].to_vec(),
            key_offsets: offsets.iter().map(|offset| offset - first).collect(),
        }
    }
}

/// Data that has been opened and checked. It has at least one row.
pub struct Source(pub(super) Dataset);

impl Source {
    /// Where the rows come from, for messages.
    pub fn name(&self) -> &str {
        &self.0.source
    }

    pub fn rows(&self) -> usize {
        self.0.rows
    }

    pub fn has_weights(&self) -> bool {
        self.0.weights.is_some()
    }

    /// A hash of the rows' values, however the files spell or split them.
    pub fn digest(&self) -> u64 {
        let mut digest = Xxh3::new();
        for values in [&self.0.features, &self.0.targets].into_iter().chain(&self.0.weights) {
            digest.update(bytemuck::cast_slice(values));
        }
        digest.update(bytemuck::cast_slice(&self.0.keys));
        digest.update(bytemuck::cast_slice(&self.0.key_offsets));
        digest.digest()
    }

    /// What a row takes in a [`Dataset`], on average. At least 1.
    pub fn bytes_per_row(&self) -> usize {
        let Dataset { rows, features, targets, keys, key_offsets, .. } = &self.0;
        (4 * (features.len() + targets.len()) + 8 * (keys.len() + key_offsets.len())).div_ceil(*rows)
    }

    /// All the rows at once.
    pub fn whole(&self) -> Result<Dataset> {
        Ok(self.0.clone())
    }

    /// Every row in file order, in runs of exactly `rows` but the last.
    pub fn windows(&self, rows: usize) -> impl Iterator<Item = Result<Dataset>> + Send + '_ {
        let (rows, all) = (rows.max(1), self.rows());
        (0..all).step_by(rows).map(move |start| Ok(self.0.slice(start..all.min(start.saturating_add(rows)))))
    }
}

impl From<Dataset> for Source {
    fn from(rows: Dataset) -> Self {
        Self(rows)
    }
}
