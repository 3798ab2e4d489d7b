//! What a rank must know to join a job: who it is, how many there are, and where they meet.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};

const MAX_RANKS: usize = 4096;
const MAX_TOKEN_BYTES: usize = 1024;
const TIMEOUTS: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_hours(100);

/// Where the ranks meet. It parses from `http://HOST:PORT`, or from a folder's path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rendezvous {
    /// At a store that rank 0 serves on this `HOST:PORT`.
    Http(String),
    /// Likewise, but another program has this `HOST:PORT`. Rank 0 takes the first free one of the
    /// next 16 ports, and the others look for it there.
    HttpAfter(String),
    /// In a folder that every rank can write, on a file system with locks.
    Folder(PathBuf),
}

impl FromStr for Rendezvous {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let has_port = |address: &str| {
            address.rsplit_once(':').is_some_and(|(host, port)| {
                !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok_and(|port| port > 0)
            })
        };
        let address = text.strip_prefix("http://").map(|rest| rest.trim_end_matches('/'));
        match address.unwrap_or(text) {
            address if has_port(address) => Ok(Self::Http(address.to_owned())),
            _ => {
                ensure!(!text.is_empty() && !text.contains("://"), "expected http://HOST:PORT or a folder");
                Ok(Self::Folder(text.into()))
            }
        }
    }
}

/// The settings with which a process joins a [`Job`](crate::Job).
#[derive(Clone)]
#[must_use]
pub struct JobOptions {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) rendezvous: Rendezvous,
    pub(crate) bind: Option<IpAddr>,
    /// Empty if none was given.
    pub(crate) token: String,
    /// What the launcher calls the job, or empty.
    pub(crate) job_id: String,
    /// Whether the launcher says that every rank is on this host.
    pub(crate) is_on_one_host: bool,
    pub(crate) timeout: Duration,
}

impl JobOptions {
    /// For number `rank`, from 0, of `size` processes.
    pub fn new(rank: usize, size: usize, rendezvous: Rendezvous) -> Self {
        Self {
            rank,
            size,
            rendezvous,
            bind: None,
            token: String::new(),
            job_id: String::new(),
            is_on_one_host: false,
            timeout: Duration::from_mins(5),
        }
    }

    /// For a job with a `HOST:PORT` for each rank. Rank 0 serves the store on the first; the other
    /// ports are not used.
    pub fn from_endpoints(rank: usize, endpoints: &[impl AsRef<str>]) -> Result<Self> {
        let first = endpoints.first().context("a job needs at least one endpoint")?.as_ref();
        let rendezvous = format!("http://{first}").parse().ok();
        let rendezvous = rendezvous.with_context(|| format!("the endpoint {first:?} is not HOST:PORT"))?;
        Ok(Self::new(rank, endpoints.len(), rendezvous))
    }

    /// Listens on this address. Default: the one from which the HTTP store is reached, or loopback
    /// with a folder.
    pub fn bind(self, address: IpAddr) -> Self {
        Self { bind: Some(address), ..self }
    }

    /// Admits only the ranks that have this token, which is printable ASCII. By default an HTTP store
    /// admits those that have the user's `~/.local/state/oarlock/job-token`, which is made at first
    /// use, and a folder those that run as the same user.
    pub fn token(self, token: &str) -> Self {
        Self { token: token.trim().to_owned(), ..self }
    }

    /// Sets the deadline of every wait for another rank. Default: 5 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { rank, size, timeout, ref token, .. } = *self;
        ensure!((1..=MAX_RANKS).contains(&size), "a job has 1 to {MAX_RANKS} ranks, not {size}");
        ensure!(rank < size, "there is no rank {rank} in a job of {size}: ranks count from 0");
        ensure!(TIMEOUTS.contains(&timeout), "the timeout must be from 0.1 s to 100 hours, not {timeout:?}");
        ensure!(
            token.len() <= MAX_TOKEN_BYTES && token.bytes().all(|byte| (b' '..=b'~').contains(&byte)),
            "a job's token is one line of at most {MAX_TOKEN_BYTES} printable ASCII characters"
        );
        Ok(())
    }
}

impl fmt::Debug for JobOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JobOptions(rank {} of {} at {:?})", self.rank, self.size, self.rendezvous)
    }
}
