//! The click model: a linear part and a network, over pooled slots and dense columns.

use anyhow::Result;
use oarlock_engine::{DType, Init, Ops, PooledPull, Pooling, Program, SparseOps, SparseRule, Var, VarType};
use oarlock_messages::ensure_usage;
use serde::{Deserialize, Serialize};

use super::layers::{self, Layer, add_stack};
use super::{COUNTS, FEATURES, Model, SLOTS, TABLE};
use crate::config::{CtrOptions, HiddenLayers, SlotPooling};

/// The dense columns' weights in the linear part.
pub const LINEAR_WEIGHT: &str = "linear.weight";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ctr {
    pub hidden: HiddenLayers,
    pub width: u16,
    pub pooling: SlotPooling,
    pub cvm: bool,
    pub sparse_lr: f32,
    pub embedx_threshold: f32,
    pub embedx_range: f32,
    pub table_seed: u64,
    pub table_decay: f32,
    pub table_max_keys: Option<usize>,
}

impl Ctr {
    pub fn new(hidden: HiddenLayers, options: &CtrOptions, seed: u64) -> Result<Self> {
        let defaults = Self {
            hidden,
            width: options.embedding_width.unwrap_or(8),
            pooling: options.pooling.unwrap_or(SlotPooling::Sum),
            cvm: options.cvm,
            sparse_lr: 0.05,
            embedx_threshold: 0.0,
            embedx_range: 0.05,
            table_seed: seed,
            table_decay: 0.98,
            table_max_keys: None,
        };
        defaults.continued(options)
    }

    /// This model with the options that may change from one run to the next.
    pub fn continued(self, options: &CtrOptions) -> Result<Self> {
        let kept = [
            ("--embedding-width", options.embedding_width.is_none_or(|width| width == self.width)),
            ("--pooling", options.pooling.is_none_or(|pooling| pooling == self.pooling)),
            ("--cvm", self.cvm || !options.cvm),
        ];
        for (option, is_kept) in kept {
            ensure_usage!(is_kept, "{option} differs from the earlier run's, whose model cannot change");
        }

        let given = |option: Option<f64>, earlier: f32| option.map_or(earlier, |value| value as f32);
        Ok(Self {
            sparse_lr: given(options.sparse_lr, self.sparse_lr),
            embedx_threshold: given(options.embedx_threshold, self.embedx_threshold),
            table_decay: given(options.table_decay, self.table_decay),
            table_max_keys: options.table_max_keys.or(self.table_max_keys),
            ..self
        })
    }

    pub fn rule(&self) -> SparseRule {
        let mut rule = SparseRule::new(self.width.into());
        (rule.rate, rule.seed) = (self.sparse_lr, self.table_seed);
        (rule.embedx_threshold, rule.embedx_range) = (self.embedx_threshold, self.embedx_range);
        rule
    }

    /// Where `embed_w` stands among a slot's pooled values, after any features of the counts.
    pub fn embed_w_column(&self) -> usize {
        if self.cvm { 2 } else { 0 }
    }

    pub fn pooled_width(&self) -> usize {
        self.embed_w_column() + 1 + usize::from(self.width)
    }

    /// The network reads the pooled slots, then the dense columns.
    pub fn layers(&self, model: &Model) -> Vec<Layer> {
        layers::between(
            &self.hidden,
            model.schema.slots() * self.pooled_width() + model.schema.width(),
            model.outputs(),
        )
    }

    pub(super) fn add_logits(&self, model: &Model, program: &mut Program, trains: bool) -> Result<Var> {
        let (slots, dense) = (model.schema.slots(), model.schema.width());
        let (mut joined, mut linear_terms) = (Vec::new(), Vec::new());
        let table = program.sparse_table(TABLE, &self.rule())?;
        let positions = program.slots_input(SLOTS)?;
        let counts = trains.then(|| program.input(COUNTS, VarType::rows(DType::F32, [2]))).transpose()?;
        if slots > 0 {
            let pooling = if self.pooling == SlotPooling::Mean { Pooling::Mean } else { Pooling::Sum };
            let how = PooledPull::new(slots).pooling(pooling).use_counts(self.cvm);
            let pooled = program.pull_pooled(table, positions, counts, how)?;
            // One weight per key cannot speak for several classes, so there only the network reads it.
            if model.outputs() == 1 {
                let column = self.embed_w_column() as i64;
                let weights = program.slice(pooled, 2, column, column + 1, 1)?;
                linear_terms.push(program.reduce_sum(weights, &[1], false)?);
            }
            joined.push(program.reshape(pooled, &[slots * self.pooled_width()])?);
        }
        if dense > 0 {
            let features = program.input(FEATURES, VarType::rows(DType::F32, [dense]))?;
            let weight = program.parameter(LINEAR_WEIGHT, [dense, model.outputs()], Init::Zeros)?;
            linear_terms.push(program.matmul(features, weight)?);
            joined.push(features);
        }
        let input = if let [only] = joined[..] { only } else { program.concat(&joined, 1)? };
        let network = add_stack(program, input, &self.layers(model))?;
        linear_terms.into_iter().try_fold(network, |sum, term| program.add(sum, term))
    }
}
