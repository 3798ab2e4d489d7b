//! The data's columns, and where each ends up in a row that the model reads.

use std::collections::BTreeMap;

use super::{Input, Schema};
use crate::cell::dates::{DateLayouts, DateSpelling, Temporal};
use crate::tabular::Origin;

/// A column that the model reads.
pub struct ReadColumn {
    /// As the training data had it.
    pub name: String,
    /// Which of the dense or the sparse columns it is.
    pub origin: Origin,
    /// Whether it holds dates or times.
    pub temporal: Option<Temporal>,
    /// How its dates were written, if it has any.
    pub dates: DateLayouts,
    /// Whether it is a dense column that the training data had as truth values, or as words for yes and no.
    pub is_truth: bool,
    /// The positions among a row's features that come from it. A column with none is a slot of keys.
    pub features: Vec<usize>,
}

impl Schema {
    /// The columns that become features or slots, in the training data's order. Images and tensors have none.
    pub fn read_columns(&self) -> Vec<ReadColumn> {
        let Some(columns) = self.columns() else { return Vec::new() };
        let (dense_names, slot_names) = (self.dense_names(), self.slot_names());
        let dialect = if let Input::Table { dialect, .. } = &self.input { Some(dialect) } else { None };
        let origins: Vec<_> = match &self.features {
            Some(features) => features.origins().collect(),
            None => (0..self.width()).map(Origin::Dense).collect(),
        };
        let slots = (0..self.slots()).map(|slot| (Origin::Sparse(slot), None));
        let mut read = BTreeMap::new();
        for (origin, feature) in origins.into_iter().zip((0..).map(Some)).chain(slots) {
            let (name, position) = match origin {
                // A slot format may have many dense values under one name.
                Origin::Dense(at) => (&*dense_names[at], dialect.map_or(at, |_| columns.features[at])),
                Origin::Sparse(at) => {
                    (slot_names[at], dialect.map_or(self.width() + at, |_| columns.sparse[at]))
                }
            };
            let temporal = dialect.and_then(|dialect| dialect.temporal(position));
            let spelling = dialect.and_then(|dialect| dialect.dates.iter().find(|entry| entry.0 == position));
            let is_truth =
                || dialect.is_some_and(|dialect| dialect.flags.binary_search(&(position, true)).is_ok());
            let new = || ReadColumn {
                name: name.to_owned(),
                origin,
                temporal,
                dates: spelling.map_or_else(|| DateSpelling::default().layouts(), |(_, it)| it.layouts()),
                is_truth: is_truth(),
                features: Vec::new(),
            };
            read.entry(position).or_insert_with(new).features.extend(feature);
        }
        read.into_values().collect()
    }
}
