//! The client: one rank's side of the protocol.

mod batches;
mod blocks;
mod call;
mod communicator;
mod connections;
mod keys;
mod table;

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use oarlock_backend::{ParameterClient, SyncMode};
use oarlock_ir::World;

use self::connections::Connections;
use self::keys::OpenPass;
pub use self::table::RemoteTable;
use crate::wire::{TIMEOUTS, check_count};

/// The settings with which a rank joins a job's servers.
#[derive(Clone)]
#[must_use]
pub struct ClientOptions {
    servers: Vec<String>,
    token: String,
    job: String,
    generation: u64,
    world: World,
    mode: SyncMode,
    timeout: Duration,
    authority: Option<Vec<u8>>,
}

impl ClientOptions {
    /// For the servers at these `HOST:PORT`s, in the order of their shards.
    pub fn new(servers: &[impl AsRef<str>], token: &str) -> Self {
        Self {
            servers: servers.iter().map(|server| server.as_ref().to_owned()).collect(),
            token: token.to_owned(),
            job: String::new(),
            generation: 0,
            world: World::ALONE,
            mode: SyncMode::default(),
            timeout: Duration::from_mins(5),
            authority: None,
        }
    }

    /// Sets this process's rank, and the number of ranks. Default: the only one.
    pub fn world(self, world: World) -> Self {
        Self { world, ..self }
    }

    /// Names the job, which keeps it apart from others with the same token. Default: no name.
    pub fn job(self, name: &str) -> Self {
        Self { job: name.to_owned(), ..self }
    }

    /// Numbers a generation, from 1, of a named job whose ranks regroup. Joining ends the earlier ones, and keeps
    /// their sparse table for [`RemoteTable::inherit`].
    #[doc(hidden)]
    pub fn generation(self, generation: u64) -> Self {
        Self { generation, ..self }
    }

    /// Sets when the servers apply what is sent. Default: sync.
    pub fn mode(self, mode: SyncMode) -> Self {
        Self { mode, ..self }
    }

    /// Sets the deadline of every wait for a server, or for a silent rank. Default: 5 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Speaks TLS, and trusts these certificates, in PEM.
    pub fn tls(self, authority: &[u8]) -> Self {
        Self { authority: Some(authority.to_vec()), ..self }
    }

    /// Joins each server, and waits until every rank has. Processes may start in any order.
    pub fn connect(self) -> Result<Arc<Client>> {
        let Self { world, mode, timeout, .. } = self;
        check_count(self.servers.len(), "servers")?;
        ensure!(
            TIMEOUTS.contains(&timeout.as_secs_f64()),
            "the timeout must be from 0.1 s to 100 hours, not {timeout:?}"
        );
        let client = Client {
            connections: Arc::new(Connections::open(&self)?),
            world,
            mode,
            runs: Arc::default(),
            pass: Mutex::default(),
        };
        client.barrier("the start of the job")?;
        Ok(Arc::new(client))
    }
}

impl fmt::Debug for ClientOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ClientOptions({:?} at {:?})", self.world, self.servers)
    }
}

/// A rank that has joined a job's servers. See [`ParameterClient`] for its calls. It leaves the job
/// when it is dropped, together with the runtimes that use it.
pub struct Client {
    connections: Arc<Connections>,
    world: World,
    mode: SyncMode,
    /// The number of runs that have begun.
    runs: Arc<AtomicU64>,
    pass: Mutex<Option<OpenPass>>,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({:?} of {} servers, {})", self.world, self.servers(), self.mode)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
