//! What the engine knows of a pass-based sparse table.

mod keys;

use anyhow::Result;
pub use keys::PassKeys;
use oarlock_ops::sparse::SparseRule;

/// Rows under 64-bit keys, of which training uses one pass's at a time.
///
/// A pass is fed, begun and ended, in that order. The next pass may be fed from another thread
/// while this one is open, and still begins with this one's updates. Any other order is an error.
///
/// Rows travel as a *working set*: [`SparseRule::row_len`] values for each key, in the keys' order.
pub trait SparseTable: Send + Sync + 'static {
    /// The rows' layout and update rule.
    fn rule(&self) -> SparseRule;

    /// Readies the rows of a pass. `date` counts days from 1970; `None` keeps the table's.
    fn feed_pass(&self, keys: &PassKeys, date: Option<u32>) -> Result<()>;

    /// Opens the pass that was fed, and writes its working set. A new key gets a fresh row.
    fn begin_pass(&self, working_set: &mut [f32]) -> Result<()>;

    /// Stores those rows of the working set that were pushed to, and closes the pass.
    fn end_pass(&self, working_set: &[f32]) -> Result<()>;

    /// Writes a working set for evaluation, as of the last pass that ended. It changes nothing.
    fn read(&self, keys: &PassKeys, working_set: &mut [f32]) -> Result<()>;
}
