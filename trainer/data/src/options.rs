//! The options that say where the data is and how to read it.
//!
//! Whatever is left at its default is worked out from the data. Each field is the command-line option of the
//! same name, and messages call it by that name.

use std::num::NonZeroUsize;
use std::sync::Arc;

use oarlock_messages::Cancel;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, EnumString, IntoStaticStr, VariantArray};

use crate::cell::dates::DateOrder;
use crate::cell::number::DecimalMark;
use crate::data::Data;
use crate::peers::Peers;
use crate::text::separator::Separator;

/// The training and evaluation data.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DataOptions {
    /// The rows to train on. Without them, the built-in digits are used.
    pub data: Option<Data>,
    /// The rows to score after training. Without them, the data's own test split is used, if it has one.
    pub eval_data: Option<Data>,
    /// The column of the evaluation data within whose values the rows are ranked.
    pub group: Option<String>,
    /// Which columns play which part.
    pub roles: ColumnOptions,
    /// If there are any, these labels become class 1, and all others class 0.
    pub positive: Vec<String>,
    /// If there are any, these are the classes, in this order, whichever of them occur and whatever they look like.
    pub classes: Vec<String>,
    /// Whether the labels are classes even if they look like amounts. The command line has `--loss` for that.
    pub labels_are_classes: bool,
    /// How the dense columns are scaled.
    pub scale: Option<Scale>,
    /// The most training rows to hold in memory at a time.
    pub shuffle_rows: Option<NonZeroUsize>,
    /// How the files are written.
    pub read: ReadOptions,
}

impl DataOptions {
    /// What decides how a line becomes a row, which ranks must agree on to read for each other.
    pub(crate) fn parsing(&self) -> String {
        let ReadOptions { format, dialect, list_separator, slots, padding_id, cancel: _, peers: _ } =
            &self.read;
        format!("{:?}", (&self.roles, format, dialect, list_separator, slots, padding_id))
    }
}

/// Which columns or slots play which part. A column goes by its name or its number from 1, and an entry of a
/// list may hold several, as in `id,4..14`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ColumnOptions {
    /// The column to predict. Without one, it is the column `label`, or else the last.
    pub label: Option<String>,
    /// Columns of amounts.
    pub dense: Vec<String>,
    /// Columns of ids or categories.
    pub sparse: Vec<String>,
    /// Each entry lists sparse columns that name the same things, so that a value has one key in all of them.
    pub share_keys: Vec<String>,
    /// Columns to leave out.
    pub ignore: Vec<String>,
    /// The column with each row's weight in the loss and the metrics.
    pub weight: Option<String>,
    /// Whether to drop the weight column of the run that is continued.
    pub no_weight: bool,
}

/// How the files are written, and what stops their reading.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The kind of files.
    pub format: Option<Format>,
    /// How a table is spelled.
    pub dialect: DialectOptions,
    /// What splits a table's sparse cell into several values. It must not be empty.
    pub list_separator: Option<String>,
    /// The slots of a slot format in their order, as in `click,dense,C1..C26`.
    pub slots: Option<String>,
    /// An id that stands for no value in a slot format.
    pub padding_id: Option<u64>,
    /// Stops the reading of the data, and any scoring or predicting on it. Training has its own.
    pub cancel: Cancel,
    /// The ranks that share the reading of large training data. The trainer sets this.
    #[doc(hidden)]
    pub peers: Option<Arc<dyn Peers>>,
}

impl ReadOptions {
    /// Whether they say anything about the files.
    pub(crate) fn are_any(&self) -> bool {
        let Self { format, dialect, list_separator, slots, padding_id, cancel: _, peers: _ } = self;
        format.is_some()
            || *dialect != DialectOptions::default()
            || list_separator.is_some()
            || slots.is_some()
            || padding_id.is_some()
    }
}

/// Overrides for what is otherwise worked out from each table.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct DialectOptions {
    /// What stands between cells.
    pub separator: Option<Separator>,
    /// The decimal mark of numbers.
    pub decimal: Option<DecimalMark>,
    /// Whether the first row names the columns.
    pub header: Option<bool>,
    /// The order in the columns of dates that do not show theirs.
    pub date_order: Option<DateOrder>,
}

/// What training minimises. It decides whether labels are read as classes or as amounts.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Loss {
    /// Cross-entropy, over one logit for each class.
    CrossEntropy,
    /// Binary cross-entropy, over one logit for two classes.
    Bce,
    /// The mean squared error of an amount.
    Mse,
    /// What an ONNX model gives as its output `loss`. Its labels are inputs like any other.
    Own,
}

/// A kind of data file. The variants' comments are also the command line's help.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    Display,
    EnumMessage,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Format {
    /// CSV, TSV and the like
    Table,
    /// A table with typed columns, in one file or a folder of partitions
    Parquet,
    /// No header: a label, 13 integers and 26 hex ids
    Criteo,
    /// For each slot in turn, a count and that many values
    Multislot,
    /// Pairs such as click:1 user:42
    #[strum(to_string = "slot:id")]
    #[serde(rename = "slot:id")]
    SlotId,
    /// Pairs such as 42:user, perhaps after a label
    #[strum(to_string = "id:slot")]
    #[serde(rename = "id:slot")]
    IdSlot,
    /// A label, then amounts such as 3:0.5; those left out are 0
    #[strum(to_string = "libsvm", serialize = "svmlight")]
    Libsvm,
    /// A folder in MNIST's layout
    Idx,
    /// A model's inputs by name, and the label
    Safetensors,
}

impl Format {
    pub(crate) fn has_slots(self) -> bool {
        matches!(self, Format::Multislot | Format::SlotId | Format::IdSlot | Format::Libsvm)
    }

    pub(crate) fn is_table(self) -> bool {
        matches!(self, Format::Table | Format::Parquet | Format::Criteo)
    }
}

/// How dense features are brought to a size that a network can learn from.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Scale {
    /// Less the mean, over the standard deviation.
    Standard,
    /// `ln(1 + |x|)`, with the value's sign.
    Log,
    /// As they are.
    None,
}

/// What the model can read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wanted {
    /// Numbers only, and every column as it stands, as the model's weights or inputs are given.
    Dense,
    /// Numbers only, for a model that is made to fit them.
    Mlp,
    /// At least one sparse slot, beside any numbers.
    Ctr,
    /// Text as sparse slots, and every column of numbers as it stands, as the model's weights are given.
    AsWritten,
    /// Whatever the data holds.
    ByData,
    /// A table's numbers, dates and categories, as [`Features`](crate::Features).
    Tabular,
    /// `Tabular` for a table that is not too large for that, and `ByData` for other data.
    TabularIfFit,
}

impl Wanted {
    pub(crate) fn is_dense(self) -> bool {
        matches!(self, Self::Dense | Self::Mlp)
    }
}
