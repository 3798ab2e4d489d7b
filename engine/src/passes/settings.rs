//! The settings of a training step, which the passes follow, and the names of the step's variables.

use anyhow::{Result, ensure};
use oarlock_ir::{Var, World};
use oarlock_ops::Optimizer;

use super::compression::Compression;

/// How the places' gradients meet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Every place gets the summed gradients and updates its own copy of the parameters.
    #[default]
    AllReduce,
    /// Each parameter has an owner, which alone gets its gradient and holds its optimizer state,
    /// and broadcasts it after the update.
    Reduce,
    /// Each place applies its own part of the gradients, so the copies drift apart.
    NoReduce,
}

/// What each row's loss is multiplied by, besides the row's weight.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum LossScale {
    /// One over the total weight of the update's rows, on all places and in all merged steps.
    #[default]
    Rows,
    /// This constant.
    Constant(f64),
}

/// What happens when a gradient is not finite. Either way, no place makes the update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnNonFinite {
    /// The step returns a [`NonFiniteGradient`](crate::NonFiniteGradient) error.
    #[default]
    Stop,
    /// The step is counted as skipped.
    Skip,
}

/// What the factors of a step's matrix products are rounded to. Weights, state and sums are `f32` either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Nothing.
    #[default]
    F32,
    /// The nearest bf16. That works on every device, and is faster on a processor with AMX or AVX-512 bf16.
    Bf16,
}

/// The settings of a training step.
#[derive(Clone, Debug)]
#[must_use]
pub struct Training {
    pub(crate) loss: Var,
    /// Whether the loss is one number for the whole batch.
    pub(crate) is_of_batch: bool,
    pub(crate) row_weights: Option<Var>,
    pub(crate) name: String,
    pub(crate) on_non_finite: OnNonFinite,
    pub(crate) optimizer: Optimizer,
    pub(crate) clip_norm: Option<f64>,
    pub(crate) strategy: Strategy,
    pub(crate) loss_scale: LossScale,
    pub(crate) precision: Precision,
    pub(crate) merge_steps: usize,
    pub(crate) fuse: bool,
    pub(crate) bucket_bytes: usize,
    pub(crate) compression: Option<Compression>,
    pub(crate) min_block_elements: usize,
    pub(crate) geo_steps: usize,
}

impl Training {
    /// Minimises the mean of `loss`, which is one `f32` for each row.
    pub fn new(loss: Var, optimizer: Optimizer) -> Self {
        Self {
            loss,
            is_of_batch: false,
            row_weights: None,
            name: "train".to_owned(),
            on_non_finite: OnNonFinite::default(),
            optimizer,
            clip_norm: None,
            strategy: Strategy::default(),
            loss_scale: LossScale::default(),
            precision: Precision::default(),
            merge_steps: 1,
            fuse: true,
            bucket_bytes: 4 << 20,
            compression: None,
            min_block_elements: 8192,
            geo_steps: 100,
        }
    }

    /// Minimises `loss`, which is one `f32` for the whole batch, such as a mean over its unmasked tokens plus a
    /// penalty on the weights.
    ///
    /// With merged steps it must be linear in the sums over rows that need a gradient, and each group starts
    /// with [`TrainStep::preview`](crate::TrainStep::preview).
    pub fn of_batch(loss: Var, optimizer: Optimizer) -> Self {
        Self { is_of_batch: true, ..Self::new(loss, optimizer) }
    }

    /// Weighs each row by an `f32` that is not negative. A weight of 0 masks its row, whose
    /// inputs must still be valid and finite.
    pub fn row_weights(self, weights: Var) -> Self {
        Self { row_weights: Some(weights), ..self }
    }

    /// Scales the gradients down, where needed, to this norm over all parameters.
    pub fn clip_norm(self, norm: f64) -> Self {
        Self { clip_norm: Some(norm), ..self }
    }

    /// Sets how gradients meet. Default: all-reduce.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// Sets the loss's scale. Default: by rows.
    pub fn loss_scale(self, loss_scale: LossScale) -> Self {
        Self { loss_scale, ..self }
    }

    /// Sets the precision of matrix products, forward and backward. Default: `f32`.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Communicates and updates once in this many steps, with the result of one batch of all their
    /// rows. Default: 1.
    pub fn merge_steps(self, merge_steps: usize) -> Self {
        Self { merge_steps, ..self }
    }

    /// Whether dense gradients share buckets, each with one collective and one optimizer op. The
    /// result is the same either way. Default: true.
    pub fn fuse(self, fuse: bool) -> Self {
        Self { fuse, ..self }
    }

    /// The size of a bucket; a larger gradient gets one to itself. Default: 4 MiB.
    pub fn bucket_bytes(self, bucket_bytes: usize) -> Self {
        Self { bucket_bytes, ..self }
    }

    /// Sends only the largest elements of large gradients. Default: all are sent.
    pub fn compress(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// With parameter servers, cuts a parameter into blocks of no fewer elements. Default: 8,192.
    pub fn min_block_elements(self, min_block_elements: usize) -> Self {
        Self { min_block_elements, ..self }
    }

    /// With parameter servers in geo mode, makes this many updates between exchanges. Default: 100.
    pub fn geo_steps(self, geo_steps: usize) -> Self {
        Self { geo_steps, ..self }
    }

    /// Sets what a gradient that is not finite leads to. Default: an error.
    pub fn on_non_finite(self, on_non_finite: OnNonFinite) -> Self {
        Self { on_non_finite, ..self }
    }

    /// Names the step's state in the scopes. Steps of one name share their optimizer state, update
    /// count, learning rate and merged rows; give independent optimizers different names.
    /// Default: `train`.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(self.merge_steps > 0, "the number of merged steps must be at least 1");
        ensure!(self.bucket_bytes > 0, "a bucket must hold at least 1 byte");
        ensure!(self.min_block_elements > 0, "a block must hold at least 1 element");
        ensure!(self.geo_steps > 0, "there must be at least 1 update between exchanges");
        if let Some(norm) = self.clip_norm {
            ensure!(
                norm > 0.0 && norm.is_finite(),
                "the norm to clip to must be positive and finite, but is {norm}"
            );
        }
        if let LossScale::Constant(scale) = self.loss_scale {
            ensure!((scale as f32).is_finite(), "the loss's scale must be finite, but is {scale}");
        }
        self.compression.iter().try_for_each(Compression::validate)?;
        self.optimizer.to_op().map(drop)
    }

    /// Whether an update's number of rows is known when its backward pass starts. If not, that pass
    /// gives sums over rows, and the gate divides them.
    pub(crate) fn knows_rows_early(&self, world: World) -> bool {
        self.merge_steps == 1 && world.size() == 1
    }

    pub(crate) fn variable(&self, role: &str) -> String {
        format!("{}@{role}", self.name)
    }

    pub(crate) fn state_of(&self, parameter: &str, role: &str) -> String {
        format!("{parameter}@{}.{role}", self.name)
    }

    pub(crate) fn verdict(&self) -> String {
        self.variable("VERDICT")
    }

    pub(crate) fn rate(&self) -> String {
        self.variable("RATE")
    }

    pub(crate) fn condition(&self) -> String {
        self.variable("MERGE_CONDITION")
    }
}
