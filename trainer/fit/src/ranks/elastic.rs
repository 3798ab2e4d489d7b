//! This process as a rank of a job that outlives some of its ranks.

use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_engine::World;
use oarlock_messages::{counted, ensure_usage};
use oarlock_rendezvous::{ElasticJob, Environment, Generation, Job};

use super::meeting::telling_if_slow;
use super::{Ranks, check_spans_ranks, check_table_folder};
use crate::config::{Config, abandon_on_break};

pub struct Elastic {
    pub job: ElasticJob,
    /// The rank that this process was started as, and among how many.
    pub started_as: World,
    /// The fewest ranks that may go on.
    pub least: usize,
    /// No other job has it.
    pub name: String,
}

impl Elastic {
    /// `None` without `--min-ranks`, and for a process that no other can join.
    pub fn enter(config: &Config) -> Result<Option<Self>> {
        let Some(least) = config.ranks.min_ranks else { return Ok(None) };
        let environment = config.ranks.environment()?;
        let size = environment.as_ref().map_or(1, |environment| environment.size);
        ensure_usage!(
            least <= size,
            "--min-ranks is {least}, but the job has {}: start more with `oarlock launch`, or set RANK and WORLD_SIZE",
            counted(size, "rank")
        );
        let can_meet = |it: &Environment| it.rendezvous.is_some() || config.ranks.rendezvous.is_some();
        let Some(environment) = environment.filter(|it| size > 1 || can_meet(it)) else { return Ok(None) };
        if config.servers.are_any() {
            check_table_folder(config)?;
            ensure_usage!(
                can_meet(&environment),
                "with --min-ranks the ranks need a place to regroup beside the servers: pass --rendezvous DIR"
            );
        } else if size > 1 {
            check_spans_ranks(&config.places)?;
        }
        Self::enter_as(config, environment, least).map(Some)
    }

    pub fn enter_as(config: &Config, environment: Environment, least: usize) -> Result<Self> {
        let started_as = World::new(environment.rank, environment.size)?;
        let waiting = format!("Rank {} is waiting for the job's store", environment.rank);
        let (options, is_launched) = (config.ranks.job(environment)?, config.ranks.launcher.is_some());
        let job = telling_if_slow(waiting, || ElasticJob::enter(options, least, is_launched))?;
        Ok(Self { name: job.name()?, job, started_as, least })
    }

    /// How a generation's members reach each other. `job` is that generation's.
    pub fn connect(&self, config: &Config, generation: &Generation, job: &Arc<Job>) -> Result<Ranks> {
        if !config.servers.are_any() {
            return Ok(if job.size() > 1 { Ranks::Peers(Arc::clone(job)) } else { Ranks::Alone });
        }
        let options =
            config.servers.client_options(&config.ranks)?.world(World::new(job.rank(), job.size())?);
        let options = options.job(&self.name).generation(generation.number as u64);
        let client = job.unless_broken(move || options.connect()).context("cannot join the servers")?;
        abandon_on_break(job, &client);
        Ok(Ranks::Served(client, Vec::new()))
    }
}
