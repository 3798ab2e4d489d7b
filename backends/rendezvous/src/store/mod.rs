//! Keys that every rank can read. All but the heartbeats of an elastic job are written once.
//!
//! There are two kinds of store: one that rank 0 serves over HTTP, and one in a shared folder.

mod client;
mod folder;
mod server;
mod shared_folder;

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
pub(crate) use client::{HttpStore, find_store};
pub(crate) use folder::FolderStore;
pub(crate) use server::{Admission, Server};
pub(crate) use shared_folder::SharedFolder;

/// The largest value. Gloo's addresses take about 150 bytes for each rank.
pub(crate) const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_KEY_BYTES: usize = 200;
/// The key that marks an elastic job as over, so that no process takes it for its own.
pub(crate) const ENDED: &str = "ended";

/// `limit` bounds the wait for a store that is in another process.
pub(crate) trait Store: Send + Sync {
    /// Sets a key, and says whether it was new. A key that has a value keeps it.
    fn create(&self, key: &str, value: &[u8], limit: Duration) -> Result<bool>;

    fn get(&self, key: &str, limit: Duration) -> Result<Option<Vec<u8>>>;

    /// Overwrites a key's value with one of the same length. A reader may see a mixture of the two, or a part
    /// of the first.
    fn overwrite(&self, key: &str, value: &[u8], limit: Duration) -> Result<()>;

    /// Tidies up after an elastic job, whose other threads may hold the store until the process ends.
    fn leave(&self) {}

    /// Where the keys are, if they are files.
    fn folder(&self) -> Option<&Path> {
        None
    }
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

/// A store cannot wake a process that waits for it. So this asks, ever less often, until there is an answer
/// or the deadline has passed.
pub(crate) fn poll<T>(deadline: Instant, mut ask: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let (answer, left) = (ask()?, deadline.saturating_duration_since(Instant::now()));
        if answer.is_some() || left.is_zero() {
            return Ok(answer);
        }
        let pause = (started.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100));
        std::thread::sleep(pause.min(left));
    }
}
