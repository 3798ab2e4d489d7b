//! The check's model whose rows meet.

use anyhow::Result;
use oarlock_engine::{BatchOps, Ops, Tensor, Var};

use super::kernels::{FEATURES, MEETING_ROWS, Net};

impl Net {
    pub(super) fn in_batch_negatives(&mut self) -> Result<Var> {
        let weight = self.parameter(&[FEATURES, FEATURES])?;
        let program = &mut self.program;
        let projected = program.matmul(self.x, weight)?;
        let all = program.tanh(projected).and_then(|own| program.all_rows(own, MEETING_ROWS))?;
        let scores = program.matmul_transposed(self.x, all, [false, true])?;
        let own = program.constant(&Tensor::vector((0..MEETING_ROWS as i64).collect()))?;
        program.own_rows(own).and_then(|own| program.cross_entropy(scores, own))
    }
}
