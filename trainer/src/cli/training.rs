//! The options that `train` and `graph` share.

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::data::DataOptions;
use super::numbers::{count, fraction, non_negative, positive};
use crate::console::ensure_usage;
use crate::model::{Loss, ModelOptions};
use crate::places::PlaceOptions;
use crate::ranks::ServerOptions;
use crate::schedule::ScheduleOptions;
use crate::sparse::TableOptions;

const MOST_MERGE_STEPS: i64 = 1 << 20;

#[derive(Args)]
pub struct TrainingOptions {
    #[command(flatten)]
    pub data: DataOptions,

    #[command(flatten)]
    pub model: ModelOptions,
    #[command(flatten)]
    pub table: TableOptions,

    /// As torch.optim defines it [default: adam]
    #[arg(long, value_enum, help_heading = "Training")]
    pub optimizer: Option<OptimizerChoice>,
    /// Learning rate [default: 0.01 for adagrad, else 0.001]
    #[arg(long, value_parser = non_negative, help_heading = "Training")]
    pub lr: Option<f64>,
    /// For sgd only [default: 0]
    #[arg(long, value_parser = non_negative, help_heading = "Training")]
    pub momentum: Option<f64>,
    /// L2 penalty, or decoupled decay for adamw [default: 0.01 for adamw, else 0]
    #[arg(long, value_parser = non_negative, help_heading = "Training")]
    pub weight_decay: Option<f64>,
    /// Scale the gradient down to this norm when it is larger
    #[arg(long, value_parser = positive, help_heading = "Training")]
    pub clip_norm: Option<f64>,
    /// Rows per batch, over all places and ranks [default: 64; for ctr 256, or less on small data]
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Training")]
    pub batch: Option<usize>,
    /// Merge the gradients of K batches into each update
    #[arg(long, value_name = "K", default_value_t = 1, help_heading = "Training")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MOST_MERGE_STEPS))]
    pub merge_steps: u32,
    /// Passes over the data [default: 20; for ctr 1; or as many as --steps needs]
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Training")]
    pub epochs: Option<usize>,
    /// Stop after this many updates
    #[arg(long, value_name = "N", help_heading = "Training")]
    pub steps: Option<usize>,
    /// Decides the starting weights and the order of the rows
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Training")]
    pub seed: u64,
    /// Keep the rows in file order
    #[arg(long, conflicts_with = "shuffle_rows", help_heading = "Training")]
    pub no_shuffle: bool,
    /// What to do with an update whose gradient is NaN or infinite
    #[arg(long, value_enum, value_name = "ACTION", help_heading = "Training")]
    #[arg(default_value_t = NonFiniteChoice::Stop)]
    pub on_non_finite: NonFiniteChoice,

    #[command(flatten)]
    pub schedule: ScheduleOptions,

    #[command(flatten)]
    pub places: PlaceOptions,
    /// How the places' gradients meet
    #[arg(long, value_enum, default_value_t = StrategyChoice::AllReduce, help_heading = "Places")]
    pub strategy: StrategyChoice,
    /// One collective per gradient instead of one per bucket
    #[arg(long, help_heading = "Places")]
    pub no_fuse: bool,
    /// Size of a bucket of fused gradients [default: 4 MiB]
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "no_fuse", help_heading = "Places")]
    pub bucket_bytes: Option<usize>,
    /// Hold back this share of each large gradient, such as 0.999, until it has grown; needs sgd
    #[arg(long, value_name = "SPARSITY", value_parser = fraction, help_heading = "Compression")]
    #[arg(conflicts_with = "clip_norm")]
    pub dgc: Option<f64>,
    /// Hold nothing back in the first N updates
    #[arg(long, value_name = "N", default_value_t = 0, requires = "dgc", help_heading = "Compression")]
    pub dgc_dense_steps: u32,
    /// Then reach the sparsity over N updates
    #[arg(long, value_name = "N", default_value_t = 0, requires = "dgc", help_heading = "Compression")]
    pub dgc_ramp_steps: u32,

    #[command(flatten)]
    pub servers: ServerOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OptimizerChoice {
    Sgd,
    Adagrad,
    #[default]
    Adam,
    Adamw,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum StrategyChoice {
    AllReduce,
    Reduce,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum NonFiniteChoice {
    Stop,
    Skip,
}

impl TrainingOptions {
    /// Refuses the conflicts that depend on an option's value, which clap cannot express.
    pub fn check(&self) -> Result<()> {
        ensure_usage!(
            self.data.positive.is_empty() || self.model.loss != Some(Loss::Mse),
            "--positive makes two classes, but --loss mse fits a number: use --loss bce"
        );
        self.schedule.check()?;
        self.optimizer.map_or(Ok(()), |optimizer| self.check_optimizer(optimizer))
    }

    /// An optimizer that was not named is known only once any earlier run has been opened.
    pub fn check_optimizer(&self, optimizer: OptimizerChoice) -> Result<()> {
        ensure_usage!(
            self.momentum.is_none() || optimizer == OptimizerChoice::Sgd,
            "--momentum needs --optimizer sgd: the other optimizers do not use it"
        );
        let can_compress = matches!(
            (optimizer, self.strategy, self.merge_steps),
            (OptimizerChoice::Sgd, StrategyChoice::AllReduce, 1)
        );
        ensure_usage!(
            self.dgc.is_none() || can_compress,
            "--dgc needs --optimizer sgd, and goes with neither --strategy reduce nor --merge-steps"
        );
        Ok(())
    }
}
