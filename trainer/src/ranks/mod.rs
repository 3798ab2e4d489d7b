//! This process as one of a job's ranks.

mod options;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use oarlock_engine::extend::Communicator;
use oarlock_engine::{Runtime, World};
use oarlock_rendezvous::{Environment, Job};
pub use options::RankOptions;

use crate::console::{UsageError, note};
use crate::places::PlaceOptions;
use crate::settings::Facts;

/// Holds the process id of the `oarlock launch` that started this rank.
pub const LAUNCHER_VARIABLE: &str = "OARLOCK_LAUNCHER";

const NO_GLOO: &str = "training on CPU places across ranks needs Gloo, and this oarlock was built without it: \
    run `apt-get install g++ libgloo-dev`, then, in Oarlock's source, `cargo install --path trainer --features gloo`";

/// The default is a process on its own.
#[derive(Default)]
pub struct Ranks(Option<Arc<Job>>);

impl Ranks {
    /// Meets the other ranks, if the environment says that there are any.
    pub fn join(options: &RankOptions, places: &PlaceOptions) -> Result<Self> {
        end_with_launcher()?;
        let environment = Environment::read().map_err(|error| UsageError(format!("{error:#}")))?;
        options.check(environment.as_ref())?;
        let Some(environment) = environment.filter(|environment| environment.size > 1) else {
            return Ok(Self::default());
        };
        check_support(places)?;
        let has_secret = options.has_secret(&environment);
        let job = options.job(environment)?.join()?;
        let kind = if places.cuda().is_some() { "GPUs" } else { "CPUs" };
        job.agree(&[("--places", format!("{} on {kind}", places.count()))])?;
        if job.rank() == 0 && !has_secret && !job.address().is_loopback() {
            note("warning: without --token-file, anyone who can reach this host can join or disturb the job");
        }
        Ok(Self(Some(Arc::new(job))))
    }

    pub fn is_first(&self) -> bool {
        self.0.as_ref().is_none_or(|job| job.rank() == 0)
    }

    /// A runtime whose collectives span the ranks.
    pub fn runtime(&self, places: &PlaceOptions, seed: u64) -> Result<Runtime> {
        match &self.0 {
            Some(job) if places.cuda().is_none() => {
                places.builder(seed)?.communicator(gloo_communicator(job)?).build()
            }
            job => places.builder_in(job.as_ref(), seed)?.build(),
        }
    }

    /// Fails unless every rank gives the same facts.
    pub fn agree(&self, facts: impl FnOnce() -> Result<Facts>) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |job| job.agree(&facts()?))
    }

    /// Tells the others why this rank stops, unless they know already.
    pub fn give_up(&self, error: &Error) {
        if let Some(job) = &self.0 {
            job.give_up(&format!("rank {} gave up: {error:#}", job.rank()));
        }
    }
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
        Ok(name) if !name.is_empty() && std::env::var_os(LAUNCHER_VARIABLE).is_none() => {
            builder.interface(&name)
        }
        _ => builder,
    };
    Ok(builder.connect()?.communicator())
}

#[cfg(not(feature = "gloo"))]
fn gloo_communicator(_: &Arc<Job>) -> Result<Arc<dyn Communicator>> {
    anyhow::bail!(NO_GLOO)
}

/// Has the system kill this process when its launcher ends, however that happens.
fn end_with_launcher() -> Result<()> {
    let Ok(launcher) = std::env::var(LAUNCHER_VARIABLE) else { return Ok(()) };
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let launcher: u32 = launcher.parse().context(LAUNCHER_VARIABLE)?;
    ensure!(std::os::unix::process::parent_id() == launcher, "the launcher has ended");
    Ok(())
}
