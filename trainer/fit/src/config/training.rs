//! The configuration of a training run, and the conflicts among its parts.

use std::path::PathBuf;

use anyhow::Result;
use oarlock_data::{DataOptions, Loss};
use oarlock_messages::ensure_usage;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::model::ModelOptions;
use super::places::PlaceOptions;
use super::ranges;
use super::ranks::{ModeChoice, RankOptions, ServerOptions};
use super::saving::{RunOptions, TraceOptions};
use super::schedule::ScheduleOptions;
use super::table::TableOptions;

const MOST_MERGE_STEPS: u32 = 1 << 20;

/// Everything about a training run but its data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The model, and the weights that it starts from.
    pub model: ModelOptions,
    /// The upkeep of a click model's table.
    pub table: TableOptions,
    /// The rule of the updates.
    pub optimizer: Option<OptimizerChoice>,
    /// The learning rate, or its peak under a schedule.
    pub lr: Option<f64>,
    /// The momentum of SGD.
    pub momentum: Option<f64>,
    /// The L2 penalty, or AdamW's decoupled decay.
    pub weight_decay: Option<f64>,
    /// A gradient with a larger norm is scaled down to this one.
    pub clip_norm: Option<f64>,
    /// What the factors of matrix products are rounded to.
    pub precision: PrecisionChoice,
    /// The rows of a batch, over all places and ranks.
    pub batch: Option<usize>,
    /// How many batches' gradients make one update.
    pub merge_steps: u32,
    /// The number of passes over the data.
    pub epochs: Option<usize>,
    /// Training stops after this many updates.
    pub steps: Option<usize>,
    /// The share of the rows that is held out, to choose the weights that are kept. The tabular model holds out
    /// its own unless this is given.
    pub validation: Option<f64>,
    /// Training stops after this many evaluations of the held-out rows without gain.
    pub patience: Option<usize>,
    /// Decides the starting weights and the order of the rows.
    pub seed: u64,
    /// Keeps the rows in file order.
    pub no_shuffle: bool,
    /// What becomes of an update whose gradient is NaN or infinite.
    pub on_non_finite: NonFiniteChoice,
    /// Scores the evaluation data after each epoch, as a run with a folder always does.
    pub eval_each_epoch: bool,
    /// How the learning rate changes.
    pub schedule: ScheduleOptions,
    /// Where the work runs.
    pub places: PlaceOptions,
    /// How the places' gradients meet.
    pub strategy: StrategyChoice,
    /// Runs one collective for each gradient, instead of one for each bucket.
    pub no_fuse: bool,
    /// The size of a bucket of fused gradients.
    pub bucket_bytes: Option<usize>,
    /// The share of each large gradient that is held back until it has grown.
    pub dgc: Option<f64>,
    /// How many updates at the start hold nothing back.
    pub dgc_dense_steps: u32,
    /// Over how many more updates the share grows to `dgc`.
    pub dgc_ramp_steps: u32,
    /// The parameter servers, if any.
    pub servers: ServerOptions,
    /// The run's folder and its checkpoints.
    pub run: RunOptions,
    /// How this process meets the other ranks of its job.
    pub ranks: RankOptions,
    /// The timeline and the profile.
    pub trace: TraceOptions,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model: ModelOptions::default(),
            table: TableOptions::default(),
            optimizer: None,
            lr: None,
            momentum: None,
            weight_decay: None,
            clip_norm: None,
            precision: PrecisionChoice::F32,
            batch: None,
            merge_steps: 1,
            epochs: None,
            steps: None,
            validation: None,
            patience: None,
            seed: 0,
            no_shuffle: false,
            on_non_finite: NonFiniteChoice::Stop,
            eval_each_epoch: false,
            schedule: ScheduleOptions::default(),
            places: PlaceOptions::default(),
            strategy: StrategyChoice::AllReduce,
            no_fuse: false,
            bucket_bytes: None,
            dgc: None,
            dgc_dense_steps: 0,
            dgc_ramp_steps: 0,
            servers: ServerOptions::default(),
            run: RunOptions::default(),
            ranks: RankOptions::default(),
            trace: TraceOptions::default(),
        }
    }
}

/// An optimizer, as `torch.optim` defines it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Default,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
#[serde(rename_all = "kebab-case")]
pub enum OptimizerChoice {
    /// Stochastic gradient descent, with or without momentum.
    Sgd,
    /// Adagrad.
    Adagrad,
    /// Adam.
    #[default]
    Adam,
    /// Adam with decoupled weight decay.
    Adamw,
}

/// How the places' gradients meet.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum StrategyChoice {
    /// Every place gets their sum, and updates its own copy of the parameters.
    AllReduce,
    /// Each parameter's owner gets their sum, updates the parameter and broadcasts it.
    Reduce,
}

/// What the factors of matrix products are rounded to in training. Weights, state and sums stay `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum PrecisionChoice {
    /// Nothing.
    F32,
    /// The nearest bf16.
    Bf16,
}

/// What becomes of an update whose gradient is NaN or infinite.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum NonFiniteChoice {
    /// Training fails.
    Stop,
    /// The update is left out, and counted.
    Skip,
}

impl Config {
    /// Refuses numbers out of range and options that conflict, without opening a file.
    pub fn check(&self, data: &DataOptions) -> Result<()> {
        self.check_for_launch(data, false)
    }

    /// Like [`check`](Self::check), for a launcher that may be about to start servers and add their addresses.
    pub fn check_for_launch(&self, data: &DataOptions, starts_servers: bool) -> Result<()> {
        self.check_ranges()?;
        self.model.check()?;
        self.table.check()?;
        self.schedule.check()?;
        self.places.check()?;
        self.run.check()?;
        self.ranks.check()?;
        ensure_usage!(
            data.positive.is_empty() || self.model.loss != Some(Loss::Mse),
            "--positive makes two classes, but --loss mse fits a number: use --loss bce"
        );
        ensure_usage!(
            !self.no_shuffle || data.shuffle_rows.is_none(),
            "--no-shuffle cannot be used with --shuffle-rows"
        );
        ensure_usage!(
            !self.no_fuse || self.bucket_bytes.is_none(),
            "--no-fuse cannot be used with --bucket-bytes"
        );
        ensure_usage!(
            self.dgc.is_none() || self.clip_norm.is_none(),
            "--dgc cannot be used with --clip-norm"
        );
        ensure_usage!(
            self.dgc.is_some() || (self.dgc_dense_steps == 0 && self.dgc_ramp_steps == 0),
            "--dgc-dense-steps and --dgc-ramp-steps need --dgc"
        );
        ensure_usage!(
            self.ranks.min_ranks.is_none() || self.dgc.is_none(),
            "--min-ranks cannot be used with --dgc: the gradients that a rank holds back would be lost with it"
        );
        ensure_usage!(
            self.ranks.min_ranks.is_none() || self.servers.sync_mode != Some(ModeChoice::Geo),
            "--min-ranks cannot be used with --sync-mode geo: what a rank has not yet sent would be lost with it"
        );
        self.optimizer.map_or(Ok(()), |optimizer| self.check_optimizer(optimizer))?;
        self.check_servers(starts_servers || self.servers.are_any())
    }

    fn check_ranges(&self) -> Result<()> {
        ranges::non_negative("--lr", self.lr)?;
        ranges::non_negative("--momentum", self.momentum)?;
        ranges::non_negative("--weight-decay", self.weight_decay)?;
        ranges::positive("--clip-norm", self.clip_norm)?;
        ranges::count("--batch", self.batch)?;
        ranges::within("--merge-steps", Some(self.merge_steps), 1..=MOST_MERGE_STEPS)?;
        ranges::count("--epochs", self.epochs)?;
        ranges::fraction("--validation", self.validation)?;
        ranges::count("--patience", self.patience)?;
        ranges::count("--bucket-bytes", self.bucket_bytes)?;
        ranges::fraction("--dgc", self.dgc)
    }

    fn check_servers(&self, has_servers: bool) -> Result<()> {
        self.servers.check(has_servers)?;
        ensure_usage!(
            !has_servers || (self.strategy == StrategyChoice::AllReduce && self.dgc.is_none()),
            "with parameter servers the gradients meet there: --strategy reduce and --dgc do not apply"
        );
        Ok(())
    }

    /// An optimizer that was not named is known only once any earlier run has been opened.
    pub(crate) fn check_optimizer(&self, optimizer: OptimizerChoice) -> Result<()> {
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

    /// The files and folders that training reads, but for those of an earlier run.
    pub(crate) fn inputs(&self, data: &DataOptions) -> Vec<PathBuf> {
        let rows =
            [&data.data, &data.eval_data].into_iter().flatten().filter_map(|data| Some(data.path()?.into()));
        rows.chain(self.model.init.iter().chain(self.model.onnx_file()).cloned()).collect()
    }
}
