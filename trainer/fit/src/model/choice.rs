//! From the options, the data and any earlier run to a model.

use anyhow::{Result, bail};
use oarlock_data::{
    DataOptions, Loss, Schema, Source, TrainingData, Wanted, load_for_training, load_for_weights,
};
use oarlock_messages::ensure_usage;
use oarlock_onnx::Network;

use super::ctr::Ctr;
use super::embeddings::Embeddings;
use super::sampling::Sampling;
use super::tabular::Tabular;
use super::{Architecture, Model, ModelAndData};
use crate::config::{CtrOptions, HiddenLayers, ModelChoice, ModelOptions, TableOptions};

impl ModelOptions {
    fn wanted(&self, data: &DataOptions, table: &TableOptions) -> Wanted {
        let is_for_clicks = self.ctr != CtrOptions::default()
            || *table != TableOptions::default()
            || !(data.roles.sparse.is_empty() && data.roles.share_keys.is_empty())
            || data.read.list_separator.is_some();
        match (&self.model, &self.init) {
            (Some(ModelChoice::Ctr(_)), _) => Wanted::Ctr,
            (Some(ModelChoice::Tabular(_)), _) => Wanted::Tabular,
            (Some(_), Some(_)) => Wanted::Dense,
            (Some(_), None) => Wanted::Mlp,
            (None, Some(_)) => Wanted::AsWritten,
            // An id that is in only one row of this day may well come again on the next.
            (None, None) if table.date.is_some() => Wanted::Ctr,
            (None, None) if is_for_clicks => Wanted::ByData,
            (None, None) => Wanted::TabularIfFit,
        }
    }

    /// A built-in model, and its data.
    pub(crate) fn built_in_model(
        &self,
        data: &DataOptions,
        table: &TableOptions,
        seed: u64,
    ) -> Result<ModelAndData> {
        ensure_usage!(self.loss != Some(Loss::Own), "--loss own needs --model FILE.onnx");
        let wanted = self.wanted(data, table);
        ensure_usage!(
            wanted != Wanted::Tabular || self.init.is_none(),
            "a tabular model's weights fit only the columns of their own run: go on from that with --init-from"
        );
        ensure_usage!(
            wanted != Wanted::Tabular || data.roles.share_keys.is_empty(),
            "--share-keys needs a model with a sparse table, which tabular is not"
        );
        let load = if self.init.is_some() { load_for_weights } else { load_for_training };
        let TrainingData { schema, train, eval } = load(data, self.loss, wanted)?;
        Ok(ModelAndData { model: self.new_model(schema, &train, seed)?, train, eval })
    }

    fn new_model(&self, schema: Schema, train: &Source, seed: u64) -> Result<Model> {
        let choice = self.model.clone().unwrap_or_else(|| match schema.slots() {
            _ if schema.features().is_some() => ModelChoice::Tabular(None),
            0 => ModelChoice::Mlp(HiddenLayers::default()),
            _ => ModelChoice::Ctr(HiddenLayers::default()),
        });
        let classes = schema.class_names().len();
        let loss = self.loss.unwrap_or(match (&choice, classes) {
            (_, 0) => Loss::Mse,
            (ModelChoice::Ctr(_) | ModelChoice::Tabular(_), 2) => Loss::Bce,
            _ => Loss::CrossEntropy,
        });
        let architecture = match choice {
            ModelChoice::Mlp(hidden) => Architecture::Mlp { hidden },
            ModelChoice::Ctr(hidden) => {
                Architecture::Ctr(Ctr { hidden, table: Embeddings::new(&self.ctr, seed)? })
            }
            ModelChoice::Tabular(hidden) => {
                let outputs = if loss == Loss::CrossEntropy { classes } else { 1 };
                Architecture::Tabular(Tabular::new(hidden, train, classes, outputs)?)
            }
            ModelChoice::Onnx(_) => bail!("an ONNX model is not made from the data"),
        };
        let sampling = self.negative_rate.map(Sampling::new);
        self.checked(Model { architecture, loss, imported_table: None, sampling, schema })
    }

    /// An earlier run's model, unless these options ask for another.
    pub(crate) fn continued_model(&self, earlier: Model, imported: Option<&Network>) -> Result<Model> {
        let is_same = match (&self.model, &earlier.architecture) {
            (None, _) => true,
            (Some(ModelChoice::Mlp(asked)), Architecture::Mlp { hidden }) => asked == hidden,
            (Some(ModelChoice::Ctr(asked)), Architecture::Ctr(ctr)) => *asked == ctr.hidden,
            (Some(ModelChoice::Tabular(asked)), Architecture::Tabular(tabular)) => {
                asked.as_ref().is_none_or(|asked| *asked == tabular.hidden)
            }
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
