//! What a model reads and predicts. It is stored with the run, so that new data is treated as the training
//! data was.

mod classes;
mod order;
pub mod read;
pub mod scaling;
pub mod target;

use std::sync::Arc;

use anyhow::Result;
use encoding_rs::{Encoding, WINDOWS_1252};
use serde::{Deserialize, Serialize};

use crate::cell::keys::KeyRule;
use crate::columns::binding::Signature;
use crate::columns::inputs::{FilledInput, Filling, NamedInput};
use crate::columns::roles::Columns;
use crate::formats::slots::Slots;
use crate::formats::table::dialect::Dialect;
use crate::formats::tensors::Tensors;
use crate::limits;
use crate::options::Format;
use crate::rows::moments::{Moments, Spread};
use crate::rows::raw::RawRows;
use crate::tabular::{Features, KeyCount};
use scaling::Scaling;
use target::Target;

/// What a model reads and predicts: its columns, their scaling and its classes. A run stores it, so that
/// new data is treated as the training data was.
#[derive(Clone, Serialize, Deserialize)]
pub struct Schema {
    pub(crate) input: Input,
    pub(crate) target: Target,
    /// The encoding of the training data's lines that were not UTF-8, if there were any.
    #[serde(default = "format_1_encoding")]
    pub(crate) encoding: Option<&'static Encoding>,
    /// For a model with its own loss: whether its first training data had a label column of only 0 and 1.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_clicks: bool,
    /// For the tabular model, which reads these in place of the scaled numbers and the keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) features: Option<Arc<Features>>,
    #[serde(default)]
    pub(crate) hashing: Hashing,
}

/// How the digests of a model's data are taken. Its runs compare them with those that earlier ones stored.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hashing {
    /// Format 1's way, for which one process must see all rows.
    #[default]
    Streamed,
    /// Row by row, so that the digests of shares can be joined.
    ByRow,
}

/// Format 1 read all such lines in this encoding, and its keys and column names depend on that.
fn format_1_encoding() -> Option<&'static Encoding> {
    Some(WINDOWS_1252)
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Input {
    Table { columns: Columns, scaling: Scaling, dialect: Dialect },
    Slots { slots: Slots, scaling: Scaling },
    Images { shape: Vec<usize> },
    Tensors(Tensors),
}

impl Schema {
    pub(crate) fn new(input: Input, target: Target) -> Self {
        Self { input, target, encoding: None, has_clicks: false, features: None, hashing: Hashing::ByRow }
    }

    /// Dense features per row. There may be none if there are slots.
    pub fn width(&self) -> usize {
        if let Some(features) = &self.features {
            return features.width();
        }
        match &self.input {
            Input::Table { columns, .. } => columns.features.len(),
            Input::Slots { slots, .. } => slots.width(),
            Input::Tensors(tensors) => tensors.width(),
            Input::Images { shape } => shape.iter().fold(1, |product, &size| product.saturating_mul(size)),
        }
    }

    /// Sparse slots per row. The tabular model has none, as its categories are among the features.
    pub fn slots(&self) -> usize {
        self.columns().filter(|_| self.features.is_none()).map_or(0, |columns| columns.sparse.len())
    }

    /// What the tabular model reads, if that is the model.
    pub fn features(&self) -> Option<&Features> {
        self.features.as_deref()
    }

    pub(crate) fn empty_key_counts(&self) -> Vec<KeyCount> {
        let (names, slots) = (self.slot_names(), self.features.iter().flat_map(|features| features.sparse()));
        slots.map(|(slot, _)| KeyCount { name: names[slot].to_owned(), keys: 0, unknown: 0 }).collect()
    }

    /// A name for each sparse column.
    pub fn slot_names(&self) -> Vec<&str> {
        let names = self.columns().map(|columns| columns.sparse.iter().map(|&at| columns.names[at].as_str()));
        names.into_iter().flatten().collect()
    }

    /// A name for each dense value that is read.
    pub fn dense_names(&self) -> Vec<String> {
        match &self.input {
            Input::Table { columns, .. } => {
                columns.features.iter().map(|&at| columns.names[at].clone()).collect()
            }
            Input::Slots { slots, .. } => slots.dense_names(),
            Input::Images { .. } | Input::Tensors(_) => {
                (0..self.width()).map(|pixel| format!("x{pixel}")).collect()
            }
        }
    }

    /// The classes in order; none if the model predicts a number.
    pub fn class_names(&self) -> Vec<&str> {
        self.target.class_names()
    }

    /// The name of the label's column, if the data has columns.
    pub fn label_name(&self) -> Option<&str> {
        self.column_name(self.columns()?.label?)
    }

    /// The name of the column of the rows' weights, if there is one.
    pub fn weight_name(&self) -> Option<&str> {
        self.column_name(self.columns()?.weight?)
    }

    /// Whether a row is a click or not: its label has two classes, or is 0 or 1 for a model's own loss.
    pub fn has_clicks(&self) -> bool {
        self.has_clicks || self.class_names().len() == 2
    }

    /// Whether the parts agree, as those of an edited file may not.
    pub fn is_consistent(&self) -> bool {
        let parts_agree = match &self.input {
            Input::Table { dialect, .. } => dialect.list_separator.as_deref() != Some(""),
            Input::Slots { slots, .. } => slots.is_consistent(),
            Input::Tensors(tensors) => return tensors.inputs.iter().all(|input| input.width() > 0),
            Input::Images { .. } => self.width() <= limits::IDX_VALUES,
        };
        parts_agree
            && self.encoding.is_none_or(Encoding::is_ascii_compatible)
            && self.columns().is_none_or(Columns::are_consistent)
            && self.features.as_ref().is_none_or(|features| {
                matches!(&self.input, Input::Table { columns, .. } if features.fit(columns.features.len(), columns.sparse.len()))
            })
            && self.scaling().is_none_or(|scaling| scaling.fits(self.width()))
            && (self.width() > 0 || self.slots() > 0 || !self.filled_inputs().is_empty())
    }

    /// Whether its rows are what a model with these inputs reads.
    pub fn fits(&self, inputs: &[NamedInput]) -> bool {
        let has_room = |it: &FilledInput| it.filling != Filling::Dense || it.input.width() == self.width();
        match (&self.input, self.filled_inputs(), inputs) {
            (Input::Tensors(tensors), ..) => tensors.inputs == inputs,
            (_, [], _) => {
                let signature = Signature { inputs, has_own_loss: matches!(self.target, Target::Number) };
                signature.plain_input().is_some_and(|only| only.width() == self.width())
            }
            (_, filled, _) => filled.iter().map(|it| &it.input).eq(inputs) && filled.iter().all(has_room),
        }
    }

    /// An imported model's inputs in order, if columns fill them by name.
    pub fn filled_inputs(&self) -> &[FilledInput] {
        self.columns().map_or(&[], |columns| &columns.inputs)
    }

    /// The name of the column that a [`Filling`] has the number of.
    pub fn column_name(&self, column: usize) -> Option<&str> {
        self.columns()?.names.get(column).map(String::as_str)
    }

    /// That column's position among the sparse slots.
    pub fn slot_of(&self, column: usize) -> Option<usize> {
        self.columns()?.sparse.iter().position(|&sparse| sparse == column)
    }

    /// The positions of the sparse slots that are pooled: all but the histories.
    pub fn pooled_slots(&self) -> Vec<usize> {
        self.columns().map(Columns::pooled_slots).unwrap_or_default()
    }

    /// For each slot, the name that its cells are hashed with, if keys are hashes.
    pub fn key_names(&self) -> Vec<String> {
        self.columns().map(Columns::key_names).unwrap_or_default()
    }

    /// The schema for another output of the model, which reads these inputs.
    pub fn for_inputs(&self, inputs: &[NamedInput]) -> Result<Self> {
        let mut schema = self.clone();
        match &mut schema.input {
            Input::Tensors(tensors) => tensors.inputs = inputs.to_vec(),
            _ if self.filled_inputs().is_empty() => anyhow::ensure!(
                inputs.len() == 1,
                "the output needs the label, which is not read for predictions"
            ),
            Input::Table { columns, .. } => columns.keep_inputs(inputs),
            Input::Slots { slots, .. } => slots.keep_inputs(inputs),
            Input::Images { .. } => {}
        }
        if schema.width() == 0 {
            schema.fitted_scaling().into_iter().for_each(|it| *it = Scaling::new(it.scale, &Moments::new(0)));
        }
        anyhow::ensure!(schema.fits(inputs), "the output needs an input that the training data did not fill");
        Ok(schema)
    }

    /// The tensors that it reads by name, if it does.
    pub fn tensor_names(&self) -> Vec<&str> {
        let Input::Tensors(tensors) = &self.input else { return Vec::new() };
        tensors.inputs.iter().map(|input| input.name.as_str()).collect()
    }

    /// Whether a key is a hash of a cell, rather than an id as it stands.
    pub fn hashes_keys(&self) -> bool {
        matches!(self.input, Input::Table { .. })
    }

    /// Which text of a cell is hashed, if keys are hashes.
    pub fn key_rule(&self) -> KeyRule {
        if let Input::Table { dialect, .. } = &self.input { dialect.keys } else { KeyRule::default() }
    }

    /// For each slot, the length to which a run of digits is padded with zeros before it is hashed.
    pub fn key_digits(&self) -> Vec<usize> {
        let Input::Table { columns, dialect, .. } = &self.input else { return vec![0; self.slots()] };
        columns.sparse.iter().map(|&column| dialect.key_digits(column)).collect()
    }

    /// What splits a sparse cell into several values, if anything does.
    pub fn list_separator(&self) -> Option<&str> {
        let Input::Table { dialect, .. } = &self.input else { return None };
        dialect.list_separator.as_deref()
    }

    /// Whether the data is a table of numbers alone, of which some were judged to be ids.
    pub fn has_only_guessed_ids(&self) -> bool {
        matches!(&self.input, Input::Table { dialect, .. } if dialect.has_only_guessed_ids)
    }

    /// Whether the data is a folder of IDX files.
    pub fn reads_images(&self) -> bool {
        matches!(self.input, Input::Images { .. })
    }

    pub(crate) fn columns(&self) -> Option<&Columns> {
        match &self.input {
            Input::Table { columns, .. } | Input::Slots { slots: Slots { columns, .. }, .. } => Some(columns),
            Input::Images { .. } | Input::Tensors(_) => None,
        }
    }

    pub(crate) fn forget_weight(&mut self) {
        match &mut self.input {
            Input::Table { columns, .. } | Input::Slots { slots: Slots { columns, .. }, .. } => {
                columns.weight = None
            }
            Input::Tensors(tensors) => tensors.weight = None,
            Input::Images { .. } => {}
        }
    }

    /// How the dense features are scaled. Images and tensors never are, and the tabular model has its own way.
    pub fn scaling(&self) -> Option<&Scaling> {
        match &self.input {
            _ if self.features.is_some() => None,
            Input::Table { scaling, .. } | Input::Slots { scaling, .. } => Some(scaling),
            Input::Images { .. } | Input::Tensors(_) => None,
        }
    }

    /// How the amount that the model predicts is scaled, if it is.
    pub fn amount_spread(&self) -> Option<Spread> {
        self.target.spread()
    }

    /// What turns the loss on scaled amounts into the loss in the label's own units.
    pub fn loss_factor(&self) -> f64 {
        self.amount_spread().map_or(1.0, |spread| spread.deviation.powi(2))
    }

    /// See [`Scaling::trust_constant_features`].
    pub(crate) fn trust_constant_features(&mut self) {
        self.fitted_scaling().into_iter().for_each(Scaling::trust_constant_features);
    }

    pub(crate) fn fitted_scaling(&mut self) -> Option<&mut Scaling> {
        match &mut self.input {
            Input::Table { scaling, .. } | Input::Slots { scaling, .. } => Some(scaling),
            Input::Images { .. } | Input::Tensors(_) => None,
        }
    }

    pub(crate) fn format(&self) -> Format {
        match &self.input {
            Input::Table { .. } => Format::Table,
            Input::Slots { slots, .. } => slots.format,
            Input::Images { .. } => Format::Idx,
            Input::Tensors(_) => Format::Safetensors,
        }
    }

    /// Makes rows ready for the model: scales their features, and turns their labels into targets.
    pub(crate) fn encoder(&self) -> impl Fn(&mut RawRows) -> Result<()> + Send + Sync + use<> {
        let (scaling, target_of) = (self.scaling().cloned(), self.target.encoder());
        let make_features = self.features.clone().map(Features::encoder);
        move |rows| {
            make_features.iter().for_each(|make_features| make_features(rows));
            scaling.iter().for_each(|scaling| scaling.encode(rows));
            rows.labels.encode(|label| target_of.label(label), |number| target_of.number(number))
        }
    }
}
