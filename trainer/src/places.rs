//! Where the work runs: from `--places` and `--threads` to a runtime.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use oarlock_cuda::Cuda;
use oarlock_engine::{Runtime, RuntimeBuilder};
use oarlock_rendezvous::{Environment, Job};

use crate::console::{counted, ensure_usage};

const MOST_PLACES: usize = 256;
const MOST_THREADS: u16 = 1024;

#[derive(Clone)]
enum Places {
    Cpu(usize),
    /// Each place's GPU.
    Cuda(Vec<usize>),
}

/// The GPU of this rank's index on its host; the first for a process on its own.
fn local_gpu() -> Result<usize, String> {
    let Some(environment) = Environment::read().map_err(|error| format!("{error:#}"))? else { return Ok(0) };
    environment.local_rank.ok_or_else(|| "the launcher gave this rank no local index: set LOCAL_RANK".into())
}

fn places(text: &str) -> Result<Places, String> {
    if text == "cuda:local" {
        return Ok(Places::Cuda(vec![local_gpu()?]));
    }
    let gpu = |item: &str| item.trim().strip_prefix("cuda:")?.parse().ok();
    match (text.parse(), text.split(',').map(gpu).collect()) {
        (Ok(count @ 1..=MOST_PLACES), _) => Ok(Places::Cpu(count)),
        (_, Some(gpus)) => Ok(Places::Cuda(gpus)),
        _ => Err(format!(
            "expected a number of CPU places in 1..={MOST_PLACES}, or GPUs such as cuda:0,cuda:1"
        )),
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Places")]
pub struct PlaceOptions {
    /// Number of CPU places, GPUs such as cuda:0,cuda:1, or cuda:local for a rank's own; each has a copy of the model [default: one per core]
    #[arg(long, value_name = "P", value_parser = places)]
    places: Option<Places>,
    /// Number of worker threads; it never changes the result [default: one per core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(MOST_THREADS)))]
    threads: Option<u16>,
    #[command(flatten)]
    gpu: GpuOptions,
}

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "GPUs")]
struct GpuOptions {
    /// Let matrix products round their factors to TF32
    #[arg(long)]
    tf32: bool,
    /// Replay steady steps as CUDA graphs [default: on if all places share one GPU]
    #[arg(long, value_name = "SWITCH")]
    cuda_graphs: Option<Switch>,
    /// Use NCCL for collectives [default: on if each of several places has its own GPU]
    #[arg(long, value_name = "SWITCH")]
    nccl: Option<Switch>,
    /// Abort NCCL after waiting this long [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    nccl_timeout: Option<u32>,
    /// Wait after each collective, so that an error names the one at fault
    #[arg(long, conflicts_with = "cuda_graphs")]
    wait_after_collectives: bool,
}

impl GpuOptions {
    fn apply_to(&self, cuda: Cuda) -> Cuda {
        let mut cuda = cuda.tf32(self.tf32).wait_after_collectives(self.wait_after_collectives);
        if let Some(graphs) = self.cuda_graphs {
            cuda = cuda.graphs(graphs == Switch::On);
        }
        if let Some(nccl) = self.nccl {
            cuda = cuda.nccl(nccl == Switch::On);
        }
        if let Some(seconds) = self.nccl_timeout {
            cuda = cuda.timeout(Duration::from_secs(seconds.into()));
        }
        cuda
    }
}

impl PlaceOptions {
    pub fn count(&self) -> usize {
        match &self.places {
            Some(Places::Cpu(count)) => *count,
            Some(Places::Cuda(gpus)) => gpus.len(),
            None => std::thread::available_parallelism().map_or(1, usize::from).min(MOST_PLACES),
        }
    }

    /// The settings of the places, if they are on GPUs.
    pub fn cuda(&self) -> Option<Cuda> {
        let Some(Places::Cuda(gpus)) = &self.places else { return None };
        Some(self.gpu.apply_to(Cuda::places(gpus.iter().copied())))
    }

    /// These options, with a place on each of `count` GPUs unless they name their places.
    pub fn or_gpus(&self, count: usize) -> Self {
        let gpus = (count > 0).then(|| Places::Cuda((0..count).collect()));
        Self { places: self.places.clone().or(gpus), ..self.clone() }
    }

    pub fn runtime(&self, seed: u64) -> Result<Runtime> {
        self.builder(seed)?.build()
    }

    pub fn builder(&self, seed: u64) -> Result<RuntimeBuilder> {
        self.builder_in(None, seed)
    }

    /// CUDA places span the ranks of `job` by themselves. CPU places need a communicator for that.
    pub fn builder_in(&self, job: Option<&Arc<Job>>, seed: u64) -> Result<RuntimeBuilder> {
        let builder = Runtime::builder().seed(seed);
        let builder = if let Some(cuda) = self.cuda() {
            ensure_usage!(job.is_none() || self.gpu.nccl != Some(Switch::Off), "ranks on GPUs need NCCL");
            builder.devices(match job {
                Some(job) => cuda.open_in_job(Arc::clone(job)),
                None => cuda.open(),
            }?)
        } else {
            ensure_usage!(self.gpu == GpuOptions::default(), "the options for GPUs need --places cuda:N");
            builder.cpu_places(self.count())
        };
        Ok(match self.threads {
            Some(threads) => builder.threads(threads.into()),
            None => builder,
        })
    }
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
