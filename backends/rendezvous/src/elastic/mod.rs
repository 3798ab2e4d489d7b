//! A job whose ranks come and go.
//!
//! Each process takes a *ticket*, and shows by a heartbeat that it lives. The ranks work in *generations*, each an
//! ordinary [`Job`](crate::Job) under keys of its own. When one breaks up, its members say that they are ready for
//! the next. Whoever first sees all the living ready writes down who is in it, or that the job is over. That key
//! is written once, so all learn the same, and a process that was left out can no longer decide anything.
//!
//! | Key | Holds |
//! |---|---|
//! | `ticket-T` | The rank that its process was started as |
//! | `beat-T` | Its heartbeat |
//! | `ready-G-T` | Its standing, when it waits for generation G |
//! | `knock-G` | Nothing. A process that is no member waits for generation G |
//! | `generation-G` | The members, or how the job ended |
//! | `gG-...` | The keys of that generation's job |

mod board;
mod fence;
mod forming;
mod generation;
mod membership;
mod pulse;
mod record;
mod stream;

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use board::Board;
pub use generation::Generation;
pub use membership::{Membership, Regrouped};
pub use record::{Ending, Peer};

use crate::joining::Entrance;
use crate::options::{JobOptions, Rendezvous};
use crate::store::{FolderStore, Server};
use crate::token;

/// A process's way to the store of an elastic job.
pub struct ElasticJob {
    board: Arc<Board>,
    options: JobOptions,
    least: usize,
    reached_from: Option<IpAddr>,
    server: Option<Server>,
}

impl ElasticJob {
    /// For a job that goes on while `least` ranks live.
    ///
    /// If `is_launched`, the folder is this job's alone, and its maker removes it. A process that comes late then
    /// learns how the job has ended, where it would otherwise begin another.
    pub fn enter(options: JobOptions, least: usize, is_launched: bool) -> Result<Self> {
        let Entrance { store, address, server } = match &options.rendezvous {
            Rendezvous::Folder(folder) if is_launched => {
                Entrance { store: Box::new(FolderStore::within(folder.clone())), address: None, server: None }
            }
            _ => options.enter_elastic()?,
        };
        let board = Arc::new(Board::new(store, options.timeout));
        Ok(Self { board, options, least, reached_from: address, server })
    }

    /// For the maker of a launched job's folder. `after` counts the generations that were seen in earlier calls.
    pub fn ending_in(folder: &Path, after: &mut usize) -> Result<Option<Ending>> {
        Board::new(Box::new(FolderStore::within(folder.to_owned())), Duration::MAX).ending(after)
    }

    /// Takes a ticket, and starts its heartbeat. A process that was given up takes another.
    pub fn enrol(&self) -> Result<Membership<'_>> {
        Membership::new(self)
    }

    /// Whether the store is there without rank 0.
    pub fn outlives_rank_0(&self) -> bool {
        self.board.folder().is_some()
    }

    /// A name that no other job has.
    pub fn name(&self) -> Result<String> {
        self.remember("name", token::random()?.as_bytes())?;
        Ok(String::from_utf8(self.recall("name")?.unwrap_or_default())?)
    }

    /// Keeps a value for all generations, unless the key has one.
    pub fn remember(&self, key: &str, value: &[u8]) -> Result<()> {
        self.board.create(&format!("note-{key}"), value).map(drop)
    }

    /// What [`remember`](Self::remember) has kept.
    pub fn recall(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.board.get(&format!("note-{key}"))
    }
}

impl Drop for ElasticJob {
    fn drop(&mut self) {
        self.board.leave();
    }
}
