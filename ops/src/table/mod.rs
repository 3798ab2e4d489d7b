//! Pulling from and pushing to the working set of a sparse table.
//!
//! A working set is one sequence of rows, so that its size may change from pass to pass without a
//! new plan. A batch names rows by position, in two levels of sequences: rows, then slots. The
//! gradient is selected rows by position, whose first two columns are show and click.

mod builder;
mod cvm;
pub(crate) mod merger;
mod pooled;
mod pull;
mod push;

use anyhow::{Result, ensure};
pub use builder::{PooledPull, SparseOps};
use oarlock_backend::{Growable, SparseRule};
use oarlock_ir::{DType, Layout, VarType};

use crate::Registry;

/// The height of a working set's gradient, which no position reaches.
const POSITIONS: usize = 1 << 31;
/// Show and click.
const COUNTS: usize = 2;
/// How many rows ahead of its work a loop prefetches.
const LOOKAHEAD: usize = 24;

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    [cvm::register, pooled::register, pull::register, push::register].iter().try_for_each(|add| add(registry))
}

/// Runs `$work` with the `embedx` width as a constant where it is a common one, which unrolls the
/// short loops over a row.
macro_rules! with_width {
    ($value:expr, |$width:ident| $work:expr) => {
        with_width!($value, |$width| $work, 4, 8, 16)
    };
    ($value:expr, |$width:ident| $work:expr, $($common:literal),*) => {
        match $value {
            $($common => oarlock_cpu::vectorized(#[inline(always)] || { let $width: usize = $common; $work }),)*
            $width => oarlock_cpu::vectorized(#[inline(always)] || $work),
        }
    };
}
use with_width;

fn gradient_type(rule: &SparseRule) -> VarType {
    VarType::new(DType::F32, Layout::SelectedRows { height: POSITIONS }, [rule.pulled_len()])
}

fn check_counts_type(counts: &VarType) -> Result<()> {
    let expected = VarType::rows(DType::F32, [COUNTS]);
    ensure!(*counts == expected, "each row's show and click must be {expected}, but are {counts}");
    Ok(())
}

pub(crate) fn check_positions(positions: &[i32], working_set: &Growable) -> Result<()> {
    let (rows, largest) = (working_set.rows(), positions.iter().fold(0, |most, &at| most.max(at as u32)));
    ensure!(
        positions.is_empty() || (largest as usize) < rows,
        "position {} is of a key that was not fed: the pass has {rows} keys",
        largest as i32
    );
    Ok(())
}
