//! Where the work runs: from the places and threads that are asked for to a runtime.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_engine::extend::Communicator;
use oarlock_engine::{Devices, Runtime, RuntimeBuilder};
use oarlock_messages::{UsageError, counted, ensure_usage};
use oarlock_rendezvous::{Environment, Job};

use super::ranges::{self, expected};

const MOST_PLACES: usize = 256;
const MOST_THREADS: u16 = 1024;
/// With fewer rows, a place's products would spend their time reading the weights.
const LEAST_PLACE_ROWS: usize = 16;
/// Rows times parameters. Less than this takes about as long as handing it to another core.
const LEAST_PLACE_WORK: usize = 1 << 16;

/// Where the work runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PlaceOptions {
    /// Without any, training chooses a number of CPU places from the batch, the model and the cores.
    /// Other work has one for each core.
    pub places: Option<Places>,
    /// The number of worker threads, which never changes the result.
    pub threads: Option<u16>,
    /// Runs each op on its own, which gives the same result more slowly.
    pub no_op_fusion: bool,
    /// What only places on GPUs have.
    pub gpu: GpuOptions,
}

/// What only places on GPUs have.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct GpuOptions {
    /// Lets matrix products round their factors to TF32.
    pub tf32: bool,
    /// Whether steady steps are replayed as CUDA graphs.
    pub cuda_graphs: Option<bool>,
    /// Whether collectives use NCCL.
    pub nccl: Option<bool>,
    /// NCCL is aborted after waiting for this many seconds.
    pub nccl_timeout: Option<u32>,
    /// Waits after each collective, so that an error names the one at fault.
    pub wait_after_collectives: bool,
}

/// The places that share out each batch. They parse from `4`, `cuda:0,cuda:1` or `cuda:local`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Places {
    /// This many on the CPU.
    Cpu(usize),
    /// One on each of these GPUs.
    Cuda(Vec<usize>),
}

/// What the default number of places follows from.
#[derive(Clone, Copy, Debug)]
pub struct StepSize {
    /// This process's rows of a batch.
    pub rows: usize,
    /// The elements of the model's dense parameters.
    pub parameters: usize,
    /// The values that the model computes for each row.
    pub values_per_row: usize,
}

impl Places {
    /// The CPU places for a training step on so many cores.
    pub fn for_step(StepSize { rows, parameters, values_per_row }: StepSize, cores: usize) -> Self {
        let worth_a_core = (rows.saturating_mul(parameters) / LEAST_PLACE_WORK).min(cores);
        // A core that finishes early can take over a place, if there are several for each. That is worth
        // one more gradient where a place's values are many times as large.
        let heavy =
            rows.saturating_mul(values_per_row) / parameters.saturating_mul(8).max(LEAST_PLACE_WORK * 8);
        let for_balance = if cores > 1 { (heavy / cores).min(4) * cores } else { 1 };
        Self::Cpu(worth_a_core.max(for_balance).min(rows / LEAST_PLACE_ROWS).clamp(1, MOST_PLACES))
    }
}

impl FromStr for Places {
    type Err = UsageError;

    fn from_str(text: &str) -> Result<Self, UsageError> {
        if text == "cuda:local" {
            return Ok(Self::Cuda(vec![local_gpu()?]));
        }
        let gpu = |item: &str| item.trim().strip_prefix("cuda:")?.parse().ok();
        let gpus = || text.split(',').map(gpu).collect::<Option<_>>().map(Self::Cuda);
        (text.parse().ok().map(Self::Cpu).or_else(gpus))
            .ok_or_else(|| expected("a number of CPU places, or GPUs such as cuda:0,cuda:1"))
    }
}

/// The GPU of this rank's index on its host. A process on its own takes the first.
fn local_gpu() -> Result<usize, UsageError> {
    let environment = Environment::read().map_err(|error| UsageError(format!("{error:#}")))?;
    (environment.map_or(Some(0), |environment| environment.local_rank))
        .ok_or_else(|| UsageError("the launcher gave this rank no local index: set LOCAL_RANK".into()))
}

impl GpuOptions {
    fn apply_to(&self, cuda: Cuda) -> Cuda {
        let mut cuda = cuda.tf32(self.tf32).wait_after_collectives(self.wait_after_collectives);
        if let Some(graphs) = self.cuda_graphs {
            cuda = cuda.graphs(graphs);
        }
        if let Some(nccl) = self.nccl {
            cuda = cuda.nccl(nccl);
        }
        if let Some(seconds) = self.nccl_timeout {
            cuda = cuda.timeout(Duration::from_secs(seconds.into()));
        }
        cuda
    }
}

impl PlaceOptions {
    /// Refuses numbers out of range and options that conflict.
    pub fn check(&self) -> Result<()> {
        if self.cuda().is_none() {
            ranges::within("--places", Some(self.count()), 1..=MOST_PLACES)?;
        }
        ensure_usage!(self.count() > 0, "--places: expected at least one GPU");
        ranges::within("--threads", self.threads, 1..=MOST_THREADS)?;
        ranges::within("--nccl-timeout", self.gpu.nccl_timeout, 1..=u32::MAX)?;
        ensure_usage!(
            !self.gpu.wait_after_collectives || self.gpu.cuda_graphs.is_none(),
            "--wait-after-collectives cannot be used with --cuda-graphs"
        );
        Ok(())
    }

    /// A runtime on these places, with the default seed.
    pub fn runtime(&self) -> Result<Runtime> {
        self.check()?;
        self.builder(None)?.build()
    }

    /// These options, with a number of places that suits a step of this size, unless one was given.
    ///
    /// Threads that have no place share the large ops of those that there are. The number of places
    /// decides the last bits of a result, so it follows the cores, and not [`threads`](Self::threads).
    pub fn laid_out_for(&self, step: StepSize) -> Self {
        let places = self.places.clone().unwrap_or_else(|| Places::for_step(step, self.count()));
        Self { places: Some(places), ..self.clone() }
    }

    pub(crate) fn count(&self) -> usize {
        match &self.places {
            Some(Places::Cpu(count)) => *count,
            Some(Places::Cuda(gpus)) => gpus.len(),
            None => std::thread::available_parallelism().map_or(1, usize::from).min(MOST_PLACES),
        }
    }

    /// The settings of the places, if they are on GPUs.
    pub(crate) fn cuda(&self) -> Option<Cuda> {
        let Some(Places::Cuda(gpus)) = &self.places else { return None };
        Some(self.gpu.apply_to(Cuda::places(gpus.iter().copied())))
    }

    /// CUDA places span the ranks of `job` by themselves. CPU places need a communicator for that.
    pub(crate) fn builder(&self, job: Option<&Arc<Job>>) -> Result<RuntimeBuilder> {
        let builder = if let Some(cuda) = self.cuda() {
            ensure_usage!(job.is_none() || self.gpu.nccl != Some(false), "ranks on GPUs need NCCL");
            Runtime::builder().devices(match job {
                Some(job) => {
                    let own = Arc::clone(job);
                    let devices = job.unless_broken(move || open_gpus(cuda, Some(own)));
                    devices.inspect(|devices| abandon_on_break(job, &devices.communicator))
                }
                None => open_gpus(cuda, None),
            }?)
        } else {
            ensure_usage!(self.gpu == GpuOptions::default(), "the options for GPUs need --places cuda:N");
            Runtime::builder().cpu_places(self.count())
        };
        let builder = builder.fuse_ops(!self.no_op_fusion);
        Ok(match self.threads {
            Some(threads) => builder.threads(threads.into()),
            None => builder,
        })
    }
}

fn open_gpus(cuda: Cuda, job: Option<Arc<Job>>) -> Result<Devices> {
    #[cfg(test)]
    if let Some(driver) = SIMULATOR.get().cloned() {
        return match job {
            Some(job) => oarlock_cuda::seam::open_in_job(cuda, job, driver),
            None => cuda.open_on(driver),
        };
    }
    match job {
        Some(job) => cuda.open_in_job(job),
        None => cuda.open(),
    }
}

/// Takes the place of NVIDIA's driver.
#[cfg(test)]
pub(crate) static SIMULATOR: std::sync::OnceLock<Arc<oarlock_cuda_sim::Simulator>> =
    std::sync::OnceLock::new();

/// In a job whose ranks regroup, ends a collective that waits for a rank which was given up.
pub(crate) fn abandon_on_break<C: Communicator + ?Sized>(job: &Job, communicator: &Arc<C>) {
    let communicator = Arc::downgrade(communicator);
    job.on_break(move |error| communicator.upgrade().into_iter().for_each(|it| it.abandon(error)));
}

impl fmt::Display for PlaceOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match &self.places {
            Some(Places::Cuda(gpus)) => {
                gpus.iter().map(|gpu| format!("cuda:{gpu}")).collect::<Vec<_>>().join(",")
            }
            _ => counted(self.count(), "CPU place"),
        })
    }
}
