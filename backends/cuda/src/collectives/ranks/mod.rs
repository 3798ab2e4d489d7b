//! NCCL between processes, for a graph's collectives and for calls that an embedder makes one by one.
//! Both join and leave the other ranks as this module does. NCCL's unique ids pass through the job's store.

mod agreement;
mod communicator;
mod context;
mod control;
mod team;
mod turns;
mod value;

use anyhow::{Context, Error, Result, anyhow};
use oarlock_rendezvous::Job;

pub(crate) use self::agreement::Agreement;
pub(crate) use self::communicator::RankCommunicator;
pub use self::context::{NcclBuilder, NcclContext, connect};
pub use self::value::DeviceValue;
use crate::driver::{Handle, NcclId};
use crate::gpus::Gpus;

/// Makes an NCCL communicator of the first `places` places of every rank, numbered rank by rank.
pub(crate) fn join(gpus: &mut Gpus, job: &Job, places: usize) -> Result<Vec<Handle>> {
    let key = job.fresh_name("nccl");
    if job.rank() == 0 {
        job.publish(&key, &gpus.driver.nccl_id()?)?;
    }
    let id =
        job.wait_for(&key)?.and_then(|id| NcclId::try_from(id).ok()).context("rank 0 gave no NCCL id")?;
    gpus.data_ends.get_or_insert_default();
    gpus.join(&id, job.size() * places, job.rank() * places..(job.rank() + 1) * places)
        .with_context(|| format!("rank {} cannot connect its GPUs to the others'", job.rank()))
}

/// Tells the other ranks why this one stops, and ends its part in NCCL.
fn abandon(job: &Job, gpus: &Gpus, error: &Error) {
    let reason = format!("rank {} gave up: {error:#}", job.rank());
    job.give_up(&reason);
    drop(gpus.abort(anyhow!(reason)));
}
