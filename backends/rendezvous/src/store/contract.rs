//! What every store offers: keys that are written once, and values of a bounded size.

use std::fmt;
use std::time::Duration;

use anyhow::Result;

/// The largest value. Gloo's addresses take about 150 bytes for each rank.
pub(crate) const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_KEY_BYTES: usize = 200;

/// `limit` bounds the wait for a store that is in another process.
pub(crate) trait Store: Send + Sync {
    /// Sets a key, and says whether it was new. A key that has a value keeps it.
    fn create(&self, key: &str, value: &[u8], limit: Duration) -> Result<bool>;

    fn get(&self, key: &str, limit: Duration) -> Result<Option<Vec<u8>>>;
}

/// The store answered, and said no. Asking again will not help.
#[derive(Debug)]
pub(crate) enum Refused {
    Token,
    Other(String),
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token => f.write_str("refused: the token is not this job's"),
            Self::Other(reason) => write!(f, "refused: {reason}"),
        }
    }
}

impl std::error::Error for Refused {}

/// A key is safe both as a URL's path and as a file's name.
pub(crate) fn is_valid_key(key: &str) -> bool {
    (1..=MAX_KEY_BYTES).contains(&key.len())
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}
