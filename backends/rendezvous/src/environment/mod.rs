//! What launchers tell their processes through environment variables.
//!
//! A launcher starts the same command many times, and tells each copy its rank and how many there
//! are. From that, and from whatever else it tells, follows where the copies can meet.

mod launchers;
mod process;
mod slurm;

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use launchers::{Kind, Launcher};
use process::Process;

use crate::options::{JobOptions, Rendezvous};

/// A process's place in a job, as `torchrun`, Paddle's launcher, `mpiexec` or `srun` describes it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Environment {
    /// The process's number, from 0.
    pub rank: usize,
    /// The number of processes.
    pub size: usize,
    /// Its number among the job's processes on this host, if the launcher tells.
    pub local_rank: Option<usize>,
    /// The number of those processes, if the launcher tells.
    pub local_size: Option<usize>,
    /// Where to meet: `OARLOCK_RENDEZVOUS`, Paddle's first endpoint, `MASTER_ADDR` and
    /// `MASTER_PORT`, or, for a job on one host, a temporary folder named after it.
    pub rendezvous: Option<Rendezvous>,
    /// `OARLOCK_TOKEN`.
    pub token: Option<String>,
    identity: String,
}

impl Environment {
    /// Reads this process's variables; nothing if no launcher started it.
    pub fn read() -> Result<Option<Self>> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Like [`read`](Self::read), with another source of variables.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let variables = Variables(&lookup);
        let Some(launcher) = launchers::innermost(variables)? else {
            // Training alone would pass for success.
            let size = variables.number(&["WORLD_SIZE"])?;
            ensure!(size.unwrap_or(1) <= 1, "WORLD_SIZE is set, but RANK is not");
            return Ok(None);
        };
        let endpoints = variables.text("PADDLE_TRAINER_ENDPOINTS").filter(|_| launcher.kind == Kind::Paddle);
        let endpoints: Vec<&str> = endpoints.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
        let rank = variables.number(&[launcher.rank])?.unwrap_or_default();
        let size = variables.number(launcher.size)?.or((!endpoints.is_empty()).then_some(endpoints.len()));
        let size = size.with_context(|| {
            format!(
                "{} is set, but {} is not: set it to the number of ranks",
                launcher.rank, launcher.size[0]
            )
        })?;
        ensure!(rank < size, "{} is {rank}, but there are {size} ranks, which count from 0", launcher.rank);
        ensure!(
            endpoints.is_empty() || endpoints.len() == size,
            "PADDLE_TRAINER_ENDPOINTS lists {} endpoints, but PADDLE_TRAINERS_NUM is {size}",
            endpoints.len()
        );
        let local_size = match launcher.kind {
            Kind::Slurm => slurm::local_size(variables, size)?,
            _ => variables.number(launcher.local_size)?,
        };
        let is_on_one_host = local_size == Some(size);
        let identity: Vec<String> =
            launcher.identity.iter().filter_map(|name| variables.text(name)).collect();
        let identity = identity.join("-").replace(|c: char| !c.is_ascii_alphanumeric(), "-");

        let rendezvous = if let Some(text) = variables.text("OARLOCK_RENDEZVOUS") {
            Some(text.parse().context("OARLOCK_RENDEZVOUS")?)
        } else if !endpoints.is_empty() {
            Some(JobOptions::from_endpoints(rank, &endpoints).context("PADDLE_TRAINER_ENDPOINTS")?.rendezvous)
        } else if let Some(host) = variables.text("MASTER_ADDR") {
            Some(at_master(variables, host.trim(), is_on_one_host)?)
        } else if is_on_one_host {
            local_name(variables, launcher, &identity).map(|name| in_temporary_folder(variables, &name))
        } else {
            None
        };
        let (local_rank, token) = (variables.number(launcher.local_rank)?, variables.text("OARLOCK_TOKEN"));
        Ok(Some(Self { rank, size, local_rank, local_size, rendezvous, token, identity }))
    }

    /// What the launcher calls the job; empty if it does not tell.
    pub fn job_id(&self) -> &str {
        &self.identity
    }

    /// The options to join with. Without a token, the launcher's job id keeps a user's jobs apart.
    pub fn options(&self) -> Result<JobOptions> {
        let rendezvous = self.rendezvous.clone();
        let rendezvous =
            rendezvous.context("the ranks have nowhere to meet: set MASTER_ADDR and MASTER_PORT")?;
        let options = JobOptions {
            job_id: self.identity.clone(),
            is_on_one_host: self.local_size == Some(self.size),
            ..JobOptions::new(self.rank, self.size, rendezvous)
        };
        Ok(options.token(self.token.as_deref().unwrap_or_default()))
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Environment(rank {} of {} at {:?})", self.rank, self.size, self.rendezvous)
    }
}

/// A source of environment variables, in which an empty one counts as unset.
#[derive(Clone, Copy)]
struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn text(self, name: &str) -> Option<String> {
        self.0(name).filter(|value| !value.is_empty())
    }

    fn has(self, name: &str) -> bool {
        self.text(name).is_some()
    }

    /// The value of the first of these that is set.
    fn number(self, names: &[&str]) -> Result<Option<usize>> {
        let found = names.iter().find_map(|name| Some((name, self.text(name)?)));
        let parse = |(name, value): (_, String)| {
            value.trim().parse().ok().with_context(|| format!("{name} is {value:?}: expected a number"))
        };
        found.map(parse).transpose()
    }
}

/// A name that the ranks of a job on one host share, and no other job has.
fn local_name(variables: Variables, launcher: &Launcher, identity: &str) -> Option<String> {
    if !launcher.identity.is_empty() {
        return (!identity.is_empty()).then(|| identity.to_owned());
    }
    // This launcher gives its job no name, so its own process stands for the job.
    let process = Process::that_set(launcher.local_size.iter().find(|name| variables.has(name))?)?;
    Some(format!("mpiexec-{}", process.id))
}

fn at_master(variables: Variables, host: &str, is_on_one_host: bool) -> Result<Rendezvous> {
    let port = variables.number(&["MASTER_PORT"])?.context("MASTER_ADDR is set, but MASTER_PORT is not")?;
    ensure!((1..=u16::MAX.into()).contains(&port), "MASTER_PORT is {port}, which is not a port");
    let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
    let endpoint = if is_bare_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    // `torchrun` serves a store of its own on that port, so no other job on the host has the same.
    Ok(match variables.text("TORCHELASTIC_USE_AGENT_STORE").as_deref() {
        Some("True") if is_on_one_host => {
            // Every user's default port is the same, and a killed job leaves its folder behind.
            let user = std::fs::metadata("/proc/self").map_or(0, |process| process.uid());
            in_temporary_folder(variables, &format!("torchrun-{user}-{port}"))
        }
        Some("True") => Rendezvous::HttpAfter(endpoint),
        _ => Rendezvous::Http(endpoint),
    })
}

fn in_temporary_folder(variables: Variables, name: &str) -> Rendezvous {
    let folder = variables.text("TMPDIR").map_or_else(std::env::temp_dir, PathBuf::from);
    Rendezvous::Folder(folder.join(format!("oarlock-{name}")))
}
