//! What a model reads and predicts. It is stored with the run, so that new data is treated as the training
//! data was.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::columns::Columns;
use super::format::Format;
use super::rows::RawRows;
use super::scaling::Scaling;
use super::slots::Slots;
use super::table::Dialect;
use super::target::Target;

#[derive(Clone, Serialize, Deserialize)]
pub struct Schema {
    pub(super) input: Input,
    pub(super) target: Target,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Input {
    Table {
        columns: Columns,
        scaling: Scaling,
        #[serde(default)]
        dialect: Dialect,
    },
    Slots {
        slots: Slots,
        scaling: Scaling,
    },
    Images {
        shape: Vec<usize>,
    },
}

impl Schema {
    /// Dense features per row. There may be none if there are slots.
    pub fn width(&self) -> usize {
        match &self.input {
            Input::Table { columns, .. } => columns.features.len(),
            Input::Slots { slots, .. } => slots.width(),
            Input::Images { shape } => shape.iter().fold(1, |product, &size| product.saturating_mul(size)),
        }
    }

    /// Sparse slots per row.
    pub fn slots(&self) -> usize {
        self.columns().map_or(0, |columns| columns.sparse.len())
    }

    pub fn slot_names(&self) -> Vec<&str> {
        let names = self.columns().map(|columns| columns.sparse.iter().map(|&at| columns.names[at].as_str()));
        names.into_iter().flatten().collect()
    }

    /// A name for each of a row's features.
    pub fn dense_names(&self) -> Vec<String> {
        match &self.input {
            Input::Table { columns, .. } => {
                columns.features.iter().map(|&at| columns.names[at].clone()).collect()
            }
            Input::Slots { slots, .. } => slots.dense_names(),
            Input::Images { .. } => (0..self.width()).map(|pixel| format!("x{pixel}")).collect(),
        }
    }

    /// The classes in order; none if the model predicts a number.
    pub fn class_names(&self) -> Vec<&str> {
        self.target.class_names()
    }

    pub fn label_name(&self) -> Option<&str> {
        self.columns().map(|columns| columns.names[columns.label].as_str())
    }

    /// Whether the parts agree, as those of an edited file may not.
    pub fn is_consistent(&self) -> bool {
        let parts_agree = match &self.input {
            Input::Table { dialect, .. } => dialect.list_separator.as_deref() != Some(""),
            Input::Slots { slots, .. } => slots.is_consistent(),
            Input::Images { .. } => self.width() <= super::limits::IDX_VALUES,
        };
        parts_agree
            && self.columns().is_none_or(Columns::are_consistent)
            && self.scaling().is_none_or(|scaling| scaling.fits(self.width()))
            && (self.width() > 0 || self.slots() > 0)
    }

    pub(super) fn columns(&self) -> Option<&Columns> {
        match &self.input {
            Input::Table { columns, .. } | Input::Slots { slots: Slots { columns, .. }, .. } => Some(columns),
            Input::Images { .. } => None,
        }
    }

    pub(super) fn scaling(&self) -> Option<&Scaling> {
        match &self.input {
            Input::Table { scaling, .. } | Input::Slots { scaling, .. } => Some(scaling),
            Input::Images { .. } => None,
        }
    }

    pub(super) fn format(&self) -> Format {
        match &self.input {
            Input::Table { .. } => Format::Table,
            Input::Slots { slots, .. } => slots.format,
            Input::Images { .. } => Format::Idx,
        }
    }

    /// Makes rows ready for the model: scales their features, and turns their labels into targets.
    pub(super) fn encoder(&self) -> impl Fn(&mut RawRows) -> Result<()> + Send + Sync + use<> {
        let (scaling, target_of) = (self.scaling().cloned(), self.target.encoder());
        move |rows| {
            scaling.iter().for_each(|scaling| scaling.apply(&mut rows.features));
            rows.labels.encode(&target_of)
        }
    }
}
