//! Meeting the other ranks of a job that has no servers.

use anyhow::Result;
use oarlock_messages::ensure_usage;
use oarlock_rendezvous::{Environment, JobOptions};

use super::token;
use crate::config::RankOptions;

impl RankOptions {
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
