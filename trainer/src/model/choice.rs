//! From the options, the data and any earlier run to a model.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, bail};
use clap::Args;

use super::ctr::{Ctr, CtrOptions};
use super::layers::HiddenLayers;
use super::{Architecture, Loss, Model};
use crate::console::ensure_usage;
use crate::data::{DataOptions, Schema, Source, TrainingData, Wanted, load_for_training, load_for_weights};
use crate::onnx::Network;

/// What `--model` names.
#[derive(Clone)]
pub enum ModelChoice {
    Mlp(HiddenLayers),
    Ctr(HiddenLayers),
    Onnx(PathBuf),
}

impl FromStr for ModelChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hidden =
            |list: Option<&str>| list.map_or_else(|| Ok(HiddenLayers::default()), HiddenLayers::parse);
        match text.split_once(':').map_or((text, None), |(kind, list)| (kind, Some(list))) {
            ("mlp", list) => hidden(list).map(Self::Mlp),
            ("ctr", list) => hidden(list).map(Self::Ctr),
            _ if text.to_lowercase().ends_with(".onnx") => Ok(Self::Onnx(text.into())),
            _ => Err("expected FILE.onnx, or mlp: or ctr: and the hidden widths, as in mlp:256,128".into()),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    /// mlp: or ctr: and the widths of the ReLU hidden layers, or FILE.onnx [default: ctr:256,128 if the
    /// data has sparse columns, else mlp:256,128]
    #[arg(long, value_name = "M")]
    pub model: Option<ModelChoice>,
    /// Starting weights, named and laid out as torch.nn.Sequential does, or as an ONNX model's
    /// initializers [default: Glorot-uniform, or the ONNX file's]
    #[arg(long, value_name = "FILE.safetensors")]
    pub init: Option<PathBuf>,
    /// Continue a finished run's model on new data: weights, optimizer, table, columns and scaling
    #[arg(long, value_name = "RUN", conflicts_with = "init")]
    pub init_from: Option<PathBuf>,
    /// Initializers of an ONNX model that are not to train; NAME* stands for all that start so
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(super) freeze: Vec<String>,
    /// Mean over rows [default: mse for amounts; bce for a ctr model of two classes and an
    /// ONNX model with one output; else cross-entropy]
    #[arg(long, value_parser = crate::cli::choice::<Loss>())]
    pub loss: Option<Loss>,
    #[command(flatten)]
    ctr: CtrOptions,
}

impl ModelOptions {
    fn wanted(&self) -> Wanted {
        match (&self.model, &self.init) {
            (Some(ModelChoice::Ctr(_)), _) => Wanted::Ctr,
            (Some(_), Some(_)) => Wanted::Dense,
            (Some(_), None) => Wanted::Mlp,
            (None, Some(_)) => Wanted::AsWritten,
            (None, None) => Wanted::ByData,
        }
    }

    pub fn onnx_file(&self) -> Option<&PathBuf> {
        if let Some(ModelChoice::Onnx(path)) = &self.model { Some(path) } else { None }
    }

    /// A built-in model, and its data.
    pub fn built_in_model(&self, data: &DataOptions, seed: u64) -> Result<(Model, Source, Option<Source>)> {
        let load = if self.init.is_some() { load_for_weights } else { load_for_training };
        let TrainingData { schema, train, eval } = load(data, self.loss, self.wanted())?;
        Ok((self.new_model(schema, seed)?, train, eval))
    }

    fn new_model(&self, schema: Schema, seed: u64) -> Result<Model> {
        let by_data = if schema.slots() > 0 { ModelChoice::Ctr } else { ModelChoice::Mlp };
        let architecture = match self.model.clone().unwrap_or_else(|| by_data(HiddenLayers::default())) {
            ModelChoice::Mlp(hidden) => Architecture::Mlp { hidden },
            ModelChoice::Ctr(hidden) => Architecture::Ctr(Ctr::new(hidden, &self.ctr, seed)?),
            ModelChoice::Onnx(_) => bail!("an ONNX model is not made from the data"),
        };
        let loss = self.loss.unwrap_or(match (&architecture, schema.class_names().len()) {
            (_, 0) => Loss::Mse,
            (Architecture::Ctr(_), 2) => Loss::Bce,
            _ => Loss::CrossEntropy,
        });
        self.checked(Model { architecture, loss, schema })
    }

    /// An earlier run's model, unless these options ask for another.
    pub fn continued_model(&self, earlier: Model, imported: Option<&Network>) -> Result<Model> {
        let is_same = match (&self.model, &earlier.architecture) {
            (None, _) => true,
            (Some(ModelChoice::Mlp(asked)), Architecture::Mlp { hidden }) => asked == hidden,
            (Some(ModelChoice::Ctr(asked)), Architecture::Ctr(ctr)) => *asked == ctr.hidden,
            (Some(ModelChoice::Onnx(_)), Architecture::Onnx(network)) => {
                imported.is_none_or(|imported| imported.has_graph_of(network))
            }
            _ => false,
        };
        ensure_usage!(is_same, "--model differs from the earlier run's, {}", earlier.architecture);
        ensure_usage!(
            self.loss.is_none_or(|loss| loss == earlier.loss),
            "--loss differs from the earlier run's, {}",
            earlier.loss
        );
        ensure_usage!(
            self.freeze.is_empty()
                || earlier.network().is_none_or(|network| network.is_frozen_by(&self.freeze)),
            "--freeze differs from the earlier run's: start a new run, with that one's weights in --init"
        );
        let architecture = match earlier.architecture {
            Architecture::Ctr(ctr) => Architecture::Ctr(ctr.continued(&self.ctr)?),
            other => other,
        };
        self.checked(Model { architecture, ..earlier })
    }

    pub(super) fn checked(&self, model: Model) -> Result<Model> {
        ensure_usage!(
            self.freeze.is_empty() || model.network().is_some(),
            "--freeze needs --model FILE.onnx"
        );
        ensure_usage!(
            model.ctr().is_some() || self.ctr == CtrOptions::default(),
            "--cvm, --pooling and the other options of click models need --model ctr, but the model is {}",
            model.architecture
        );
        Ok(model)
    }
}
