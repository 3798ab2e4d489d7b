//! How a process reaches the other ranks and the servers of its job.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use oarlock_messages::{ensure_usage, quoted};
use oarlock_pserver::SyncMode;
use oarlock_rendezvous::Rendezvous;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::ranges;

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
    /// The id of the process that has started all of the job's ranks and servers on this host, if one has.
    /// It names the job, and the ranks then stay on loopback.
    pub launcher: Option<u32>,
}

impl Default for RankOptions {
    fn default() -> Self {
        Self { rendezvous: None, bind: None, token_file: None, timeout: 300.0, launcher: None }
    }
}

impl RankOptions {
    pub(super) fn check(&self) -> Result<()> {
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
