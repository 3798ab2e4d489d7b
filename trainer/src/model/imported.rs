//! From the options and an ONNX file to a model, and its data.

use std::path::PathBuf;

use anyhow::Result;

use super::{Architecture, Loss, Model, ModelOptions};
use crate::console::{counted, ensure_usage};
use crate::data::imported::ModelEnds;
use crate::data::{self, DataOptions, Source, TrainingData};
use crate::onnx::{self, Network, Opened};

impl ModelOptions {
    /// Reads the ONNX file, if one is named. A run that goes on from an earlier one can do without it.
    pub fn open_onnx(&self, data: &DataOptions, continues: bool) -> Result<Option<Opened>> {
        let path = self.onnx_file().filter(|path| !continues || path.exists());
        let row_shape = |input: &str| data::row_shape(data, input);
        let open = |path: &PathBuf| match continues {
            true => onnx::open_to_compare(path, &row_shape),
            false => onnx::open(path, &self.freeze, &row_shape),
        };
        path.map(open).transpose()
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
        let network = if loss == Loss::Mse { network.clone() } else { network.as_classifier()? };
        let ends = ModelEnds { inputs: network.inputs(), id_features: &network.id_features()?, outputs };
        let TrainingData { schema, train, eval } = data::load_for_network(data, loss, ends)?;
        let architecture = Architecture::Onnx(Box::new(network));
        let model = self.checked(Model { architecture, loss, schema })?;
        [&train].into_iter().chain(&eval).try_for_each(|rows| model.check_ids(rows))?;
        Ok((model, train, eval))
    }
}

impl Model {
    /// Fails at the first row with an id that an imported model cannot look up.
    pub fn check_ids(&self, data: &Source) -> Result<()> {
        self.network().map_or(Ok(()), |network| network.check_ids(&self.schema, data))
    }
}
