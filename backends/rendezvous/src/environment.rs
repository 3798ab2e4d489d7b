//! What launchers tell their processes through environment variables.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::{JobOptions, Rendezvous};

/// One launcher's names. Of several for one thing, the first that is set counts.
struct Convention {
    rank: &'static str,
    size: &'static [&'static str],
    local_rank: &'static [&'static str],
    local_size: &'static [&'static str],
    /// Together they tell this job from others.
    identity: &'static [&'static str],
}

/// Innermost first: `srun` may start `mpirun`, and either may start `torchrun`.
const CONVENTIONS: [Convention; 4] = [
    Convention {
        rank: "RANK",
        size: &["WORLD_SIZE"],
        local_rank: &["LOCAL_RANK"],
        local_size: &["LOCAL_WORLD_SIZE"],
        identity: &["TORCHELASTIC_RUN_ID"],
    },
    Convention {
        rank: "PADDLE_TRAINER_ID",
        size: &["PADDLE_TRAINERS_NUM"],
        local_rank: &["PADDLE_LOCAL_RANK", "PADDLE_RANK_IN_NODE"],
        local_size: &["PADDLE_LOCAL_SIZE"],
        identity: &["PADDLE_JOB_ID"],
    },
    Convention {
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        local_rank: &["OMPI_COMM_WORLD_LOCAL_RANK"],
        local_size: &["OMPI_COMM_WORLD_LOCAL_SIZE"],
        identity: &["PMIX_NAMESPACE"],
    },
    Convention {
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        local_rank: &["SLURM_LOCALID"],
        local_size: &[],
        identity: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

/// A process's place in a job, as `torchrun`, Paddle's launcher, `mpirun` or `srun` describes it.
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
        let get = |name: &str| lookup(name).filter(|value| !value.is_empty());
        let number = |names: &[&str]| {
            let found = names.iter().find_map(|name| Some((name, get(name)?)));
            let parse = |(name, value): (_, String)| {
                value
                    .trim()
                    .parse::<usize>()
                    .ok()
                    .with_context(|| format!("{name} is {value:?}: expected a number"))
            };
            found.map(parse).transpose()
        };
        // A batch script has Slurm's variables too, but is one process until it calls `srun`.
        let is_batch_script =
            get("ENVIRONMENT").as_deref() == Some("BATCH") && get("SLURM_STEP_ID").is_none();
        let applies = |rank: &str| get(rank).is_some() && !(is_batch_script && rank == "SLURM_PROCID");
        let Some(names) = CONVENTIONS.iter().find(|names| applies(names.rank)) else {
            // Training alone would pass for success.
            ensure!(number(&["WORLD_SIZE"])?.unwrap_or(1) <= 1, "WORLD_SIZE is set, but RANK is not");
            return Ok(None);
        };

        let endpoints = get("PADDLE_TRAINER_ENDPOINTS").filter(|_| names.rank == "PADDLE_TRAINER_ID");
        let endpoints: Vec<&str> = endpoints.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
        let rank = number(&[names.rank])?.unwrap_or_default();
        let size = number(names.size)?.or((!endpoints.is_empty()).then_some(endpoints.len()));
        let size = size.with_context(|| format!("{} is set, but {} is not", names.rank, names.size[0]))?;
        ensure!(rank < size, "{} is {rank}, but there are {size} ranks, which count from 0", names.rank);
        ensure!(
            endpoints.is_empty() || endpoints.len() == size,
            "PADDLE_TRAINER_ENDPOINTS lists {} endpoints, but PADDLE_TRAINERS_NUM is {size}",
            endpoints.len()
        );
        let is_one_node =
            names.rank == "SLURM_PROCID" && number(&["SLURM_STEP_NUM_NODES", "SLURM_NNODES"])? == Some(1);
        let local_size = number(names.local_size)?.or(is_one_node.then_some(size));
        let identity = names.identity.iter().filter_map(|name| get(name)).collect::<Vec<_>>().join("-");
        let identity = identity.replace(|c: char| !c.is_ascii_alphanumeric(), "-");

        let rendezvous = if let Some(text) = get("OARLOCK_RENDEZVOUS") {
            Some(text.parse().context("OARLOCK_RENDEZVOUS")?)
        } else if !endpoints.is_empty() {
            Some(JobOptions::from_endpoints(rank, &endpoints).context("PADDLE_TRAINER_ENDPOINTS")?.rendezvous)
        } else if let Some(host) = get("MASTER_ADDR") {
            let port = number(&["MASTER_PORT"])?.context("MASTER_ADDR is set, but MASTER_PORT is not")?;
            // `torchrun` serves a store of its own on that port.
            let is_taken = get("TORCHELASTIC_USE_AGENT_STORE").as_deref() == Some("True");
            let port = port.saturating_add(is_taken.into());
            ensure!((1..=u16::MAX.into()).contains(&port), "MASTER_PORT gives {port}, which is not a port");
            let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
            Some(Rendezvous::Http(if is_bare_ipv6 {
                format!("[{host}]:{port}")
            } else {
                format!("{host}:{port}")
            }))
        } else {
            let folder = get("TMPDIR").map_or_else(std::env::temp_dir, PathBuf::from);
            (local_size == Some(size) && !identity.is_empty())
                .then(|| Rendezvous::Folder(folder.join(format!("oarlock-{identity}"))))
        };
        let (local_rank, token) = (number(names.local_rank)?, get("OARLOCK_TOKEN"));
        Ok(Some(Self { rank, size, local_rank, local_size, rendezvous, token, identity }))
    }

    /// What the launcher calls the job; empty if it does not tell.
    pub fn job_id(&self) -> &str {
        &self.identity
    }

    /// The options to join with. Without a token, the launcher's job id serves as one: it keeps
    /// jobs apart, but is no secret.
    pub fn options(&self) -> Result<JobOptions> {
        let rendezvous = self.rendezvous.clone();
        let rendezvous =
            rendezvous.context("the ranks have nowhere to meet: set MASTER_ADDR and MASTER_PORT")?;
        Ok(JobOptions::new(self.rank, self.size, rendezvous)
            .token(self.token.as_ref().unwrap_or(&self.identity)))
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Environment(rank {} of {} at {:?})", self.rank, self.size, self.rendezvous)
    }
}
