//! When to checkpoint and when to stop, which all ranks must decide alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use oarlock_engine::handles::{AllReduceOpHandle, Reduction};
use oarlock_engine::{Executable, Feed, Graph, Place, Runtime, Tensor};
use signal_hook::consts::SIGHUP;

use crate::run_folder::{Interval, saving_signals};

/// Ranks vote about this often. Each vote is a round trip, and empties a GPU's queue.
const VOTE_INTERVAL: Duration = Duration::from_millis(200);
/// One Ctrl-C can come twice, from the terminal and from a launcher. A later one is the user's own.
const ECHO: Duration = Duration::from_secs(1);
const BALLOT: &str = "pause@BALLOT";

/// Catches the [`saving_signals`] while it lives. A second Ctrl-C or SIGTERM still ends the process at once.
struct Signals {
    caught: Arc<AtomicUsize>,
    ends_process: Arc<AtomicBool>,
}

impl Signals {
    fn catch() -> Result<Self> {
        let this = Self { caught: Arc::default(), ends_process: Arc::default() };
        for signal in saving_signals() {
            // A closing terminal may send several hangups, and none of them asks to give up the save.
            if signal != SIGHUP {
                let ends_process = Arc::clone(&this.ends_process);
                signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, ends_process)?;
            }
            signal_hook::flag::register_usize(signal, Arc::clone(&this.caught), signal as usize)?;
        }
        let (caught, ends_process) = (Arc::clone(&this.caught), Arc::clone(&this.ends_process));
        std::thread::Builder::new().name("oarlock-signals".into()).spawn(move || {
            while !ends_process.load(Ordering::Relaxed) {
                let was_caught = caught.load(Ordering::Relaxed) != 0;
                std::thread::sleep(ECHO);
                ends_process.fetch_or(was_caught, Ordering::Relaxed);
            }
        })?;
        Ok(this)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.ends_process.store(true, Ordering::Relaxed);
    }
}

pub struct Pauses {
    /// `None` if no rank has anything to save or to clear away.
    signals: Option<Signals>,
    keeps_run: bool,
    interval: Option<Interval>,
    ballot: Option<Executable>,
    last_vote: (usize, Instant),
    next_vote: usize,
    last_checkpoint: Instant,
    is_time: bool,
    /// The signal that the ranks have agreed to stop for.
    pub signal: Option<i32>,
}

impl Pauses {
    pub fn new(
        runtime: &mut Runtime,
        [keeps_run, must_tidy]: [bool; 2],
        interval: Option<Interval>,
        steps: usize,
    ) -> Result<Self> {
        let ballot = (runtime.world().size() > 1).then(|| load_ballot(runtime)).transpose()?;
        let mut this = Self {
            signals: None,
            keeps_run,
            interval,
            ballot,
            last_vote: (steps, Instant::now()),
            next_vote: steps + 1,
            last_checkpoint: Instant::now(),
            is_time: false,
            signal: None,
        };
        let [keeps_run, must_tidy, _] = this.highest(runtime, [keeps_run.into(), must_tidy.into(), 0])?;
        this.keeps_run = keeps_run != 0;
        this.signals = (this.keeps_run || must_tidy != 0).then(Signals::catch).transpose()?;
        Ok(this)
    }

    pub fn keeps_run(&self) -> bool {
        self.keeps_run
    }

    /// Whether [`consult`](Self::consult) will run a graph, so that no step may be open.
    pub fn votes_at(&self, steps: usize) -> bool {
        self.signals.is_some() && self.ballot.is_some() && steps >= self.next_vote
    }

    /// Looks at the signals and the clock after an update.
    pub fn consult(&mut self, runtime: &mut Runtime, steps: usize) -> Result<()> {
        if self.ballot.is_some() && !self.votes_at(steps) {
            return Ok(());
        }
        let is_time =
            matches!(self.interval, Some(Interval::Time(time)) if self.last_checkpoint.elapsed() >= time);
        let mut votes = [self.caught().into(), is_time.into(), 0];
        if self.ballot.is_some() {
            let (made, time) = (steps - self.last_vote.0, self.last_vote.1.elapsed());
            let gap = (made as f64 * VOTE_INTERVAL.div_duration_f64(time)).clamp(1.0, 4.0 * made as f64);
            votes = self.highest(runtime, [votes[0], votes[1], -(gap as i64)])?;
            (self.last_vote, self.next_vote) =
                ((steps, Instant::now()), steps + votes[2].unsigned_abs() as usize);
        }
        self.signal = (votes[0] != 0).then_some(votes[0] as i32);
        self.is_time |= votes[1] != 0;
        Ok(())
    }

    pub fn wants_checkpoint(&self, steps: usize) -> bool {
        self.is_time || matches!(self.interval, Some(Interval::Steps(every)) if steps.is_multiple_of(every))
    }

    /// Waits until rank 0 has written the checkpoint, and hears of any signal meanwhile.
    pub fn after_checkpoint(&mut self, runtime: &mut Runtime) -> Result<()> {
        let caught = self.highest(runtime, [self.caught().into(), 0, 0])?[0] as i32;
        self.signal = self.signal.or((caught != 0).then_some(caught));
        (self.is_time, self.last_checkpoint) = (false, Instant::now());
        Ok(())
    }

    fn caught(&self) -> i32 {
        self.signals.as_ref().map_or(0, |signals| signals.caught.load(Ordering::Relaxed) as i32)
    }

    /// The highest of each value over all ranks.
    fn highest(&self, runtime: &mut Runtime, own: [i64; 3]) -> Result<[i64; 3]> {
        let Some(ballot) = &self.ballot else { return Ok(own) };
        let own = Tensor::vector(own.to_vec());
        Place::all(runtime.places())
            .try_for_each(|place| runtime.local_scope(place)?.set(BALLOT, own.clone()))?;
        runtime.run(ballot, &Feed::new(), &[])?;
        Ok(runtime.parameter(BALLOT)?.as_slice()?.try_into()?)
    }
}

fn load_ballot(runtime: &Runtime) -> Result<Executable> {
    let (mut graph, places) = (Graph::new(runtime.places()), Place::all(runtime.places()));
    let own: Vec<_> = places.clone().map(|place| graph.latest(BALLOT, place)).collect();
    let highest: Vec<_> = places.map(|place| graph.next_version(BALLOT, place)).collect();
    graph.add_op(AllReduceOpHandle::new(Reduction::Max), &own, &highest)?;
    runtime.load(graph)
}
