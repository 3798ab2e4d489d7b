//! How a rank joins the others in an NCCL communicator, and how it leaves after a failure. NCCL's unique
//! ids pass through the job's store.

use anyhow::{Context, Error, Result, anyhow};
use oarlock_rendezvous::Job;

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
    let members = gpus.members(job.rank() * places..(job.rank() + 1) * places);
    let joined = gpus.driver.nccl_join(&id, job.size() * places, &members, job.patience());
    let joined =
        joined.with_context(|| format!("rank {} cannot connect its GPUs to the others'", job.rank()))?;
    gpus.communicators.extend(&joined);
    Ok(joined)
}

/// Tells the other ranks why this one stops, and ends its part in NCCL.
pub(super) fn abandon(job: &Job, gpus: &Gpus, error: &Error) {
    let reason = format!("rank {} gave up: {error:#}", job.rank());
    job.give_up(&reason);
    drop(gpus.abort(anyhow!(reason)));
}
