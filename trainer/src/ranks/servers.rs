//! The options of a rank that trains with parameter servers.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use oarlock_engine::World;
use oarlock_engine::extend::update_rule;
use oarlock_pserver::{self as pserver, Client, ClientOptions, Server, SyncMode};
use oarlock_rendezvous::Environment;

use super::waiting::telling_if_slow;
use super::{LAUNCHER_VARIABLE, RankOptions, token};
use crate::cli::numbers::count;
use crate::cli::{StrategyChoice, TrainingOptions};
use crate::console::ensure_usage;

/// More than any bundle of certificates.
const PEM_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ModeChoice {
    /// One update from all ranks' gradients: the result of one device
    Sync,
    /// Each rank's gradients are applied as they come
    Async,
    /// Ranks train their own copies, and exchange the changes now and then
    Geo,
}

#[derive(Args)]
#[command(next_help_heading = "Parameter servers")]
pub struct ServerOptions {
    /// The servers that `oarlock serve` started, as HOST:PORT in the order of their shards
    #[arg(long, value_name = "ADDR,...", value_parser = address_list)]
    servers: Option<Addresses>,
    /// When the servers apply what ranks send [default: sync]
    #[arg(long, value_enum, value_name = "MODE")]
    sync_mode: Option<ModeChoice>,
    /// In geo mode, the updates between two exchanges [default: 100]
    #[arg(long, value_name = "N", value_parser = count)]
    pub geo_steps: Option<usize>,
    /// Speak TLS to the servers, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "servers")]
    tls_ca: Option<PathBuf>,
}

#[derive(Clone)]
struct Addresses(Vec<String>);

fn address_list(text: &str) -> Result<Addresses, String> {
    let mut addresses: Vec<String> = Vec::new();
    for address in text.split(',').map(str::trim) {
        let is_address = address.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok_and(|port| port > 0)
        });
        if !is_address {
            return Err("expected HOST:PORT for each server; `oarlock launch --servers S` starts some".into());
        }
        if addresses.iter().any(|earlier| earlier == address) {
            return Err(format!("{address} is listed twice"));
        }
        addresses.push(address.to_owned());
    }
    Ok(Addresses(addresses))
}

impl ServerOptions {
    pub fn addresses(&self) -> &[String] {
        self.servers.as_ref().map_or(&[], |addresses| &addresses.0)
    }

    pub fn mode(&self) -> SyncMode {
        match self.sync_mode {
            None | Some(ModeChoice::Sync) => SyncMode::Sync,
            Some(ModeChoice::Async) => SyncMode::Async,
            Some(ModeChoice::Geo) => SyncMode::Geo,
        }
    }

    /// `has_servers` also counts those that a launcher is about to add.
    pub fn check(&self, training: &TrainingOptions, has_servers: bool) -> Result<()> {
        ensure_usage!(
            self.geo_steps.is_none() || self.mode() == SyncMode::Geo,
            "--geo-steps needs --sync-mode geo"
        );
        if !has_servers {
            ensure_usage!(
                self.sync_mode.is_none(),
                "--sync-mode needs parameter servers: name them with --servers, or use `oarlock launch --servers S`"
            );
            return Ok(());
        }
        ensure_usage!(
            training.places.cuda().is_none(),
            "parameter servers work with CPU places only: ranks on GPUs use NCCL, without --servers"
        );
        ensure_usage!(
            matches!(training.strategy, StrategyChoice::AllReduce) && training.dgc.is_none(),
            "with parameter servers the gradients meet there: --strategy reduce and --dgc do not apply"
        );
        Ok(())
    }

    pub(super) fn connect(
        &self,
        ranks: &RankOptions,
        environment: Option<&Environment>,
    ) -> Result<Arc<Client>> {
        let world = environment.map_or(Ok(World::ALONE), |it| World::new(it.rank, it.size))?;
        let job = std::env::var(LAUNCHER_VARIABLE).ok().or_else(|| Some(environment?.job_id().to_owned()));
        let (token, _) = token::for_servers(ranks.token_file.as_deref())?;
        let mut options = ClientOptions::new(self.addresses(), &token).world(world).mode(self.mode());
        options = options.job(&job.unwrap_or_default()).timeout(ranks.timeout);
        if let Some(path) = &self.tls_ca {
            options = options.tls(&read_pem(path, "CERTIFICATE")?);
        }
        let waiting = format!("Rank {} is waiting for the servers and the other ranks", world.rank());
        let client = telling_if_slow(waiting, || options.connect());
        client.with_context(|| format!("rank {} cannot join the job", world.rank()))
    }

    /// As many servers as are named, within this process, for a graph that is only drawn.
    pub(super) fn stand_ins(&self) -> Result<(Arc<Client>, Vec<Server>)> {
        let (count, token) = (self.addresses().len(), token::random()?);
        let start = |shard| pserver::ServerOptions::new(shard, count, &token, update_rule).start();
        let servers = (0..count).map(start).collect::<Result<Vec<_>>>()?;
        let addresses: Vec<String> = servers.iter().map(|server| server.address().to_string()).collect();
        Ok((ClientOptions::new(&addresses, &token).mode(self.mode()).connect()?, servers))
    }
}

/// A file that must hold a PEM section whose label ends in `kind`.
pub fn read_pem(path: &Path, kind: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(PEM_BYTES).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8_lossy(&bytes);
    ensure!(
        text.contains(&format!("{kind}-----")),
        "{} holds no {} in PEM",
        path.display(),
        kind.to_lowercase()
    );
    Ok(text.trim_start_matches('\u{feff}').into())
}
