//! Waiting for another process, which cannot wake this one, by asking again and again.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Asks, ever less often, until there is an answer or the deadline has passed.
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
