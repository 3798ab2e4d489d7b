//! What a table has been told about its rows, their eviction and its size.

use oarlock_backend::SparseRule;

/// The choices that a [`TableBuilder`](crate::TableBuilder) has gathered. Its methods explain them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The rows' layout and update rule.
    pub rule: SparseRule,
    /// What show and click are multiplied by for each day that passes.
    pub decay: f32,
    /// The score below which shrinking evicts a key.
    pub shrink_score: f32,
    /// The most days that a key may go unseen and still survive shrinking.
    pub shrink_unseen_days: u32,
    /// The most keys that the table holds.
    pub max_keys: Option<u64>,
    /// The bytes past which rows move to disk.
    pub memory_budget: Option<u64>,
}
