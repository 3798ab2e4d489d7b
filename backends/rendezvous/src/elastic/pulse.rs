//! The threads that show that this process lives, and that watch another.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result};

use super::board::Board;

/// Repeats some work until it gives `false`, or until this is dropped.
pub(super) struct Ticker(#[allow(dead_code)] Sender<()>);

impl Ticker {
    pub fn start(
        name: &str,
        tick: Duration,
        mut work: impl FnMut() -> bool + Send + 'static,
    ) -> Result<Self> {
        let (running, stopped) = mpsc::channel();
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || while stopped.recv_timeout(tick) == Err(RecvTimeoutError::Timeout) && work() {})?;
        Ok(Self(running))
    }
}

/// A ticket's signs of life.
pub(super) struct Pulse {
    /// Travels with the heartbeat.
    pub position: Arc<AtomicU64>,
    _ticker: Ticker,
    _lock: Option<File>,
}

impl Pulse {
    pub fn start(board: &Arc<Board>, ticket: usize) -> Result<Self> {
        // The file takes its name only when it is locked.
        let lock = board.life_file(ticket).zip(board.folder()).map(|(path, folder)| {
            let file = tempfile::NamedTempFile::new_in(folder)?;
            file.as_file().lock().context("the rendezvous folder's file system has no locks")?;
            anyhow::Ok(file.persist(path)?)
        });
        let (_lock, position) = (lock.transpose()?, Arc::new(AtomicU64::new(u64::MAX)));
        let (shown, own_board, mut count) = (Arc::clone(&position), Arc::clone(board), 0);
        let beat = move || {
            count += 1;
            // A store that is out of reach shows in the next wait.
            let _ = own_board.beat(ticket, count, shown.load(Ordering::Relaxed));
            true
        };
        Ok(Self { position, _ticker: Ticker::start("oarlock-beat", board.tick(), beat)?, _lock })
    }
}
