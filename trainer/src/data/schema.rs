//! What a model reads and predicts. It is stored with the run, so that new data is treated as the training
//! data was.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::labels::Target;
use super::scaling::Scaling;
use super::table::Columns;
use super::{Dataset, RawRows, Source};

#[derive(Clone, Serialize, Deserialize)]
pub struct Schema {
    pub(super) input: Input,
    pub(super) target: Target,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Input {
    Table { columns: Columns, scaling: Scaling },
    Images { shape: Vec<usize> },
}

impl Schema {
    /// Features per row.
    pub fn width(&self) -> usize {
        match &self.input {
            Input::Table { columns, .. } => columns.features.len(),
            Input::Images { shape } => shape.iter().fold(1, |product, &size| product.saturating_mul(size)),
        }
    }

    /// Sparse slots per row.
    pub fn slots(&self) -> usize {
        self.slot_names().len()
    }

    pub fn slot_names(&self) -> Vec<&str> {
        match &self.input {
            Input::Table { columns, .. } => columns.sparse.iter().map(|&at| &*columns.names[at]).collect(),
            Input::Images { .. } => Vec::new(),
        }
    }

    /// A name for each of a row's features.
    pub fn dense_names(&self) -> Vec<String> {
        match &self.input {
            Input::Table { columns, .. } => {
                columns.features.iter().map(|&at| columns.names[at].clone()).collect()
            }
            Input::Images { .. } => (0..self.width()).map(|pixel| format!("x{pixel}")).collect(),
        }
    }

    /// The classes in order; none if the model predicts a number.
    pub fn class_names(&self) -> Vec<&str> {
        self.target.class_names()
    }

    pub fn label_name(&self) -> Option<&str> {
        match &self.input {
            Input::Table { columns, .. } => Some(&columns.names[columns.label]),
            Input::Images { .. } => None,
        }
    }

    /// Whether the parts agree, as those of an edited file may not.
    pub fn is_consistent(&self) -> bool {
        match &self.input {
            Input::Table { columns, scaling } => {
                columns.are_in_range() && scaling.has_width(self.width()) && self.width() + self.slots() > 0
            }
            Input::Images { .. } => self.width() > 0,
        }
    }

    pub(super) fn encode(&self, raw: RawRows) -> Result<Source> {
        let RawRows { source, width, mut features, labels, weights, keys, key_ends } = raw;
        let rows = features.len().checked_div(width).unwrap_or_else(|| key_ends.len() / self.slots());
        let key_offsets = if key_ends.is_empty() { key_ends } else { [vec![0], key_ends].concat() };
        ensure!(rows > 0, "{source}: found no rows of data");
        ensure!(
            weights.as_ref().is_none_or(|weights| weights.iter().any(|&weight| weight > 0.0)),
            "{source}: every row's weight is 0"
        );
        if let Input::Table { scaling, .. } = &self.input {
            scaling.apply(&mut features);
        }
        let targets = self.target.encode(&labels)?;
        Ok(Source(Dataset { source, rows, features, targets, weights, keys, key_offsets }))
    }
}
