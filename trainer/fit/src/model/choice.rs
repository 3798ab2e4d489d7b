//! From the options, the data and any earlier run to a model.

use anyhow::{Result, bail};
use oarlock_data::{DataOptions, Loss, Schema, TrainingData, Wanted, load_for_training, load_for_weights};
use oarlock_messages::ensure_usage;
use oarlock_onnx::Network;

use super::ctr::Ctr;
use super::embeddings::Embeddings;
use super::sampling::Sampling;
use super::{Architecture, Model, ModelAndData};
use crate::config::{CtrOptions, HiddenLayers, ModelChoice, ModelOptions};

impl ModelOptions {
    fn wanted(&self, is_dated: bool) -> Wanted {
        match (&self.model, &self.init) {
            (Some(ModelChoice::Ctr(_)), _) => Wanted::Ctr,
            (Some(_), Some(_)) => Wanted::Dense,
            (Some(_), None) => Wanted::Mlp,
            (None, Some(_)) => Wanted::AsWritten,
            // An id that is in only one row of this day may well come again on the next.
            (None, None) if is_dated => Wanted::Ctr,
            (None, None) => Wanted::ByData,
        }
    }

    /// A built-in model, and its data. `is_dated` says that the data is one day of several.
    pub(crate) fn built_in_model(
        &self,
        data: &DataOptions,
        seed: u64,
        is_dated: bool,
    ) -> Result<ModelAndData> {
        ensure_usage!(self.loss != Some(Loss::Own), "--loss own needs --model FILE.onnx");
        let load = if self.init.is_some() { load_for_weights } else { load_for_training };
        let TrainingData { schema, train, eval } = load(data, self.loss, self.wanted(is_dated))?;
        Ok(ModelAndData { model: self.new_model(schema, seed)?, train, eval })
    }

    fn new_model(&self, schema: Schema, seed: u64) -> Result<Model> {
        let by_data = if schema.slots() > 0 { ModelChoice::Ctr } else { ModelChoice::Mlp };
        let architecture = match self.model.clone().unwrap_or_else(|| by_data(HiddenLayers::default())) {
            ModelChoice::Mlp(hidden) => Architecture::Mlp { hidden },
            ModelChoice::Ctr(hidden) => {
                Architecture::Ctr(Ctr { hidden, table: Embeddings::new(&self.ctr, seed)? })
            }
            ModelChoice::Onnx(_) => bail!("an ONNX model is not made from the data"),
        };
        let loss = self.loss.unwrap_or(match (&architecture, schema.class_names().len()) {
            (_, 0) => Loss::Mse,
            (Architecture::Ctr(_), 2) => Loss::Bce,
            _ => Loss::CrossEntropy,
        });
        let sampling = self.negative_rate.map(Sampling::new);
        self.checked(Model { architecture, loss, imported_table: None, sampling, schema })
    }

    /// An earlier run's model, unless these options ask for another.
    pub(crate) fn continued_model(&self, earlier: Model, imported: Option<&Network>) -> Result<Model> {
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
            Architecture::Ctr(ctr) => {
                Architecture::Ctr(Ctr { table: ctr.table.continued(&self.ctr)?, ..ctr })
            }
            other => other,
        };
        let imported_table = earlier.imported_table.map(|table| table.continued(&self.ctr)).transpose()?;
        let sampling = Sampling::continued(earlier.sampling, self.negative_rate);
        self.checked(Model { architecture, imported_table, sampling, ..earlier })
    }

    pub(super) fn checked(&self, model: Model) -> Result<Model> {
        ensure_usage!(
            self.freeze.is_empty() || model.network().is_some(),
            "--freeze needs --model FILE.onnx"
        );
        ensure_usage!(
            model.table().is_some() || self.ctr == CtrOptions::default(),
            "--cvm, --pooling and the other options of click models need --model ctr, or an ONNX model \
             on the sparse table, but the model is {}",
            model.architecture
        );
        ensure_usage!(
            model.sampling.is_none() || model.loss != Loss::Own,
            "--negative-rate cannot tell which outputs of a model with its own loss are odds: in the loss, \
             subtract the rate's logarithm from the logit"
        );
        ensure_usage!(
            model.sampling.is_none() || model.schema.class_names().len() == 2,
            "--negative-rate needs a label of two classes: see --positive"
        );
        Ok(model)
    }
}
