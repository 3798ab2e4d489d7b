//! Models that compute their own loss, the other outputs of imported models, and rows that meet.

use std::borrow::Cow;

use anyhow::{Context, Result};
use oarlock_data::Loss;
use oarlock_engine::{Program, Var};
use oarlock_messages::ensure_usage;
use oarlock_onnx::Network;

use super::{Architecture, Model, imported};

impl Model {
    /// Whether a row's result depends on the other rows of its batch in a way that needs the batch's size.
    pub fn rows_meet(&self) -> bool {
        self.network().is_some_and(Network::rows_meet)
    }

    /// The model for batches of exactly this many rows, on all ranks together. Only one whose rows meet differs.
    pub fn for_batch(&self, rows: usize) -> Cow<'_, Self> {
        let Some(network) = self.network().filter(|network| network.rows_meet()) else {
            return Cow::Borrowed(self);
        };
        let architecture = Architecture::Onnx(Box::new(network.for_batch(rows)));
        Cow::Owned(Self { architecture, ..self.clone() })
    }

    /// Adds the way from the inputs to the loss: one for each row or, for a model's own, perhaps one for the batch.
    pub fn add_objective(&self, program: &mut Program, trains: bool) -> Result<Var> {
        match self.network().filter(|_| self.loss == Loss::Own) {
            Some(network) => self.add_pulls(program, trains).and_then(|()| network.add_loss(program)),
            None => self.add_loss(program, trains),
        }
    }

    /// For a model with its own loss: one that reads the same data, and gives the prediction. There is none
    /// unless the data has a label column, and the prediction is one number for each row.
    pub fn ranker(&self) -> Option<Self> {
        let network = self.network().filter(|_| self.schema.label_name().is_some())?;
        let network =
            network.for_output(network.output_names().nth(1)?).ok().filter(|it| it.outputs() == 1)?;
        // It must do without an input that only it would read, as nothing fills that.
        self.schema.for_inputs(&imported::inputs(&network)).ok()?;
        Some(Self { architecture: Architecture::Onnx(Box::new(network)), ..self.clone() })
    }

    /// A model whose logits are the named output as it stands, and which reads only the inputs that lead there.
    pub fn for_output(&self, name: &str) -> Result<Self> {
        ensure_usage!(
            self.network().is_some(),
            "--output needs an ONNX model, but the run has {}",
            self.architecture
        );
        let trained = self.network().context("the model is not imported")?;
        // Only the trained output has odds to correct.
        let sampling = self.sampling.filter(|_| trained.output_names().next() == Some(name));
        ensure_usage!(
            sampling.is_none() || !trained.gives_probabilities(),
            "that output is not corrected for --negative-rate: leave out --output, to get true probabilities"
        );
        let network = trained.for_output(name)?;
        let schema = self.schema.for_inputs(&imported::inputs(&network))?;
        Ok(Self {
            architecture: Architecture::Onnx(Box::new(network)),
            loss: Loss::Own,
            sampling,
            schema,
            ..self.clone()
        })
    }
}
