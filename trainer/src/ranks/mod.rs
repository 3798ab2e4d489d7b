//! This process as one of a job's ranks.

mod options;
mod servers;
pub mod token;
mod waiting;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use oarlock_engine::extend::Communicator;
use oarlock_engine::{Runtime, World};
use oarlock_pserver::{Client, ParameterClient, Server};
use oarlock_rendezvous::{Environment, Job, agree_by};
pub use options::RankOptions;
pub use servers::{ServerOptions, read_pem};
use waiting::telling_if_slow;

use crate::cli::TrainingOptions;
use crate::console::{UsageError, ensure_usage};
use crate::places::PlaceOptions;
use crate::settings::Facts;

/// Holds the process id of the `oarlock launch` that started this rank.
pub const LAUNCHER_VARIABLE: &str = "OARLOCK_LAUNCHER";

const NO_GLOO: &str = "training on CPU places across ranks needs Gloo, and this oarlock was built without it: \
    run `apt-get install g++ libgloo-dev`, then, in Oarlock's source, `cargo install --path trainer --features gloo`; \
    or use parameter servers, which need no Gloo: `oarlock launch --servers 1`";

/// How this process reaches the others.
pub enum Ranks {
    Alone,
    Peers(Arc<Job>),
    /// With the servers themselves, if they only stand in for the job's.
    Served(Arc<Client>, #[allow(dead_code)] Vec<Server>),
}

impl Ranks {
    /// Meets the servers, if there are any, and the other ranks, if the environment says that there are.
    pub fn join(options: &RankOptions, training: &TrainingOptions) -> Result<Self> {
        let is_launched = end_with_launcher()?;
        let (TrainingOptions { places, servers, table, .. }, has_servers) =
            (training, !training.servers.addresses().is_empty());
        let environment = Environment::read().map_err(|error| UsageError(format!("{error:#}")))?;
        servers.check(training, has_servers)?;
        options.check(environment.as_ref(), has_servers)?;
        if has_servers {
            ensure_usage!(
                is_launched || table.storage.table_folder.is_none(),
                "the servers hold the table: give --table-folder to `oarlock serve`"
            );
            let this = Self::Served(servers.connect(options, environment.as_ref())?, Vec::new());
            return this.agree(|| Ok(places_of(places))).map(|()| this);
        }
        let Some(environment) = environment.filter(|environment| environment.size > 1) else {
            return Ok(Self::Alone);
        };
        check_support(places)?;
        let waiting = format!("Rank {} is waiting for the other ranks", environment.rank);
        let job = options.job(environment)?;
        let job = telling_if_slow(waiting, || job.join())?;
        job.agree(&places_of(places))?;
        Ok(Self::Peers(Arc::new(job)))
    }

    /// One rank, which reaches no other process.
    pub fn for_drawing(training: &TrainingOptions) -> Result<Self> {
        let has_servers = !training.servers.addresses().is_empty();
        training.servers.check(training, has_servers)?;
        let stand_ins = has_servers.then(|| training.servers.stand_ins()).transpose()?;
        Ok(stand_ins.map_or(Self::Alone, |(client, servers)| Self::Served(client, servers)))
    }

    pub fn is_first(&self) -> bool {
        match self {
            Self::Alone => true,
            Self::Peers(job) => job.rank() == 0,
            Self::Served(client, _) => client.world().rank() == 0,
        }
    }

    pub fn servers(&self) -> Option<&Arc<Client>> {
        if let Self::Served(client, _) = self { Some(client) } else { None }
    }

    /// A runtime whose collectives span the ranks.
    pub fn runtime(&self, places: &PlaceOptions, seed: u64) -> Result<Runtime> {
        match self {
            Self::Alone => places.builder(seed)?,
            Self::Peers(job) if places.cuda().is_some() => places.builder_in(Some(job), seed)?,
            Self::Peers(job) => places.builder(seed)?.communicator(gloo_communicator(job)?),
            Self::Served(client, _) => places.builder(seed)?.parameter_servers(client.clone()),
        }
        .build()
    }

    /// Fails unless every rank gives the same facts.
    pub fn agree(&self, facts: impl FnOnce() -> Result<Facts>) -> Result<()> {
        match self {
            Self::Alone => Ok(()),
            Self::Peers(job) => job.agree(&facts()?),
            Self::Served(client, _) => {
                agree_by(&facts()?, |own| client.all_gather("the comparison of the settings", own))
            }
        }
    }

    /// Tells the others why this rank stops, unless they know already.
    pub fn give_up(&self, error: &Error) {
        match self {
            Self::Alone => {}
            Self::Peers(job) => job.give_up(&format!("rank {} gave up: {error:#}", job.rank())),
            Self::Served(client, _) => client.abandon(error),
        }
    }
}

fn places_of(places: &PlaceOptions) -> Facts {
    let kind = if places.cuda().is_some() { "GPUs" } else { "CPUs" };
    vec![("--places", format!("{} on {kind}", places.count()))]
}

/// Fails if these places cannot span ranks in this build.
pub fn check_support(places: &PlaceOptions) -> Result<()> {
    ensure!(cfg!(feature = "gloo") || places.cuda().is_some(), NO_GLOO);
    Ok(())
}

/// This rank's part of some rows. The parts differ in length by at most one.
pub fn own_share(rows: Range<usize>, world: World) -> Range<usize> {
    let start_of = |rank: usize| rows.start + (rows.len() * rank).div_ceil(world.size());
    start_of(world.rank())..start_of(world.rank() + 1)
}

#[cfg(feature = "gloo")]
fn gloo_communicator(job: &Arc<Job>) -> Result<Arc<dyn Communicator>> {
    let builder = oarlock_gloo::GlooContext::builder(Arc::clone(job));
    let builder = match std::env::var("GLOO_SOCKET_IFNAME") {
        // The ranks of `launch` share a host, and stay on loopback.
        Ok(names) if std::env::var_os(LAUNCHER_VARIABLE).is_none() => builder.interface(&names),
        _ => builder,
    };
    Ok(builder.connect()?.communicator())
}

#[cfg(not(feature = "gloo"))]
fn gloo_communicator(_: &Arc<Job>) -> Result<Arc<dyn Communicator>> {
    anyhow::bail!(NO_GLOO)
}

/// Has the system kill this process when its launcher ends, however that happens. Says whether it has one.
pub fn end_with_launcher() -> Result<bool> {
    let Ok(launcher) = std::env::var(LAUNCHER_VARIABLE) else { return Ok(false) };
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let launcher: u32 = launcher.parse().context(LAUNCHER_VARIABLE)?;
    ensure!(std::os::unix::process::parent_id() == launcher, "the launcher has ended");
    Ok(true)
}
