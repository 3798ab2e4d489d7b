//! A hash of what the rows hold, however the files spell or split them. Checkpoints store it, so the
//! value that a stored schema gives must never change.

use anyhow::Result;
use bytemuck::cast_slice;
use xxhash_rust::xxh3::Xxh3;

use crate::rows::raw::RawRows;
use crate::schema::Schema;

/// The schema is not known yet when the rows are read, so both ways of reading a value are hashed.
#[derive(Default)]
pub struct Digests {
    numbers: Xxh3,
    narrowed: Xxh3,
    labels: Xxh3,
    amounts: Xxh3,
    weights: Xxh3,
    keys: Xxh3,
    counts: Xxh3,
}

impl Digests {
    /// `amounts` are the rows' labels as numbers.
    pub fn add(&mut self, rows: &RawRows, amounts: &[f64]) {
        let narrowed: Vec<_> = rows.numbers.iter().map(|&number| number as f32).collect();
        self.numbers.update(cast_slice(&rows.numbers));
        self.narrowed.update(cast_slice(&narrowed));
        self.narrowed.update(cast_slice(&rows.features));
        self.labels.update(cast_slice(&rows.labels.fingerprints()));
        self.amounts.update(cast_slice(amounts));
        self.weights.update(cast_slice(&rows.weights));
        self.keys.update(cast_slice(&rows.keys));
        self.counts.update(cast_slice(&rows.counts));
    }

    pub fn finish(&self, schema: &Schema) -> Result<u64> {
        let is_exact = schema.scaling().is_some_and(|scaling| scaling.exact);
        let features = if is_exact { &self.numbers } else { &self.narrowed };
        let labels = if schema.target.spread().is_some() { &self.amounts } else { &self.labels };
        let mut digest = Xxh3::new();
        for part in [features, labels, &self.weights, &self.keys, &self.counts] {
            digest.update(&part.digest().to_le_bytes());
        }
        digest.update(&serde_json::to_vec(&(schema.scaling(), &schema.target))?);
        Ok(digest.digest())
    }
}
