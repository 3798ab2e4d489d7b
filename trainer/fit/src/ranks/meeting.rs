//! Meeting the other ranks of a job: directly, or at its parameter servers.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use oarlock_engine::World;
use oarlock_engine::extend::update_rule;
use oarlock_messages::{UsageError, cannot, ensure_usage, note};
use oarlock_pserver::{self as pserver, Client, ClientOptions, Server};
use oarlock_rendezvous::{Environment, JobOptions};

use super::token;
use crate::config::{RankOptions, ServerOptions};
use crate::disk::read_start;

impl RankOptions {
    /// This process's place in a job, if it is to have one.
    pub(super) fn environment(&self) -> Result<Option<Environment>> {
        let environment = if self.alone { Ok(None) } else { Environment::read() };
        Ok(environment.map_err(|error| UsageError(format!("{error:#}")))?)
    }

    /// Refuses options that make no sense in this environment.
    pub(super) fn check_meeting(&self, environment: Option<&Environment>, has_servers: bool) -> Result<()> {
        ensure_usage!(
            !(has_servers && self.names_a_meeting()),
            "ranks with --servers meet there: --rendezvous and --bind do not apply"
        );
        ensure_usage!(
            has_servers || environment.is_some() || !(self.names_a_meeting() || self.token_file.is_some()),
            "--rendezvous, --bind and --token-file are for the ranks of a job: set RANK and WORLD_SIZE, \
             or start them with torchrun, mpirun or srun"
        );
        Ok(())
    }

    pub(super) fn job(&self, mut environment: Environment) -> Result<JobOptions> {
        environment.rendezvous = self.rendezvous.clone().or(environment.rendezvous);
        ensure_usage!(
            environment.rendezvous.is_some(),
            "the {} ranks have nowhere to meet: pass --rendezvous, or set MASTER_ADDR and MASTER_PORT",
            environment.size
        );
        if let Some(path) = &self.token_file {
            environment.token = Some(token::read(path)?);
        }
        Ok(self.bind.into_iter().fold(environment.options()?.timeout(self.deadline()), JobOptions::bind))
    }
}

/// More than any bundle of certificates.
const PEM_BYTES: u64 = 4 << 20;

impl ServerOptions {
    pub(super) fn connect(
        &self,
        ranks: &RankOptions,
        environment: Option<&Environment>,
    ) -> Result<Arc<Client>> {
        let world = environment.map_or(Ok(World::ALONE), |it| World::new(it.rank, it.size))?;
        let job = ranks.launcher.map(|id| id.to_string()).or_else(|| Some(environment?.job_id().to_owned()));
        let options = self.client_options(ranks)?.world(world).job(&job.unwrap_or_default());
        let waiting = format!("Rank {} is waiting for the servers and the other ranks", world.rank());
        let client = telling_if_slow(waiting, || options.connect());
        client.with_context(|| format!("rank {} cannot join the job", world.rank()))
    }

    pub(super) fn client_options(&self, ranks: &RankOptions) -> Result<ClientOptions> {
        let (token, _) = token::for_servers(ranks.token_file.as_deref())?;
        let options = ClientOptions::new(&self.servers, &token).mode(self.mode()).timeout(ranks.deadline());
        let Some(path) = &self.tls_ca else { return Ok(options) };
        Ok(options.tls(&read_pem(path, "CERTIFICATE")?))
    }

    /// As many servers as are named, within this process, for a graph that is only drawn.
    pub(super) fn stand_ins(&self) -> Result<(Arc<Client>, Vec<Server>)> {
        let (count, token) = (self.servers.len(), token::random()?);
        let start = |shard| pserver::ServerOptions::new(shard, count, &token, update_rule).start();
        let servers = (0..count).map(start).collect::<Result<Vec<_>>>()?;
        let addresses: Vec<String> = servers.iter().map(|server| server.address().to_string()).collect();
        Ok((ClientOptions::new(&addresses, &token).mode(self.mode()).connect()?, servers))
    }
}

/// A file that must hold a PEM section whose label ends in `kind`.
pub fn read_pem(path: &Path, kind: &str) -> Result<Vec<u8>> {
    let bytes = read_start(path, PEM_BYTES).with_context(cannot("read", path))?;
    let text = String::from_utf8_lossy(&bytes);
    ensure!(
        text.contains(&format!("{kind}-----")),
        "{} holds no {} in PEM",
        path.display(),
        kind.to_lowercase()
    );
    Ok(text.trim_start_matches('\u{feff}').into())
}

const SILENCE: Duration = Duration::from_secs(5);

/// Notes `message` if `wait` takes long, so that it does not look like a hang.
pub fn telling_if_slow<T>(message: String, wait: impl FnOnce() -> Result<T>) -> Result<T> {
    let (_is_waiting, ended) = mpsc::channel::<()>();
    std::thread::Builder::new().spawn(move || {
        if ended.recv_timeout(SILENCE) == Err(RecvTimeoutError::Timeout) {
            note(message);
        }
    })?;
    wait()
}
