//! The sparse table's ops as methods of a program.

use anyhow::Result;
use oarlock_ir::{Attributes, DType, Layout, Op, Program, Var, VarType};

use super::ops::Ops;
use crate::nn::Pooling;
use crate::sparse::{Cvm, Pooled, Push, SparseRule, working_set_type};

/// How [`SparseOps::pull_pooled`] turns each slot's keys into features.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct PooledPull {
    slots: usize,
    pooling: Pooling,
    use_counts: bool,
}

impl PooledPull {
    /// Sums `embed_w` and `embedx` over each of this many slots.
    pub fn new(slots: usize) -> Self {
        Self { slots, pooling: Pooling::Sum, use_counts: false }
    }

    /// Sets how a slot's rows combine. Default: their sum.
    pub fn pooling(self, pooling: Pooling) -> Self {
        Self { pooling, ..self }
    }

    /// Puts the two features of [`SparseOps::cvm`] in front of each slot's values. Default: false.
    pub fn use_counts(self, use_counts: bool) -> Self {
        Self { use_counts, ..self }
    }
}

impl SparseOps for Program {}

/// The ops of a pass-based sparse table, as methods of a [`Program`].
///
/// Training needs `counts`: `f32` rows of show and click, normally a row's weight and its weight
/// times its label. Evaluation passes `None`.
pub trait SparseOps: Ops {
    /// Declares a table's working set. Training pushes its gradient by `rule`, whatever the
    /// optimizer: repeats of a key are added over all places first, and nothing is clipped.
    fn sparse_table(&mut self, name: &str, rule: &SparseRule) -> Result<Var> {
        rule.validate()?;
        self.program().declare_table(name, working_set_type(rule), Push::new(rule).op("push_sparse"))
    }

    /// Declares the input that holds each key's position in its pass: `i32`, with a LoD of two
    /// levels, for the rows and for their slots. A slot may be empty.
    fn slots_input(&mut self, name: &str) -> Result<Var> {
        self.program().input(name, VarType::new(DType::I32, Layout::Sequences { levels: 2, count: None }, []))
    }

    /// Show, click, `embed_w` and `embedx` for each of `positions`, under their LoD. To train, the
    /// result must reach the loss through one [`cvm`](Self::cvm).
    fn pull_sparse(&mut self, table: Var, positions: Var) -> Result<Var> {
        self.program().apply(Op::new("pull_sparse"), &[table, positions])
    }

    /// With `use_counts`, turns the first two columns into `ln(show + 1)` and
    /// `ln(click + 1) - ln(show + 1)`; without, drops them. The backward pass gives those columns
    /// `counts` in place of a gradient.
    fn cvm(&mut self, pulled: Var, counts: Option<Var>, use_counts: bool) -> Result<Var> {
        let inputs: Vec<Var> = [pulled].into_iter().chain(counts).collect();
        self.program().apply(Cvm { use_counts }.op("cvm"), &inputs)
    }

    /// Pull, pooling and CVM in one op. Each row gets `[slots, 1 + width]` values, `embed_w` first,
    /// or two more for each slot with counts. An empty slot gives zeros.
    fn pull_pooled(
        &mut self,
        table: Var,
        positions: Var,
        counts: Option<Var>,
        how: PooledPull,
    ) -> Result<Var> {
        let op = Pooled { slots: how.slots, mean: how.pooling == Pooling::Mean, use_counts: how.use_counts }
            .op("pull_pooled");
        let inputs: Vec<Var> = [table, positions].into_iter().chain(counts).collect();
        self.program().apply(op, &inputs)
    }
}
