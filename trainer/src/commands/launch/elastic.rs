//! Watching over a job that outlives some of its ranks. Its ending is what the ranks have written down, and not
//! how any one of them has ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use oarlock_messages::note;
use oarlock_rendezvous::{self as rendezvous, ElasticJob};
use rustix::process::Signal;

use super::processes::{Ending, GRACE, POLL, Process, Processes};
use crate::signals::{STOPPING, Signals};

/// Ranks that are lost within this time count as lost together.
const RESTART_PAUSE: Duration = Duration::from_millis(500);
/// A rank that fails by itself this often in a row is not started again.
const MOST_FAILURES: u32 = 3;
/// A rank that has run this long starts that count afresh.
const PROVEN_TIME: Duration = Duration::from_mins(10);

struct Slot {
    started: Instant,
    ended: Option<Instant>,
    failures: u32,
    /// Whether its first process was there until the job ended.
    has_lasted: bool,
}

impl Slot {
    /// Whether it is time to start the rank again, which has ended with `status`.
    fn is_due(&mut self, name: &str, status: ExitStatus) -> bool {
        self.has_lasted = false;
        if self.ended.is_none() {
            let is_from_outside =
                STOPPING.iter().chain([&Signal::KILL]).any(|it| status.signal() == Some(it.as_raw()));
            let earlier = if self.started.elapsed() < PROVEN_TIME { self.failures } else { 0 };
            self.failures = match status.code() {
                // It has finished, or found fault with the options.
                Some(0 | 2) => u32::MAX,
                _ => earlier + u32::from(!is_from_outside),
            };
            if self.failures == MOST_FAILURES {
                note(format_args!(
                    "warning: {name} has failed {MOST_FAILURES} times, and is not started again"
                ));
            }
        }
        self.ended.get_or_insert_with(Instant::now).elapsed() >= RESTART_PAUSE
            && self.failures < MOST_FAILURES
    }
}

/// Starts lost ranks again while at least `least` run. With fewer, or after a signal, the rest get `saving_time`
/// for their checkpoint.
pub fn supervise(
    mut processes: Processes,
    least: usize,
    signals: &Signals,
    saving_time: Duration,
) -> Result<Ending> {
    let new_slot = |failures, has_lasted| Slot { started: Instant::now(), ended: None, failures, has_lasted };
    let mut slots = Vec::from_iter(processes.ranks.iter().map(|_| new_slot(0, true)));
    let (mut stopped, mut deadline, mut written, mut generations) = (None, None::<Instant>, None, 0);
    while processes.look(signals, &mut stopped)? {
        // After the look at the processes, so that none has ended for a reason that is not known yet.
        if written.is_none() {
            written = ElasticJob::ending_in(processes.folder.path(), &mut generations)?;
        }
        let running = processes.ranks.iter().filter(|rank| rank.status.is_none()).count();
        let is_over = written.is_some() || processes.servers.iter().any(|server| server.status.is_some());
        if is_over || running < least || stopped.is_some() {
            let end = Instant::now() + if is_over { GRACE } else { saving_time };
            deadline = Some(deadline.map_or(end, |deadline| deadline.min(end)));
        }
        if running == 0 || deadline.is_some_and(|deadline| Instant::now() > deadline) {
            break;
        }
        for (rank, slot) in slots.iter_mut().enumerate().filter(|_| deadline.is_none()) {
            let Process { name, status: Some(status), .. } = &processes.ranks[rank] else { continue };
            if slot.is_due(name, *status) {
                note(format_args!("warning: {name} ended ({status}), and is started again"));
                (processes.ranks[rank], *slot) =
                    (processes.start_rank(rank)?, new_slot(slot.failures, false));
            }
        }
        std::thread::sleep(POLL);
    }
    let signal = stopped.map(|(_, signal)| signal).or_else(|| signals.take());
    Ok(ending(&processes, &slots, written, signal))
}

fn ending(
    processes: &Processes,
    slots: &[Slot],
    written: Option<rendezvous::Ending>,
    signal: Option<Signal>,
) -> Ending {
    let ranks = || processes.ranks.iter().filter(|rank| rank.status.is_some());
    let has_code = |rank: &&Process, code| rank.status.is_some_and(|status| status.code() == Some(code));
    let server = processes.servers.iter().find(|server| server.status.is_some());
    if let Some(rendezvous::Ending::Finished) = written {
        // The run is saved, but a rank may have failed to write its timeline or the summary.
        let mut late =
            processes.ranks.iter().zip(slots).filter(|(_, slot)| slot.has_lasted).map(|(rank, _)| rank);
        return match late.find(|rank| has_code(rank, 1)) {
            Some(rank) => {
                Ending::Refused(anyhow!("the job has finished, but {} failed afterwards", rank.name))
            }
            None => Ending::Finished,
        };
    }
    let asked =
        STOPPING.into_iter().find(|it| written == Some(rendezvous::Ending::Stopped(it.as_raw() as usize)));
    if let Some(ending) = signal.or(asked).map(Ending::Stopped).or_else(|| server.map(Process::ending)) {
        return ending;
    }
    match (ranks().find(|rank| has_code(rank, 2)), written) {
        (Some(refusing), _) => refusing.ending(),
        (None, Some(rendezvous::Ending::Failed(reason))) => {
            Ending::Failed(anyhow!("the job has failed: {reason}"))
        }
        // A rank succeeds without a job if the folder already holds what was asked for.
        _ if ranks().any(|rank| has_code(&rank, 0)) => Ending::Finished,
        _ => ranks()
            .next()
            .map_or_else(|| Ending::Failed(anyhow!("the ranks ended for no known reason")), Process::ending),
    }
}
