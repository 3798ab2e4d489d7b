//! The options that choose a model.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use oarlock_data::Loss;
use oarlock_messages::{UsageError, ensure_usage};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::ranges::{self, expected};

const MOST_LAYERS: usize = 256;
const WIDEST_LAYER: usize = 65_536;
pub(crate) const WIDEST_EMBEDDING: u16 = 4096;

/// The model, and the weights that it starts from.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelOptions {
    /// Without one, a table gets the tabular model. Other data, and a table with the options of click models,
    /// gets a click model if it has sparse columns, and else an MLP.
    pub model: Option<ModelChoice>,
    /// A safetensors file with the starting weights.
    pub init: Option<PathBuf>,
    /// The folder of a finished run, whose model, optimizer, table, columns and scaling are continued.
    pub init_from: Option<PathBuf>,
    /// The initializers of an ONNX model that do not train. `NAME*` stands for all that start so.
    pub freeze: Vec<String>,
    /// What training minimises.
    pub loss: Option<Loss>,
    /// The share of the negative rows that the training data kept.
    pub negative_rate: Option<f64>,
    /// What only a model with a sparse table has.
    pub ctr: CtrOptions,
}

/// What only a model with a sparse table has.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct CtrOptions {
    /// The length of each key's `embedx`.
    pub embedding_width: Option<u16>,
    /// How the keys of one slot combine.
    pub pooling: Option<SlotPooling>,
    /// Gives the network each slot's shows and click rate.
    pub cvm: bool,
    /// The learning rate of the table's Adagrad.
    pub sparse_lr: Option<f64>,
    /// The score at which a key gets its `embedx`.
    pub embedx_threshold: Option<f64>,
    /// What each day multiplies shows and clicks by.
    pub table_decay: Option<f64>,
    /// Beyond this many keys, those with the lowest scores are evicted.
    pub table_max_keys: Option<usize>,
}

/// How the keys of one slot combine.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
#[serde(rename_all = "kebab-case")]
pub enum SlotPooling {
    /// Their embeddings are added.
    Sum,
    /// Their embeddings are averaged.
    Mean,
}

impl ModelOptions {
    pub(super) fn check(&self) -> Result<()> {
        ensure_usage!(
            self.init.is_none() || self.init_from.is_none(),
            "--init-from cannot be used with --init"
        );
        ranges::within("--embedding-width", self.ctr.embedding_width, 0..=WIDEST_EMBEDDING)?;
        ranges::factor("--negative-rate", self.negative_rate)?;
        ranges::non_negative("--sparse-lr", self.ctr.sparse_lr)?;
        ranges::non_negative("--embedx-threshold", self.ctr.embedx_threshold)?;
        ranges::factor("--table-decay", self.ctr.table_decay)?;
        ranges::count("--table-max-keys", self.ctr.table_max_keys)
    }

    pub(crate) fn onnx_file(&self) -> Option<&PathBuf> {
        if let Some(ModelChoice::Onnx(path)) = &self.model { Some(path) } else { None }
    }
}

/// A kind of model. It parses from `tabular`, `mlp:256,128`, `ctr:256,128` or `FILE.onnx`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ModelChoice {
    /// Linear layers with ReLUs between them.
    Mlp(HiddenLayers),
    /// A click model: a sparse table under such layers.
    Ctr(HiddenLayers),
    /// The recipe for tables, with these hidden layers or with those that suit the data.
    Tabular(Option<HiddenLayers>),
    /// The model in this ONNX file.
    Onnx(PathBuf),
}

impl FromStr for ModelChoice {
    type Err = UsageError;

    fn from_str(text: &str) -> Result<Self, UsageError> {
        let hidden = |list: Option<&str>| list.map_or_else(|| Ok(HiddenLayers::default()), str::parse);
        match text.split_once(':').map_or((text, None), |(kind, list)| (kind, Some(list))) {
            ("mlp", list) => hidden(list).map(Self::Mlp),
            ("ctr", list) => hidden(list).map(Self::Ctr),
            ("tabular", Some("")) => {
                Err(expected("the widths of one or more hidden layers, as in tabular:96,96"))
            }
            ("tabular", list) => list.map(str::parse).transpose().map(Self::Tabular),
            _ if text.to_lowercase().ends_with(".onnx") => Ok(Self::Onnx(text.into())),
            _ => {
                Err(expected("tabular, FILE.onnx, or mlp: or ctr: and the hidden widths, as in mlp:256,128"))
            }
        }
    }
}

/// The widths of the hidden layers, written `256,128`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<usize>")]
pub struct HiddenLayers(pub(crate) Vec<usize>);

impl Default for HiddenLayers {
    fn default() -> Self {
        Self(vec![256, 128])
    }
}

fn bad_width(found: impl fmt::Debug) -> UsageError {
    expected(format_args!("a layer width from 1 to {WIDEST_LAYER}, found {found:?}"))
}

impl TryFrom<Vec<usize>> for HiddenLayers {
    type Error = UsageError;

    fn try_from(widths: Vec<usize>) -> Result<Self, UsageError> {
        if let Some(width) = widths.iter().find(|width| !(1..=WIDEST_LAYER).contains(width)) {
            return Err(bad_width(width));
        }
        if widths.len() > MOST_LAYERS {
            return Err(expected(format_args!(
                "at most {MOST_LAYERS} hidden layers, found {}",
                widths.len()
            )));
        }
        Ok(Self(widths))
    }
}

impl FromStr for HiddenLayers {
    type Err = UsageError;

    fn from_str(list: &str) -> Result<Self, UsageError> {
        let width = |text: &str| text.trim().parse().map_err(|_| bad_width(text));
        list.split_terminator(',').map(width).collect::<Result<Vec<_>, _>>()?.try_into()
    }
}

impl fmt::Display for HiddenLayers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }
}
