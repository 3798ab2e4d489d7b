//! Training under `--min-ranks`, in generations of ranks.
//!
//! When a rank is lost or wants to join, the others leave the loop and drop their runtime. They then form a new
//! generation in the job's store, take the state of the one that has come furthest, and go on with a new runtime.

mod generations;
mod handover;
mod holder;
mod preparing;
mod relay;
mod resuming;
mod session;
mod shelf;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use anyhow::Result;
use oarlock_data::DataOptions;
use oarlock_engine::SparseTable;
use oarlock_messages::note;

use super::Fitted;
use super::updates::{Caller, feeder};
use crate::config::Config;
use crate::observer::{Cancel, Observer};
use crate::ranks::Elastic;
use generations::error_for;
use holder::Holder;
use preparing::Prepared;
use relay::Relay;
use shelf::{Shelf, StandIn};

/// A process asks to join once it follows the job's rows this closely.
const NEAR_ENOUGH: Duration = Duration::from_millis(300);

pub fn fit(config: &Config, data: &DataOptions, job: &Elastic, caller: Caller<'_>) -> Result<Fitted> {
    let mut relay = Relay::new(caller.observer);
    let fitted = loop {
        match with_new_ticket(config, data, job, &mut relay, caller.cancel).transpose() {
            Some(fitted) => break fitted,
            None => note(format_args!(
                "warning: the job has gone on without rank {}, which now joins it anew",
                job.started_as.rank()
            )),
        }
    };
    relay.stopped();
    fitted
}

/// `None` if the others have given this rank up.
fn with_new_ticket(
    config: &Config,
    data: &DataOptions,
    job: &Elastic,
    relay: &mut Relay<'_>,
    cancel: &Cancel,
) -> Result<Option<Fitted>> {
    let mut membership = job.job.enrol()?;
    if let Some(ending) = membership.ending()? {
        return Err(error_for(ending));
    }
    let (prepared, belongings, train, start) = Prepared::new(config, data, job, membership.has_begun())?;
    let (model, course) = (&prepared.description.model, prepared.course);
    let stand_in = model.table().map(|table| StandIn(table.rule(), Vec::new()));
    let feeder = feeder(model, course, stand_in.as_ref().map(|it| it as &dyn SparseTable), config);
    std::thread::scope(|scope| {
        let first = membership.position()?.map_or(start.marks.totals.steps, |steps| steps as usize);
        let passes =
            (first < course.total_steps).then(|| feeder.start(scope, train, first, None)).transpose()?;
        let mut shelf = Shelf::new(passes, first, course.update_rows, membership.shown_position());
        let mut lag = Duration::MAX;
        while lag > NEAR_ENOUGH {
            let clock = Instant::now();
            shelf.forget(membership.position()?.unwrap_or(0) as usize)?;
            // If it gains no ground, the job must wait for it.
            lag = Some(clock.elapsed()).filter(|&now| now < lag).unwrap_or_default();
        }
        let (prepared, start) = (&prepared, Some(start));
        let holder = Holder {
            job,
            prepared,
            belongings,
            shelf,
            start,
            state: None,
            writer: None,
            lacks_checkpoint: false,
            has_worked: false,
        };
        generations::go_through(holder, &mut membership, relay, cancel)
    })
}
