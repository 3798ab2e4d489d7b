//! The kinds of model, and their programs.

mod choice;
mod ctr;
mod embeddings;
pub mod export;
mod filling;
mod imported;
mod inputs;
mod layers;
mod own_loss;
mod sampling;
pub mod tabular;

use std::fmt;

use anyhow::{Context, Result, bail};
pub use ctr::Ctr;
use ctr::LINEAR_WEIGHT;
pub use embeddings::Embeddings;
pub use filling::history_places;
pub use inputs::{Inputs, gather};
pub use layers::Layer;
use layers::add_stack;
use oarlock_data::{Features, Loss, Schema, Source};
use oarlock_engine::{DType, Ops, Program, Var, VarType};
use oarlock_onnx::{Footprint, Network, Weight};
use sampling::Sampling;
use serde::{Deserialize, Serialize};
use tabular::Tabular;

use crate::config::HiddenLayers;

/// The program's variables that are fed or fetched.
pub const FEATURES: &str = "x";
pub const LABEL: &str = "label";
pub const ROW_WEIGHT: &str = "row_weight";
pub const LOGITS: &str = "logits";
pub const SLOTS: &str = "slots";
pub const COUNTS: &str = "counts";
/// The working set of a model's sparse table.
pub const TABLE: &str = "table";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Architecture {
    Mlp { hidden: HiddenLayers },
    Ctr(Ctr),
    Tabular(Tabular),
    Onnx(Box<Network>),
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mlp { hidden } => write!(f, "mlp:{hidden}"),
            Self::Ctr(ctr) => write!(f, "ctr:{}", ctr.hidden),
            Self::Tabular(tabular) => write!(f, "tabular:{}", tabular.hidden),
            Self::Onnx(network) => write!(f, "ONNX graph {:08x}", network.digest()),
        }
    }
}

/// Everything about a model but its weights.
#[derive(Clone, Serialize, Deserialize)]
pub struct Model {
    pub architecture: Architecture,
    pub loss: Loss,
    /// The sparse table of an imported model.
    #[serde(default, rename = "table", skip_serializing_if = "Option::is_none")]
    pub imported_table: Option<Embeddings>,
    /// Absent if the data has always had all its negative rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
    #[serde(flatten)]
    pub schema: Schema,
}

/// A model that is about to train, and the data that its schema fits.
pub struct ModelAndData {
    pub model: Model,
    pub train: Source,
    pub eval: Option<Source>,
}

impl ModelAndData {
    /// Fails at the first row with an id that an imported model cannot look up.
    pub fn checked(self) -> Result<Self> {
        [&self.train].into_iter().chain(&self.eval).try_for_each(|rows| self.model.check_ids(rows))?;
        Ok(self)
    }
}

impl Model {
    pub fn ctr(&self) -> Option<&Ctr> {
        match &self.architecture {
            Architecture::Ctr(ctr) => Some(ctr),
            _ => None,
        }
    }

    /// The tabular model, and what it reads.
    pub fn tabular(&self) -> Option<(&Tabular, &Features)> {
        match &self.architecture {
            Architecture::Tabular(tabular) => Some((tabular, self.schema.features()?)),
            _ => None,
        }
    }

    /// The model that is to score rows which were held out of the training data: by all its members, or by that
    /// `member` of a tabular model. Those rows lack as many negatives as the others do.
    pub fn for_held_out(&self, member: Option<usize>) -> Self {
        let mut model = Self { sampling: self.sampling.map(Sampling::as_trained), ..self.clone() };
        if let Architecture::Tabular(tabular) = &mut model.architecture {
            tabular.only = member;
        }
        model
    }

    /// The settings of the model's sparse table, if it has one.
    pub fn table(&self) -> Option<&Embeddings> {
        self.ctr().map(|ctr| &ctr.table).or(self.imported_table.as_ref())
    }

    pub fn network(&self) -> Option<&Network> {
        match &self.architecture {
            Architecture::Onnx(network) => Some(network),
            _ => None,
        }
    }

    /// Logits per row.
    pub fn outputs(&self) -> usize {
        match self.loss {
            Loss::CrossEntropy => self.schema.class_names().len(),
            Loss::Bce | Loss::Mse => 1,
            _ => self.network().map_or(1, Network::outputs),
        }
    }

    /// Whether the parts agree, as those of an edited file may not.
    pub fn is_consistent(&self) -> bool {
        let classes = self.schema.class_names().len();
        self.schema.is_consistent()
            && (self.table().is_some() || self.schema.slots() == 0)
            && match &self.architecture {
                Architecture::Tabular(it) => {
                    self.schema.features().is_some() && it.is_consistent(self.outputs())
                }
                _ => self.schema.features().is_none(),
            }
            && filling::fits_table(&self.schema, self.imported_table.as_ref())
            && self.sampling.is_none_or(|sampling| sampling.is_valid() && classes == 2)
            && self
                .network()
                .is_none_or(|it| self.schema.fits(&imported::inputs(it)) && it.outputs() == self.outputs())
            && match self.loss {
                Loss::CrossEntropy => classes >= 2,
                Loss::Bce => classes == 2,
                _ => classes == 0,
            }
            && (self.loss == Loss::Own) == self.network().is_some_and(Network::has_own_loss)
    }

    pub fn linear_layers(&self) -> Vec<Layer> {
        match &self.architecture {
            Architecture::Mlp { hidden } => layers::between(hidden, self.schema.width(), self.outputs()),
            Architecture::Ctr(ctr) => ctr.layers(self),
            Architecture::Tabular(_) | Architecture::Onnx(_) => Vec::new(),
        }
    }

    pub fn weights(&self) -> Vec<Weight> {
        if let Some(network) = self.network() {
            return network.weights().to_vec();
        }
        if let Some((tabular, features)) = self.tabular() {
            return tabular.weights(features);
        }
        let linear = (self.ctr().is_some() && self.schema.width() > 0)
            .then(|| layers::matrix(LINEAR_WEIGHT.into(), self.schema.width(), self.outputs()));
        self.linear_layers().into_iter().flat_map(Layer::weights).chain(linear).collect()
    }

    pub fn parameter_count(&self) -> usize {
        let all = || self.weights().iter().map(|weight| weight.shape.iter().product::<usize>()).sum();
        self.network().map_or_else(all, Network::parameter_count)
    }

    /// At least how many values a step holds for each row, and on each place beside the parameters.
    pub fn footprint(&self) -> Footprint {
        let per_row = || match self.tabular() {
            Some((tabular, features)) => tabular.values_per_row(features),
            None => self.linear_layers().iter().map(|layer| layer.outputs).sum(),
        };
        self.network().map_or_else(|| Footprint { per_row: per_row(), fixed: 0 }, Network::footprint)
    }

    /// Adds the way from the inputs to [`LOGITS`].
    pub fn add_logits(&self, program: &mut Program, trains: bool) -> Result<Var> {
        self.add_pulls(program, trains)?;
        let logits = match &self.architecture {
            Architecture::Mlp { .. } => {
                let features = self.add_features(program)?;
                add_stack(program, features, &self.linear_layers())?
            }
            Architecture::Ctr(ctr) => ctr.add_logits(self, program, trains)?,
            Architecture::Tabular(_) => {
                let logits = self.add_members(program)?;
                Tabular::add_mean(program, &logits)?
            }
            Architecture::Onnx(network) => network.add_logits(program)?,
        };
        let logits = self.add_shift(program, logits, trains)?;
        program.name(logits, LOGITS)?;
        Ok(logits)
    }

    fn add_features(&self, program: &mut Program) -> Result<Var> {
        program.input(FEATURES, VarType::rows(DType::F32, [self.schema.width()]))
    }

    fn add_shift(&self, program: &mut Program, logits: Var, trains: bool) -> Result<Var> {
        self.sampling.map_or(Ok(logits), |it| it.add_shift(program, logits, trains))
    }

    /// The logits of each member of a tabular model.
    fn add_members(&self, program: &mut Program) -> Result<Vec<Var>> {
        let ((tabular, features), fed) =
            (self.tabular().context("the model has no members")?, self.add_features(program)?);
        tabular.add_members(program, features, fed)
    }

    /// Adds the rows of the sparse table that an imported model reads, if it reads any.
    fn add_pulls(&self, program: &mut Program, trains: bool) -> Result<()> {
        let (Some(network), Some(table)) = (self.network(), &self.imported_table) else { return Ok(()) };
        filling::add_pulls(program, &self.schema, network.inputs(), table, trains)
    }

    /// Adds [`LABEL`] and each row's loss, for a model that has none of its own.
    fn add_loss(&self, program: &mut Program, trains: bool) -> Result<Var> {
        let dtype = if self.loss == Loss::CrossEntropy { DType::I64 } else { DType::F32 };
        let add_label = |program: &mut Program| program.input(LABEL, VarType::rows(dtype, []));
        let Some((tabular, _)) = self.tabular() else {
            let (logits, label) = (self.add_logits(program, trains)?, add_label(program)?);
            return self.compare(program, logits, label);
        };
        // Each member learns by itself, so that their errors differ and partly cancel.
        let (members, label, mut losses) = (self.add_members(program)?, add_label(program)?, Vec::new());
        for logits in members {
            let logits = self.add_shift(program, logits, trains)?;
            losses.push(self.compare(program, logits, label)?);
        }
        tabular.add_loss(program, &losses)
    }

    fn compare(&self, program: &mut Program, logits: Var, label: Var) -> Result<Var> {
        match self.loss {
            Loss::CrossEntropy => program.cross_entropy(logits, label),
            Loss::Bce => program.binary_cross_entropy(logits, label),
            Loss::Mse => program.squared_error(logits, label),
            _ => bail!("only an ONNX model can have its own loss"),
        }
    }
}
