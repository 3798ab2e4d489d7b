//! How a model's sparse table is laid out, pooled and trained.

use anyhow::Result;
use oarlock_engine::{DType, PooledPull, Pooling, Program, SparseOps, SparseRule, Var, VarType};
use oarlock_messages::ensure_usage;
use serde::{Deserialize, Serialize};

use super::{COUNTS, TABLE};
use crate::config::{CtrOptions, SlotPooling};

/// The settings of a model's sparse table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Embeddings {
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

/// A table in a program.
pub struct Declared {
    table: Var,
    counts: Option<Var>,
}

impl Embeddings {
    pub fn new(options: &CtrOptions, seed: u64) -> Result<Self> {
        let defaults = Self {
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

    /// These settings with the options that may change from one run to the next.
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

    /// Adds [`TABLE`] and, for training, [`COUNTS`].
    pub(super) fn declare(&self, program: &mut Program, trains: bool) -> Result<Declared> {
        let table = program.sparse_table(TABLE, &self.rule())?;
        let counts = trains.then(|| program.input(COUNTS, VarType::rows(DType::F32, [2]))).transpose()?;
        Ok(Declared { table, counts })
    }

    /// Adds the input `keys`, with this many slots in a row, and gives their pooled rows.
    pub(super) fn pull(
        &self,
        program: &mut Program,
        from: &Declared,
        keys: &str,
        slots: usize,
    ) -> Result<Var> {
        let positions = program.slots_input(keys)?;
        let pooling = if self.pooling == SlotPooling::Mean { Pooling::Mean } else { Pooling::Sum };
        let how = PooledPull::new(slots).pooling(pooling).use_counts(self.cvm);
        program.pull_pooled(from.table, positions, from.counts, how)
    }
}
