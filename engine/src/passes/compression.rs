//! The settings of gradient compression, and how many elements they have a place send.

use anyhow::{Result, ensure};
use oarlock_ir::{Attributes, Op, VarType};
use oarlock_ops::step::{Selection, Sgd};

/// The share of a gradient that each stage of the ramp sends.
const RAMP: [f64; 4] = [1.0 / 4.0, 1.0 / 16.0, 1.0 / 64.0, 1.0 / 256.0];

/// Top-k gradient compression with momentum correction, known as DGC.
///
/// Each place applies momentum to its own gradients and totals the result. It sends the largest
/// totals, and forgets both their total and their momentum. The result is no longer one device's.
/// It needs SGD and the all-reduce strategy, with neither merged steps nor clipping.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Compression {
    sparsity: f64,
    dense_updates: u32,
    ramp_updates: u32,
    min_elements: usize,
}

impl Compression {
    /// Holds back this share of each gradient's elements, such as 0.999. At least one is sent.
    pub fn top_k(sparsity: f64) -> Self {
        Self { sparsity, dense_updates: 0, ramp_updates: 0, min_elements: 16_384 }
    }

    /// Sends everything in this many first updates, which are then those of plain SGD. Default: 0.
    pub fn dense_updates(self, dense_updates: u32) -> Self {
        Self { dense_updates, ..self }
    }

    /// Spends this many updates, after the dense ones, on sending 1/4, 1/16, 1/64 and 1/256 of the
    /// elements, unless the sparsity leaves more. Default: 0.
    pub fn ramp_updates(self, ramp_updates: u32) -> Self {
        Self { ramp_updates, ..self }
    }

    /// Leaves smaller gradients uncompressed, like sparse ones. Default: 16,384.
    pub fn min_elements(self, min_elements: usize) -> Self {
        Self { min_elements, ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let sparsity = self.sparsity;
        ensure!(
            (0.0..1.0).contains(&sparsity),
            "the sparsity must be at least 0 and below 1, but is {sparsity}"
        );
        Ok(())
    }

    pub(crate) fn applies_to(&self, gradient: &VarType) -> bool {
        !gradient.is_sparse() && gradient.width() >= self.min_elements.max(1)
    }

    /// The op that chooses what to send of `elements`, on each of `places` places over all ranks.
    pub(crate) fn select_op(&self, sgd: Sgd, elements: usize, places: usize) -> Op {
        // Without the nudge, 10 * (1 - 0.9) would round down to 0.
        let count = |share: f64| ((elements as f64 * share.max(1.0 - self.sparsity) + 1e-6) as usize).max(1);
        let selection = Selection {
            momentum: sgd.momentum,
            weight_decay: sgd.weight_decay / places as f64,
            dense_updates: self.dense_updates as usize,
            ramp_updates: self.ramp_updates as usize,
            counts: RAMP.into_iter().chain([0.0]).map(count).collect(),
        };
        selection.op("dgc_select")
    }
}
