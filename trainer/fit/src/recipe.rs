//! The optimizer and the batch: as given, else as in the run that this one continues, else the default.

use anyhow::Result;
use oarlock_data::{Loss, Source};
use oarlock_engine::Optimizer;
use oarlock_messages::ensure_usage;
use serde::{Deserialize, Serialize};

use crate::config::{Config, OptimizerChoice};
use crate::model::Model;
use crate::model::tabular::size;

const DENSE_BATCH: usize = 64;
const DENSE_EPOCHS: usize = 20;
const CTR_BATCHES: std::ops::RangeInclusive<usize> = 16..=256;
/// A click model sees each row once, as it soon learns ids by heart. On small data its batch shrinks,
/// and then its epochs grow, until it makes about this many updates.
const CTR_UPDATES: usize = 100;
/// An amount, or a table of measurements with a code among them, must be fitted closely. That takes
/// more updates than ranking clicks does.
const CLOSE_FIT_UPDATES: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub optimizer: OptimizerChoice,
    pub lr: f64,
    pub momentum: f64,
    pub weight_decay: f64,
    pub clip_norm: Option<f64>,
    pub batch: usize,
    /// Adam then forgets sooner, and an embedding's rows change only when they are used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tabular: bool,
}

impl Recipe {
    /// The optimizers' defaults are those of `torch.optim`.
    pub fn choose(config: &Config, earlier: Option<&Self>, model: &Model, rows: usize) -> Result<Self> {
        let is_tabular = model.tabular().is_some();
        let usual = if is_tabular { OptimizerChoice::Adamw } else { OptimizerChoice::default() };
        let optimizer = config.optimizer.or(earlier.map(|earlier| earlier.optimizer)).unwrap_or(usual);
        let tabular_lr = size::learning_rate(model.loss == Loss::Mse);
        config.check_optimizer(optimizer)?;
        let alike = earlier.filter(|earlier| earlier.optimizer == optimizer);
        let (lr, momentum, weight_decay) = match (alike, optimizer) {
            (Some(earlier), _) => (earlier.lr, earlier.momentum, earlier.weight_decay),
            (None, OptimizerChoice::Adamw) if is_tabular => (tabular_lr, 0.0, size::WEIGHT_DECAY),
            (None, OptimizerChoice::Adam) if is_tabular => (tabular_lr, 0.0, 0.0),
            (None, OptimizerChoice::Adagrad) => (0.01, 0.0, 0.0),
            (None, OptimizerChoice::Adamw) => (0.001, 0.0, 0.01),
            (None, _) => (0.001, 0.0, 0.0),
        };
        let batch = match model.table() {
            Some(_) => 1 << (rows / CTR_UPDATES).clamp(*CTR_BATCHES.start(), *CTR_BATCHES.end()).ilog2(),
            None if is_tabular => size::batch(rows),
            None => DENSE_BATCH,
        };
        let recipe = Self {
            optimizer,
            lr: config.lr.unwrap_or(lr),
            momentum: config.momentum.unwrap_or(momentum),
            weight_decay: config.weight_decay.unwrap_or(weight_decay),
            clip_norm: config.clip_norm.or(earlier.and_then(|earlier| earlier.clip_norm)),
            batch: config.batch.or(earlier.map(|earlier| earlier.batch)).unwrap_or(batch),
            is_tabular,
        };
        ensure_usage!(recipe.batch > 0, "the earlier run's batch is 0: give --batch");
        Ok(recipe)
    }

    pub fn optimizer(&self) -> Optimizer {
        let optimizer = match self.optimizer {
            OptimizerChoice::Sgd => Optimizer::sgd(self.lr).momentum(self.momentum),
            OptimizerChoice::Adagrad => Optimizer::adagrad(self.lr),
            OptimizerChoice::Adam => Optimizer::adam(self.lr),
            OptimizerChoice::Adamw => Optimizer::adamw(self.lr),
        };
        let optimizer = match self.optimizer {
            OptimizerChoice::Adam | OptimizerChoice::Adamw if self.is_tabular => {
                optimizer.betas(0.9, 0.95).lazy(true)
            }
            _ => optimizer,
        };
        optimizer.weight_decay(self.weight_decay)
    }

    /// The names of the values that the optimizer keeps for each weight.
    pub fn optimizer_state(&self) -> &'static [&'static str] {
        self.optimizer().state_names()
    }
}

/// The number of epochs, unless `--steps` alone says how far to go.
pub fn planned_epochs(config: &Config, model: &Model, recipe: &Recipe, data: &Source) -> usize {
    let rows = data.rows();
    let is_tuned = config.batch.is_some() || config.model.init_from.is_some();
    let needs_close_fit = model.schema.amount_spread().is_some() || model.schema.has_only_guessed_ids();
    config.epochs.unwrap_or(match model.table() {
        None if recipe.is_tabular => size::epochs(rows),
        None => DENSE_EPOCHS,
        Some(table) if table.cvm || is_tuned => 1,
        Some(_) if needs_close_fit && data.has_only_categories() => {
            (CLOSE_FIT_UPDATES * recipe.batch).div_ceil(rows).min(DENSE_EPOCHS)
        }
        Some(_) => (CTR_UPDATES * CTR_BATCHES.start()).div_ceil(rows).min(DENSE_EPOCHS),
    })
}
