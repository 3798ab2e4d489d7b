//! Connecting a rank to its parameter servers.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_engine::World;
use oarlock_engine::extend::update_rule;
use oarlock_messages::cannot;
use oarlock_pserver::{self as pserver, Client, ClientOptions, Server};
use oarlock_rendezvous::Environment;

use super::token;
use super::waiting::telling_if_slow;
use crate::config::{RankOptions, ServerOptions};
use crate::disk::read_start;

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
        let (token, _) = token::for_servers(ranks.token_file.as_deref())?;
        let mut options = ClientOptions::new(&self.servers, &token).world(world).mode(self.mode());
        options = options.job(&job.unwrap_or_default()).timeout(ranks.deadline());
        if let Some(path) = &self.tls_ca {
            options = options.tls(&read_pem(path, "CERTIFICATE")?);
        }
        let waiting = format!("Rank {} is waiting for the servers and the other ranks", world.rank());
        let client = telling_if_slow(waiting, || options.connect());
        client.with_context(|| format!("rank {} cannot join the job", world.rank()))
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
