//! What a model reads and predicts. It is stored with the run, so that new data is treated as the training
//! data was.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::labels::Target;
use super::scaling::Scaling;
use super::table::Columns;
use super::{Dataset, RawRows};

#[derive(Serialize, Deserialize)]
pub struct Schema {
    pub(super) input: Input,
    pub(super) target: Target,
}

#[derive(Serialize, Deserialize)]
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
        self.width() > 0
            && match &self.input {
                Input::Table { columns, scaling } => {
                    columns.are_in_range() && scaling.has_width(self.width())
                }
                Input::Images { .. } => true,
            }
    }

    pub(super) fn encode(&self, raw: RawRows) -> Result<Dataset> {
        let RawRows { source, width, mut features, labels, weights } = raw;
        ensure!(!features.is_empty(), "{source}: found no rows of data");
        ensure!(
            weights.as_ref().is_none_or(|weights| weights.iter().any(|&weight| weight > 0.0)),
            "{source}: every row's weight is 0"
        );
        if let Input::Table { scaling, .. } = &self.input {
            scaling.apply(&mut features);
        }
        let targets = self.target.encode(&labels)?;
        Ok(Dataset { source, rows: features.len() / width, features, targets, weights })
    }
}
