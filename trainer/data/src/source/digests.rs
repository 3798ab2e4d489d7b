//! A hash of what the rows hold, however the files spell or split them. Checkpoints store it, so the value that
//! a stored schema gives must never change.

use anyhow::Result;
use bytemuck::{Pod, cast_slice};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::rows::raw::RawRows;
use crate::schema::{Hashing, Schema};

/// Any odd number with well-mixed bits.
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// The hash of one kind of the rows' values.
#[derive(Clone, Serialize, Deserialize)]
enum Part {
    #[serde(skip)]
    Streamed(Box<Xxh3>),
    /// The rows' hashes as the digits of a number in [`BASE`], and that base to the power of their count.
    ByRow { hash: u64, power: u64 },
}

impl Part {
    /// `lengths` says how many of the values each row has.
    fn add_uneven<T: Pod>(&mut self, mut values: &[T], lengths: impl Iterator<Item = usize>) {
        match self {
            Self::Streamed(hash) => hash.update(cast_slice(values)),
            Self::ByRow { hash, power } => {
                for row in lengths.filter_map(|length| values.split_off(..length)) {
                    *hash = hash.wrapping_mul(BASE).wrapping_add(xxh3_64(cast_slice(row)));
                    *power = power.wrapping_mul(BASE);
                }
            }
        }
    }

    fn add<T: Pod>(&mut self, values: &[T], rows: usize) {
        if !values.is_empty() {
            self.add_uneven(values, std::iter::repeat_n(values.len() / rows, rows));
        }
    }

    fn join(&mut self, later: &Self) {
        if let (Self::ByRow { hash, power }, &Self::ByRow { hash: digits, power: shift }) = (self, later) {
            (*hash, *power) = (hash.wrapping_mul(shift).wrapping_add(digits), power.wrapping_mul(shift));
        }
    }

    fn digest(&self) -> u64 {
        match self {
            Self::Streamed(hash) => hash.digest(),
            Self::ByRow { hash, .. } => *hash,
        }
    }
}

/// The schema is not known yet when the rows are read, so both ways of reading a value are hashed.
#[derive(Serialize, Deserialize)]
pub struct Digests {
    /// As in [`Digests::finish`].
    parts: [Part; 8],
    has_unscaled: bool,
}

impl Default for Digests {
    fn default() -> Self {
        Self::new(Hashing::default())
    }
}

impl Digests {
    pub fn new(hashing: Hashing) -> Self {
        let empty = |_| match hashing {
            Hashing::Streamed => Part::Streamed(Box::default()),
            Hashing::ByRow => Part::ByRow { hash: 0, power: 1 },
        };
        Self { parts: std::array::from_fn(empty), has_unscaled: false }
    }

    /// `label_numbers` are the rows' labels as numbers.
    pub fn add(&mut self, block: &RawRows, label_numbers: &[f64]) {
        let [numbers, narrowed, labels, amounts, weights, keys, counts, unscaled] = &mut self.parts;
        let rows = block.rows;
        numbers.add(&block.numbers, rows);
        narrowed.add(&Vec::from_iter(block.numbers.iter().map(|&number| number as f32)), rows);
        narrowed.add(&block.features, rows);
        labels.add(&block.labels.fingerprints(), rows);
        amounts.add(label_numbers, rows);
        weights.add(&block.weights, rows);
        let counts_by_row = block.counts.chunks_exact((block.counts.len() / rows.max(1)).max(1));
        keys.add_uneven(&block.keys, counts_by_row.map(|row| row.iter().map(|&it| usize::from(it)).sum()));
        counts.add(&block.counts, rows);
        unscaled.add(&block.unscaled, rows);
        self.has_unscaled |= !block.unscaled.is_empty();
    }

    /// Adds the rows that follow these. Both were hashed [by row](Hashing::ByRow).
    pub fn join(&mut self, later: &Self) {
        self.parts.iter_mut().zip(&later.parts).for_each(|(part, later)| part.join(later));
        self.has_unscaled |= later.has_unscaled;
    }

    pub fn finish(&self, schema: &Schema) -> Result<u64> {
        let [numbers, narrowed, labels, amounts, weights, keys, counts, unscaled] = &self.parts;
        let is_exact = schema.features().is_some() || schema.scaling().is_some_and(|scaling| scaling.exact);
        let features = if is_exact { numbers } else { narrowed };
        let labels = if schema.target.spread().is_some() { amounts } else { labels };
        let mut digest = Xxh3::new();
        for part in
            [features, labels, weights, keys, counts].into_iter().chain(self.has_unscaled.then_some(unscaled))
        {
            digest.update(&part.digest().to_le_bytes());
        }
        digest.update(&serde_json::to_vec(&(schema.scaling(), &schema.target))?);
        Ok(digest.digest())
    }
}
