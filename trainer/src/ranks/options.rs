//! The options of a rank that something else has started.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use oarlock_rendezvous::{Environment, JobOptions, Rendezvous};

use super::token;
use crate::console::ensure_usage;

#[derive(Args)]
#[command(next_help_heading = "Ranks")]
pub struct RankOptions {
    /// Where ranks meet: http://HOST:PORT, served by rank 0, or a shared folder [default: MASTER_ADDR
    /// and MASTER_PORT]
    #[arg(long, value_name = "URL|DIR")]
    rendezvous: Option<Rendezvous>,
    /// IP address to listen on [default: the one that reaches rank 0; loopback with a folder]
    #[arg(long, value_name = "ADDR")]
    bind: Option<IpAddr>,
    /// File with a secret that every rank and server must have [default: OARLOCK_TOKEN, else a file of your own]
    #[arg(long, value_name = "F")]
    pub token_file: Option<PathBuf>,
    /// Deadline of every wait for another rank or a server
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    pub timeout: Duration,
}

impl RankOptions {
    /// Whether an option says how to reach ranks that others started.
    pub fn names_a_meeting(&self) -> bool {
        self.rendezvous.is_some() || self.bind.is_some()
    }

    pub(super) fn check(&self, environment: Option<&Environment>, has_servers: bool) -> Result<()> {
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
        Ok(self.bind.into_iter().fold(environment.options()?.timeout(self.timeout), JobOptions::bind))
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=360_000.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.1 to 360000")
}
