use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

/// The distinct keys of a pass, in the order of their first use. A key's position among them is its
/// row of the working set, so a step finds rows without hashing.
#[derive(Clone, Debug, Default)]
pub struct PassKeys {
    keys: Vec<u64>,
    positions: FxHashMap<u64, i32>,
}

impl PassKeys {
    /// A pass with no keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds those of `keys` that are new, and returns the position of each.
    pub fn add(&mut self, keys: &[u64]) -> Result<Vec<i32>> {
        let add = |&key: &u64| {
            let next = i32::try_from(self.keys.len()).context("a pass holds at most 2^31 keys")?;
            Ok(*self.positions.entry(key).or_insert_with(|| {
                self.keys.push(key);
                next
            }))
        };
        keys.iter().map(add).collect()
    }

    /// The position of each of `keys`. One that was not added is an error.
    pub fn positions(&self, keys: &[u64]) -> Result<Vec<i32>> {
        let find = |key| self.positions.get(key).copied().with_context(|| format!("key {key} was not fed"));
        keys.iter().map(find).collect()
    }

    /// The keys, by position.
    pub fn keys(&self) -> &[u64] {
        &self.keys
    }
}
