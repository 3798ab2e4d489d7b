//! Numbers from the environment that change how data is read, and never what is read.

use anyhow::{Context, Result};

/// Parsed rows are kept in memory up to this size.
pub const KEPT_BYTES: &str = "OARLOCK_DATA_BYTES";
pub const BLOCK_BYTES: &str = "OARLOCK_BLOCK_BYTES";
pub const THREADS: &str = "OARLOCK_READ_THREADS";

#[cfg(test)]
thread_local! {
    /// Tests share their process's environment.
    pub static OVERRIDES: std::cell::RefCell<Vec<(&'static str, usize)>> = Default::default();
}

pub fn get(variable: &str) -> Result<Option<usize>> {
    #[cfg(test)]
    if let Some((_, value)) = OVERRIDES.with_borrow(|all| all.iter().copied().find(|pair| pair.0 == variable))
    {
        return Ok(Some(value));
    }
    let Some(text) = std::env::var_os(variable) else { return Ok(None) };
    let value = text.to_str().and_then(|text| text.parse().ok());
    value.map(Some).with_context(|| format!("{variable}: expected a whole number, found {text:?}"))
}
