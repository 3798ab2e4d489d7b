//! The sparse ops' attributes, read from an op.

use anyhow::Result;
use oarlock_ir::{Attributes, Lod, Op};
pub use oarlock_ops::sparse::layout_of;
use oarlock_ops::sparse::{Pooled, Push, SparseRule};

use crate::KernelRequest;

pub fn pooled_width(op: &Op, rule: &SparseRule) -> Result<usize> {
    Ok(Pooled::of(op)?.width(rule))
}

pub fn check_slots(lod: &Lod, slots: usize) -> Result<()> {
    Pooled { slots, mean: false, use_counts: false }.check_slots(lod)
}

pub fn rule_of(op: &Op) -> Result<SparseRule> {
    Push::of(op)?.rule()
}

pub fn push_scale(request: &KernelRequest<'_>) -> Result<f32> {
    Push::of(request.op())?.factor(request.total_rows())
}
