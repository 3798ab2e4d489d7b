//! The processes of a job: how a rank reaches the others and the servers, and where a server listens.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use oarlock_messages::{UsageError, ensure_usage, quoted};
use oarlock_pserver::SyncMode;
use oarlock_rendezvous::{Endpoint, Rendezvous};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::ranges::{self, expected};

/// How a rank meets the others. Its number and the job's size come from the environment, as `RANK` and
/// `WORLD_SIZE` or the variables of MPI and Slurm.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RankOptions {
    /// Where the ranks meet, instead of `MASTER_ADDR` and `MASTER_PORT`.
    pub rendezvous: Option<Rendezvous>,
    /// The address to listen on.
    pub bind: Option<IpAddr>,
    /// A file with the secret that every rank and server must have.
    pub token_file: Option<PathBuf>,
    /// The deadline of every wait for another rank or a server, in seconds.
    pub timeout: f64,
    /// The job goes on while this many ranks live, and takes in others that come.
    pub min_ranks: Option<usize>,
    /// The id of the process that has started all of the job's ranks and servers on this host, if one has.
    /// It names the job, and the ranks then stay on loopback.
    pub launcher: Option<u32>,
    /// Trains in this process alone, even if the environment names a job.
    pub alone: bool,
}

impl Default for RankOptions {
    fn default() -> Self {
        Self {
            rendezvous: None,
            bind: None,
            token_file: None,
            timeout: 300.0,
            min_ranks: None,
            launcher: None,
            alone: false,
        }
    }
}

impl RankOptions {
    pub(super) fn check(&self) -> Result<()> {
        ranges::count("--min-ranks", self.min_ranks)?;
        ranges::within("--timeout", Some(self.timeout), 0.1..=360_000.0)
    }

    /// Whether an option says how to reach ranks that others started.
    pub fn names_a_meeting(&self) -> bool {
        self.rendezvous.is_some() || self.bind.is_some()
    }

    pub(crate) fn deadline(&self) -> Duration {
        Duration::from_secs_f64(self.timeout)
    }
}

/// The parameter servers that a rank trains with.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ServerOptions {
    /// Each server's `HOST:PORT`, in the order of their shards.
    pub servers: Vec<String>,
    /// When the servers apply what ranks send.
    pub sync_mode: Option<ModeChoice>,
    /// The number of updates between two exchanges in geo mode.
    pub geo_steps: Option<usize>,
    /// A PEM file of certificates to trust. With one, the rank speaks TLS to the servers.
    pub tls_ca: Option<PathBuf>,
}

/// When the servers apply what ranks send.
#[derive(
    Clone, Copy, Debug, PartialEq, strum::EnumMessage, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum ModeChoice {
    /// One update from all ranks' gradients: the result of one device
    Sync,
    /// Each rank's gradients are applied as they come
    Async,
    /// Ranks train their own copies, and exchange the changes now and then
    Geo,
}

impl ServerOptions {
    pub(crate) fn are_any(&self) -> bool {
        !self.servers.is_empty()
    }

    pub(crate) fn mode(&self) -> SyncMode {
        match self.sync_mode {
            None | Some(ModeChoice::Sync) => SyncMode::Sync,
            Some(ModeChoice::Async) => SyncMode::Async,
            Some(ModeChoice::Geo) => SyncMode::Geo,
        }
    }

    /// `has_servers` also counts those that a launcher is about to add.
    pub(super) fn check(&self, has_servers: bool) -> Result<()> {
        for (index, address) in self.servers.iter().enumerate() {
            let is_address = address.rsplit_once(':').is_some_and(|(host, port)| {
                !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok_and(|port| port > 0)
            });
            ensure_usage!(
                is_address,
                "--servers {}: expected HOST:PORT for each server; `oarlock launch --servers S` starts some",
                quoted(address)
            );
            ensure_usage!(!self.servers[..index].contains(address), "--servers: {address} is listed twice");
        }
        ranges::count("--geo-steps", self.geo_steps)?;
        ensure_usage!(self.tls_ca.is_none() || self.are_any(), "--tls-ca needs --servers");
        ensure_usage!(
            self.geo_steps.is_none() || self.mode() == SyncMode::Geo,
            "--geo-steps needs --sync-mode geo"
        );
        ensure_usage!(
            has_servers || self.sync_mode.is_none(),
            "--sync-mode needs parameter servers: name them with --servers, or use `oarlock launch --servers S`"
        );
        Ok(())
    }
}

const MOST_SHARDS: usize = 4096;

/// One parameter server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServeOptions {
    /// The address to listen on. Port 0 takes a free one.
    pub listen: SocketAddr,
    /// Which of the job's servers this is.
    pub shard: Shard,
    /// A file with the secret that every rank must have.
    pub token_file: Option<PathBuf>,
    /// A PEM file with a certificate chain. With one, the server speaks only TLS.
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with the certificate's private key.
    pub tls_key: Option<PathBuf>,
    /// Where the sparse table's rows go on disk, instead of the temporary folder.
    pub table_folder: Option<PathBuf>,
    /// Whether a launcher has started all of the job's servers on this host. They then share its memory.
    pub is_launched: bool,
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            shard: Shard { index: 0, count: 1 },
            token_file: None,
            tls_cert: None,
            tls_key: None,
            table_folder: None,
            is_launched: false,
        }
    }
}

impl ServeOptions {
    pub(crate) fn check(&self) -> Result<()> {
        ensure_usage!(
            self.tls_cert.is_some() == self.tls_key.is_some(),
            "--tls-cert and --tls-key need each other"
        );
        Ok(())
    }
}

/// Reads `HOST:PORT`, or just a port, which is then on loopback.
pub fn parse_listening_address(text: &str) -> Result<SocketAddr, UsageError> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let address = Endpoint::parse(text).and_then(|endpoint| endpoint.listening_address());
    address.map_err(|error| expected(format_args!("HOST:PORT or PORT: {error:#}")))
}

/// A server's number, from 0, and how many the job has. It is written `0/2`.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    pub(crate) index: usize,
    pub(crate) count: usize,
}

impl FromStr for Shard {
    type Err = UsageError;

    fn from_str(text: &str) -> Result<Self, UsageError> {
        let read = |(index, count): (&str, &str)| {
            Some(Self { index: index.parse().ok()?, count: count.parse().ok()? })
        };
        let shard = text.split_once('/').and_then(read);
        shard.filter(|shard| shard.index < shard.count && shard.count <= MOST_SHARDS).ok_or_else(|| {
            expected(format_args!(
                "I/S with I from 0 to S - 1, such as 0/2 and 1/2, and S up to {MOST_SHARDS}"
            ))
        })
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
