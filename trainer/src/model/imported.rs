//! From the options and an ONNX file to a model, and its data.

use anyhow::Result;

use super::{Architecture, Loss, Model, ModelOptions};
use crate::console::{counted, ensure_usage};
use crate::data::{self, DataOptions, Source, TrainingData};
use crate::onnx::{self, Network, Opened};

impl ModelOptions {
    /// Reads the ONNX file, if one is named. A run that goes on from an earlier one can do without it.
    pub fn open_onnx(&self, data: &DataOptions, continues: bool) -> Result<Option<Opened>> {
        let path = self.onnx_file().filter(|path| !continues || path.exists());
        path.map(|path| onnx::open(path, &self.freeze, &|input| data::row_shape(data, input))).transpose()
    }

    /// An imported model, and its data.
    pub fn imported_model(
        &self,
        network: &Network,
        data: &DataOptions,
    ) -> Result<(Model, Source, Option<Source>)> {
        let outputs = network.outputs();
        let loss = self.loss.unwrap_or(if outputs == 1 { Loss::Bce } else { Loss::CrossEntropy });
        ensure_usage!(
            (loss == Loss::CrossEntropy) == (outputs > 1),
            "--loss {} does not fit a model with {} for each row: cross-entropy takes several, bce and mse one",
            crate::cli::spelling(&loss),
            counted(outputs, "output")
        );
        let TrainingData { schema, train, eval } =
            data::load_for_network(data, loss, network.inputs(), outputs)?;
        let architecture = Architecture::Onnx(Box::new(network.clone()));
        Ok((self.checked(Model { architecture, loss, schema })?, train, eval))
    }
}
