//! Pulling and pushing by key, for callers that leave a pass's working set with the table.

use std::sync::PoisonError;

use anyhow::{Result, bail, ensure};
use oarlock_backend::host::{prefetch, zeros};

use crate::held::Held;
use crate::memory::AHEAD;
use crate::table::Table;

impl Table {
    /// Opens the pass that was fed, and keeps its working set for [`pull`](Self::pull) and
    /// [`push`](Self::push).
    pub fn begin_held(&self) -> Result<()> {
        let (mut held, mut state) = (self.held_mut(), self.state());
        let keys = state.next_pass()?.keys.clone();
        let len = keys.keys().len() * state.rule.row_len();
        if held.rows.len() < len {
            held.rows = zeros(len + len / 8);
        }
        state.begin(&mut held.rows[..len], true)?;
        held.keys = Some(keys);
        Ok(())
    }

    /// Show, click, `embed_w` and `embedx` for each of `keys`, with this pass's pushes so far. A key
    /// that was not fed is an error.
    pub fn pull(&self, keys: &[u64]) -> Result<Vec<f32>> {
        let (held, rule) = (self.held.read().unwrap_or_else(PoisonError::into_inner), &self.settings.rule);
        let positions = held.keys("pull")?.positions(keys)?;
        let mut pulled = vec![0.0; keys.len() * rule.pulled_len()];
        for (index, pulled) in pulled.chunks_exact_mut(rule.pulled_len()).enumerate() {
            prefetch_row(&held.rows, rule.row_len(), &positions, index + AHEAD);
            rule.pull(&held.rows[positions[index] as usize * rule.row_len()..][..rule.row_len()], pulled);
        }
        Ok(pulled)
    }

    /// Makes one update. `values` has show, click and the gradients of `embed_w` and `embedx` for each
    /// of `keys`; those of a repeated key are summed in order. Gradients are multiplied by `scale`,
    /// which is negative for descent: see [`SparseRule::push`](crate::SparseRule::push).
    ///
    /// A key that was not fed, or a value that is not finite, is an error, and nothing changes.
    pub fn push(&self, keys: &[u64], values: &[f32], scale: f32) -> Result<()> {
        let rule = &self.settings.rule;
        let (len, row_len) = (rule.pulled_len(), rule.row_len());
        let (count, given) = (keys.len(), values.len());
        ensure!(given == count * len, "a push to {count} keys has {} values, not {given}", count * len);
        ensure!(scale.is_finite(), "a push's scale must be finite, not {scale}");
        let mut held = self.held_mut();
        let pass = held.keys("push")?.clone();
        let Held { rows, merged, .. } = &mut *held;
        merged.merge(pass.keys().len(), &pass.positions(keys)?, values, len);
        // Without an early exit, this is vectorised.
        if merged.sums.iter().fold(false, |any, sum| any | !sum.is_finite()) {
            let index = merged.sums.iter().position(|sum| !sum.is_finite()).unwrap_or(0) / len;
            bail!("the push to key {} is not finite", pass.keys()[merged.positions[index] as usize]);
        }
        for (index, sums) in merged.sums.chunks_exact(len).enumerate() {
            prefetch_row(rows, row_len, &merged.positions, index + AHEAD);
            rule.push(&mut rows[merged.positions[index] as usize * row_len..][..row_len], sums, scale);
        }
        Ok(())
    }

    /// Stores the rows that were pushed to, and closes the pass that [`begin_held`](Self::begin_held) opened.
    pub fn end_held(&self) -> Result<()> {
        let mut held = self.held_mut();
        let len = held.keys("end a pass")?.keys().len() * self.settings.rule.row_len();
        self.end(&held.rows[..len], true)?;
        held.keys = None;
        Ok(())
    }
}

#[inline]
fn prefetch_row(rows: &[f32], row_len: usize, positions: &[i32], index: usize) {
    if let Some(&position) = positions.get(index) {
        prefetch(rows, position as usize * row_len);
        prefetch(rows, (position as usize + 1) * row_len - 1);
    }
}
