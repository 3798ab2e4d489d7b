//! When to checkpoint, to evaluate and to stop, which all ranks must decide alike.
//!
//! Each rank has its own clock and its own [`Cancel`], so the ranks vote now and then: every number on the
//! ballot becomes the highest that any rank has put there.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use oarlock_engine::handles::{AllReduceOpHandle, Reduction};
use oarlock_engine::{Executable, Feed, Graph, Place, Runtime, Tensor};
use oarlock_messages::Reprieve;

use crate::config::{Config, Interval};
use crate::observer::{Cancel, Cancelled};

/// Ranks vote about this often. Each vote is a round trip, and empties a GPU's queue.
const VOTE_INTERVAL: Duration = Duration::from_millis(200);
const BALLOT: &str = "pause@BALLOT";
/// A scoring that ends this soon after a run was cancelled is not given up.
const SHORT_SCORING: Duration = Duration::from_millis(300);

/// Lets reading and scoring go on though the run is cancelled: for a moment, or to their end.
pub fn reprieve(cancel: &Cancel, to_the_end: bool) -> Reprieve {
    cancel.reprieve(if to_the_end { Duration::MAX } else { SHORT_SCORING })
}

pub struct Pauses<'a> {
    pub cancel: &'a Cancel,
    /// Whether some rank writes a run folder.
    pub keeps_run: bool,
    /// Whether some rank has anything to save or to clear away. Otherwise the ranks do without votes.
    pub needs_orderly_stop: bool,
    /// Whether each epoch ends with an evaluation.
    pub evaluates: bool,
    interval: Option<Interval>,
    /// `None` for a rank on its own.
    ballot: Option<Executable>,
    last_vote: (usize, Instant),
    next_vote: usize,
    last_checkpoint: Instant,
    is_time: bool,
    /// Has the next vote ask for a checkpoint, whatever the interval.
    pub lacks_checkpoint: bool,
    /// The code that the ranks have agreed to stop for.
    pub stop: Option<usize>,
}

impl<'a> Pauses<'a> {
    /// `writes` says whether this rank has a run folder, and `steps` how many updates the run has made.
    pub fn new(
        runtime: &mut Runtime,
        config: &Config,
        cancel: &'a Cancel,
        writes: bool,
        steps: usize,
    ) -> Result<Self> {
        let ballot = (runtime.world().size() > 1).then(|| load_ballot(runtime)).transpose()?;
        let must_tidy = config.trace.is_on() || config.table.storage.table_memory.is_some();
        let own = [writes, must_tidy, config.eval_each_epoch, false].map(i64::from);
        let [keeps_run, must_tidy, evaluates, _] =
            highest(ballot.as_ref(), runtime, own)?.map(|vote| vote != 0);
        Ok(Self {
            cancel,
            keeps_run,
            needs_orderly_stop: keeps_run || must_tidy || config.ranks.min_ranks.is_some(),
            evaluates: keeps_run || evaluates,
            interval: config.run.checkpoint_every,
            ballot,
            last_vote: (steps, Instant::now()),
            next_vote: steps + 1,
            last_checkpoint: Instant::now(),
            is_time: false,
            lacks_checkpoint: false,
            stop: None,
        })
    }

    /// Whether [`consult`](Self::consult) will run a graph, so that no step may be open.
    pub fn votes_at(&self, steps: usize) -> bool {
        self.needs_orderly_stop && self.ballot.is_some() && steps >= self.next_vote
    }

    /// Looks at the [`Cancel`] and the clock after an update. Gives the highest `wish` of any rank, or 0 if there
    /// was no vote.
    pub fn consult(&mut self, runtime: &mut Runtime, steps: usize, mut wish: i64) -> Result<i64> {
        if self.ballot.is_some() && !self.votes_at(steps) {
            // Where there are no votes, a cancelled rank leaves as a failed one would.
            let code = self.cancel.code().filter(|_| !self.needs_orderly_stop);
            let leave = |code| Err(Cancelled { code, saved_step: None, is_agreed: false }.into());
            return code.map(usize::from).map_or(Ok(0), leave);
        }
        let is_time =
            matches!(self.interval, Some(Interval::Time(time)) if self.last_checkpoint.elapsed() >= time);
        let (mut code, mut is_time) = (self.own_code(), i64::from(is_time || self.lacks_checkpoint));
        if self.ballot.is_some() {
            let (made, time) = (steps - self.last_vote.0, self.last_vote.1.elapsed());
            let gap = (made as f64 * VOTE_INTERVAL.div_duration_f64(time)).clamp(1.0, 4.0 * made as f64);
            // Negated, the shortest gap is the highest vote.
            let shortest;
            [code, is_time, shortest, wish] =
                highest(self.ballot.as_ref(), runtime, [code, is_time, -(gap as i64), wish])?;
            (self.last_vote, self.next_vote) =
                ((steps, Instant::now()), steps + shortest.unsigned_abs() as usize);
        }
        self.stop = self.stop.or((code != 0).then_some(code as usize));
        self.is_time |= is_time != 0;
        Ok(wish)
    }

    /// Makes a reason to stop of an error that is only the cancelling of this rank's reading or scoring.
    pub fn stop_for(&mut self, error: Error) -> Result<()> {
        let code = error.downcast_ref().map(|cancelled: &Cancelled| cancelled.code);
        self.stop = Some(code.filter(|_| self.ballot.is_none()).ok_or(error)?);
        Ok(())
    }

    pub fn wants_checkpoint(&self, steps: usize) -> bool {
        self.is_time || matches!(self.interval, Some(Interval::Steps(every)) if steps.is_multiple_of(every))
    }

    /// Waits until rank 0 has written the checkpoint, and hears of any cancelling meanwhile.
    pub fn after_checkpoint(&mut self, runtime: &mut Runtime) -> Result<()> {
        let [code, ..] = highest(self.ballot.as_ref(), runtime, [self.own_code(), 0, 0, 0])?;
        self.stop = self.stop.or((code != 0).then_some(code as usize));
        (self.is_time, self.lacks_checkpoint, self.last_checkpoint) = (false, false, Instant::now());
        Ok(())
    }

    fn own_code(&self) -> i64 {
        self.cancel.code().map_or(0, |code| code.get().try_into().unwrap_or(i64::MAX))
    }
}

/// The highest of each value over all ranks.
fn highest(ballot: Option<&Executable>, runtime: &mut Runtime, own: [i64; 4]) -> Result<[i64; 4]> {
    let Some(ballot) = ballot else { return Ok(own) };
    let own = Tensor::vector(own.to_vec());
    Place::all(runtime.places())
        .try_for_each(|place| runtime.local_scope(place)?.set(BALLOT, own.clone()))?;
    runtime.run(ballot, &Feed::new(), &[])?;
    Ok(runtime.parameter(BALLOT)?.as_slice()?.try_into()?)
}

fn load_ballot(runtime: &Runtime) -> Result<Executable> {
    let (mut graph, places) = (Graph::new(runtime.places()), Place::all(runtime.places()));
    let own: Vec<_> = places.clone().map(|place| graph.latest(BALLOT, place)).collect();
    let highest: Vec<_> = places.map(|place| graph.next_version(BALLOT, place)).collect();
    graph.add_op(AllReduceOpHandle::new(Reduction::Max), &own, &highest)?;
    runtime.load(graph)
}
