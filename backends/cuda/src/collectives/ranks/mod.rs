//! NCCL between processes. Its unique ids pass through the job's store.

mod communicator;
mod context;
mod control;
mod team;
mod value;

use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};
pub use context::{NcclBuilder, NcclContext};
use oarlock_backend::Devices;
use oarlock_rendezvous::Job;
pub use value::DeviceValue;

use self::communicator::RankCommunicator;
use crate::Cuda;
use crate::gpus::Gpus;
use crate::seam::{self, Driver, Handle, NcclId};

impl Cuda {
    /// Like [`open`](Self::open), for a runtime whose collectives span the ranks of a job. Every rank
    /// must have as many places, and no two places on a host may share a GPU.
    pub fn open_in_job(self, job: impl Into<Arc<Job>>) -> Result<Devices> {
        self.open_in_job_on(job.into(), seam::nvidia().context("cannot use CUDA")?)
    }

    #[doc(hidden)]
    pub fn open_in_job_on(self, job: Arc<Job>, driver: Arc<dyn Driver>) -> Result<Devices> {
        let (places, timeout) = (self.ordinals.len(), self.timeout.min(job.patience()));
        let mut gpus = self.nccl(places > 1).timeout(timeout).open_gpus(driver)?;
        job.agree(&[("the number of CUDA places", places.to_string())])?;
        let (control, data) = (join(&mut gpus, &job, 1)?[0], join(&mut gpus, &job, places)?);
        let gpus = Arc::new(gpus);
        Self::devices(&gpus, Arc::new(RankCommunicator::new(&gpus, job, control, data)?))
    }
}

/// Makes an NCCL communicator of the first `places` places of every rank, numbered rank by rank.
fn join(gpus: &mut Gpus, job: &Job, places: usize) -> Result<Vec<Handle>> {
    let key = job.fresh_name("nccl");
    if job.rank() == 0 {
        job.publish(&key, &gpus.driver.nccl_id()?)?;
    }
    let id =
        job.wait_for(&key)?.and_then(|id| NcclId::try_from(id).ok()).context("rank 0 gave no NCCL id")?;
    let members: Vec<_> =
        gpus.places[..places].iter().map(|place| place.gpu).zip(job.rank() * places..).collect();
    let joined = gpus.driver.nccl_join(&id, job.size() * places, &members, job.patience());
    let joined =
        joined.with_context(|| format!("rank {} cannot connect its GPUs to the others'", job.rank()))?;
    gpus.communicators.extend(&joined);
    Ok(joined)
}

/// Tells the other ranks why this one stops, and ends its part in NCCL.
fn abandon(job: &Job, gpus: &Gpus, error: &Error) {
    let reason = format!("rank {} gave up: {error:#}", job.rank());
    job.give_up(&reason);
    drop(gpus.abort(anyhow!(reason)));
}
