//! Saying what a rank waits for, so that a long wait does not look like a hang.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use oarlock_messages::note;

const SILENCE: Duration = Duration::from_secs(5);

/// Notes `message` if `wait` takes long.
pub fn telling_if_slow<T>(message: String, wait: impl FnOnce() -> Result<T>) -> Result<T> {
    let (_is_waiting, ended) = mpsc::channel::<()>();
    std::thread::Builder::new().spawn(move || {
        if ended.recv_timeout(SILENCE) == Err(RecvTimeoutError::Timeout) {
            note(message);
        }
    })?;
    wait()
}
