//! The types of what the sparse table's ops read and write.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{DType, Layout, VarType};

use super::rule::SparseRule;

/// The height of a working set's gradient, which no position reaches.
const POSITIONS: usize = 1 << 31;

/// The columns that hold show and click.
pub const COUNTS: usize = 2;

/// The type of a working set with rows of this rule.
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

pub(crate) fn gradient_type(rule: &SparseRule) -> VarType {
    VarType::new(DType::F32, Layout::SelectedRows { height: POSITIONS }, [rule.pulled_len()])
}

pub(crate) fn check_counts_type(counts: &VarType) -> Result<()> {
    let expected = VarType::rows(DType::F32, [COUNTS]);
    ensure!(*counts == expected, "each row's show and click must be {expected}, but are {counts}");
    Ok(())
}
