//! Pulling from and pushing to the working set of a sparse table.
//!
//! A working set is one sequence of rows, so that its size may change from pass to pass without a
//! new plan. A batch names rows by position, in two levels of sequences: rows, then slots. The
//! gradient is selected rows by position, whose first two columns are show and click.

pub(crate) mod cvm;
pub(crate) mod operands;
pub(crate) mod pooled;
pub(crate) mod pull;
pub(crate) mod push;
pub(crate) mod rule;

pub use cvm::Cvm;
pub use operands::{COUNTS, layout_of, working_set_type};
pub use pooled::Pooled;
pub use push::Push;
pub use rule::SparseRule;

pub(crate) const FAMILIES: &[fn(&mut oarlock_ir::Schemas) -> anyhow::Result<()>] =
    &[cvm::register, pooled::register, pull::register, push::register];
