//! What the sparse ops' kernels share on every device.

use anyhow::{Result, bail};
use oarlock_ir::{DType, Layout, Op, VarType};

use crate::{KernelRequest, Lod, SparseRule};

pub fn working_set_type(rule: &SparseRule) -> VarType {
    VarType::new(DType::F32, Layout::Sequences { levels: 1, count: Some(1) }, [rule.row_len()])
}

/// A rule with the layout of this working set's rows.
pub fn layout_of(working_set: &VarType) -> Result<SparseRule> {
    let rule = working_set.width().checked_sub(SparseRule::new(0).row_len()).map(SparseRule::new);
    match rule.filter(|rule| *working_set == working_set_type(rule)) {
        Some(rule) => Ok(rule),
        None => bail!("expected a sparse table, found {working_set}"),
    }
}

/// The values that each slot pools to.
pub fn pooled_width(op: &Op, rule: &SparseRule) -> Result<usize> {
    Ok(if op.flag("use_counts")? { rule.pulled_len() } else { 1 + rule.width })
}

/// Refuses a batch in which some row has another number of slots.
pub fn check_slots(lod: &Lod, slots: usize) -> Result<()> {
    match lod.levels()[0].windows(2).map(|row| row[1] - row[0]).find(|&found| found != slots) {
        Some(found) => bail!("every row must have {slots} slots, but one has {found}"),
        None => Ok(()),
    }
}

pub fn push_op(rule: &SparseRule) -> Op {
    Op::new("push_sparse")
        .with("width", rule.width as i64)
        .with("rate", f64::from(rule.rate))
        .with("initial_squares", f64::from(rule.initial_squares))
        .with("bound", f64::from(rule.bound))
        .with("embedx_threshold", f64::from(rule.embedx_threshold))
}

/// As much of a push op's rule as an update needs.
pub fn rule_of(op: &Op) -> Result<SparseRule> {
    let mut rule = SparseRule::new(op.count("width")?);
    rule.rate = op.float("rate")? as f32;
    rule.initial_squares = op.float("initial_squares")? as f32;
    rule.bound = op.float("bound")? as f32;
    rule.embedx_threshold = op.float("embedx_threshold")? as f32;
    rule.validate().map(|()| rule)
}

/// What makes a push op's gradients descent directions summed over rows: minus its `scale`, and
/// with `by_rows` the batch's rows too.
pub fn push_scale(request: &KernelRequest<'_>) -> Result<f32> {
    let rows = if request.op().flag("by_rows")? { request.total_rows() as f64 } else { 1.0 };
    Ok((-request.op().float("scale")? * rows) as f32)
}

/// Replaces each of `own` by its combination with the same one of `other`, for a row of a few values.
///
/// It reads four values before it writes them. Otherwise the compiler, which cannot tell that the
/// two do not overlap, works on one at a time.
#[inline(always)]
pub fn combine_short(own: &mut [f32], other: &[f32], combine: impl Fn(f32, f32) -> f32) {
    let (other_blocks, other_rest) = other[..own.len()].as_chunks::<4>();
    let (blocks, rest) = own.as_chunks_mut::<4>();
    for (block, &other) in blocks.iter_mut().zip(other_blocks) {
        let own = *block;
        *block = std::array::from_fn(|lane| combine(own[lane], other[lane]));
    }
    rest.iter_mut().zip(other_rest).for_each(|(own, &other)| *own = combine(*own, other));
}
