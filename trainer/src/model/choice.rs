//! From the options, the data and any earlier run to a model.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use clap::Args;

use super::ctr::{Ctr, CtrOptions};
use super::layers::HiddenLayers;
use super::{Architecture, Loss, Model};
use crate::console::ensure_usage;
use crate::data::{Schema, Wanted};

/// What `--model` names.
#[derive(Clone)]
pub enum ModelChoice {
    Mlp(HiddenLayers),
    Ctr(HiddenLayers),
}

impl FromStr for ModelChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hidden =
            |list: Option<&str>| list.map_or_else(|| Ok(HiddenLayers::default()), HiddenLayers::parse);
        match text.split_once(':').map_or((text, None), |(kind, list)| (kind, Some(list))) {
            ("mlp", list) => hidden(list).map(Self::Mlp),
            ("ctr", list) => hidden(list).map(Self::Ctr),
            _ => Err("expected mlp: or ctr: and the hidden widths, as in mlp:256,128".into()),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    /// mlp: or ctr: and the widths of the ReLU hidden layers [default: ctr:256,128 if the data has
    /// sparse columns, else mlp:256,128]
    #[arg(long, value_name = "M")]
    pub model: Option<ModelChoice>,
    /// Starting weights, named and laid out as torch.nn.Sequential does [default: Glorot-uniform]
    #[arg(long, value_name = "FILE.safetensors")]
    pub init: Option<PathBuf>,
    /// Continue a finished run's model on new data: weights, optimizer, table, columns and scaling
    #[arg(long, value_name = "RUN", conflicts_with = "init")]
    pub init_from: Option<PathBuf>,
    /// Mean over rows, on logits [default: bce for a ctr model of two classes, else cross-entropy]
    #[arg(long, value_enum)]
    pub loss: Option<Loss>,
    #[command(flatten)]
    ctr: CtrOptions,
}

impl ModelOptions {
    pub fn wanted(&self) -> Wanted {
        match self.model {
            None => Wanted::ByData,
            Some(ModelChoice::Ctr(_)) => Wanted::Ctr,
            Some(_) => Wanted::Dense,
        }
    }

    pub fn new_model(&self, schema: Schema, seed: u64) -> Result<Model> {
        let by_data = if schema.slots() > 0 { ModelChoice::Ctr } else { ModelChoice::Mlp };
        let architecture = match self.model.clone().unwrap_or_else(|| by_data(HiddenLayers::default())) {
            ModelChoice::Mlp(hidden) => Architecture::Mlp { hidden },
            ModelChoice::Ctr(hidden) => Architecture::Ctr(Ctr::new(hidden, &self.ctr, seed)?),
        };
        let predicts_clicks = matches!(architecture, Architecture::Ctr(_)) && schema.class_names().len() == 2;
        let loss = self.loss.unwrap_or(if predicts_clicks { Loss::Bce } else { Loss::CrossEntropy });
        self.checked(Model { architecture, loss, schema })
    }

    /// An earlier run's model, unless these options ask for another.
    pub fn continued_model(&self, earlier: Model) -> Result<Model> {
        let is_same = match (&self.model, &earlier.architecture) {
            (None, _) => true,
            (Some(ModelChoice::Mlp(asked)), Architecture::Mlp { hidden }) => asked == hidden,
            (Some(ModelChoice::Ctr(asked)), Architecture::Ctr(ctr)) => *asked == ctr.hidden,
            _ => false,
        };
        ensure_usage!(is_same, "--model differs from the earlier run's, {}", earlier.architecture);
        ensure_usage!(
            self.loss.is_none_or(|loss| loss == earlier.loss),
            "--loss differs from the earlier run's, {}",
            crate::cli::spelling(&earlier.loss)
        );
        let architecture = match earlier.architecture {
            Architecture::Ctr(ctr) => Architecture::Ctr(ctr.continued(&self.ctr)?),
            other => other,
        };
        self.checked(Model { architecture, ..earlier })
    }

    fn checked(&self, model: Model) -> Result<Model> {
        ensure_usage!(
            model.ctr().is_some() || self.ctr == CtrOptions::default(),
            "--cvm, --pooling and the other options of click models need --model ctr, but the model is {}",
            model.architecture
        );
        Ok(model)
    }
}
