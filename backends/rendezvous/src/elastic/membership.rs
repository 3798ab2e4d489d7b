//! One ticket's way through the generations.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::board::{Life, Waking};
use super::forming::{Candidate, Forming};
use super::generation::Generation;
use super::pulse::Pulse;
use super::record::{Ending, Peer, Record, standing_text};
use super::{ElasticJob, fence};
use crate::store::poll;

/// How long rank 0 keeps its store for those who have yet to read how the job ended.
const LINGERING_TIME: Duration = Duration::from_secs(3);
/// More than a look at every ticket takes, unless this process or the store was frozen.
const LONGEST_LOOK: Duration = Duration::from_secs(2);

/// What comes of [`Membership::regroup`].
pub enum Regrouped {
    /// This process is a member.
    Into(Generation),
    /// The others have gone on without it. Its ticket is worth nothing, and nor is the state that it holds.
    GivenUp,
    /// The job is over.
    Over(Ending),
}

/// A process that holds a ticket of an elastic job.
pub struct Membership<'a> {
    job: &'a ElasticJob,
    ticket: usize,
    pulse: Pulse,
    /// Every ticket that has been seen.
    candidates: Vec<Candidate>,
    /// The newest generation that has been seen, and its members.
    number: usize,
    members: Vec<Peer>,
    /// The tickets that have been the first of a generation, and may not have been shut out yet.
    writers: Vec<usize>,
}

impl<'a> Membership<'a> {
    pub(super) fn new(job: &'a ElasticJob) -> Result<Self> {
        let (board, rank, mut ticket) = (&job.board, job.options.rank, 0);
        let mut forerunner = None;
        loop {
            match board.text(&format!("ticket-{ticket}"))? {
                Some(theirs) => {
                    forerunner = Some(ticket).filter(|_| theirs == rank.to_string()).or(forerunner)
                }
                None => {
                    let is_taken = forerunner.take().map_or(Ok(false), |ticket| board.is_alive(ticket))?;
                    ensure!(!is_taken, "refused: another process has already joined as rank {rank}");
                    if board.create(&format!("ticket-{ticket}"), rank.to_string().as_bytes())? {
                        break;
                    }
                    continue;
                }
            }
            ticket += 1;
        }
        let pulse = Pulse::start(board, ticket)?;
        let mut this = Self {
            job,
            ticket,
            pulse,
            candidates: Vec::new(),
            number: 0,
            members: Vec::new(),
            writers: Vec::new(),
        };
        this.catch_up()?;
        Ok(this)
    }

    /// Whether there has been a generation.
    pub fn has_begun(&self) -> bool {
        self.number > 0
    }

    /// How the job has ended, if it has.
    pub fn ending(&self) -> Result<Option<Ending>> {
        self.job.board.ending(&mut self.number.clone())
    }

    /// The number that this process shows to those who want to join. It should never fall.
    pub fn shown_position(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.pulse.position)
    }

    /// The highest number that a member shows. Only for a process that has yet to ask to be one.
    pub fn position(&mut self) -> Result<Option<u64>> {
        self.catch_up()?;
        let shown = self.members.iter().map(|peer| self.job.board.position(peer.ticket));
        Ok(shown.collect::<Result<Vec<_>>>()?.into_iter().flatten().max())
    }

    fn catch_up(&mut self) -> Result<()> {
        while let Some(Record::Group { members, .. }) = self.job.board.record(self.number + 1)? {
            self.advance(members);
        }
        Ok(())
    }

    fn advance(&mut self, members: Vec<Peer>) -> Vec<Peer> {
        self.number += 1;
        self.writers
            .extend(members.first().map(|first| first.ticket).filter(|it| !self.writers.contains(it)));
        self.candidates.iter_mut().for_each(|candidate| candidate.is_ready = false);
        std::mem::replace(&mut self.members, members)
    }

    fn is_member(&self) -> bool {
        self.members.iter().any(|peer| peer.ticket == self.ticket)
    }

    /// Waits for the next generation that has room for this process. `standing` tells how far its state has come.
    /// The wait ends early if `go_on` fails.
    pub fn regroup(&mut self, standing: Option<u64>, go_on: &dyn Fn() -> Result<()>) -> Result<Regrouped> {
        let board = &self.job.board;
        board.beat(self.ticket, 0, self.pulse.position.load(Ordering::Relaxed))?;
        loop {
            let (next, was_member) = (self.number + 1, self.is_member());
            let record = match board.record(next)? {
                Some(record) => record,
                None => self.await_record(standing, go_on)?,
            };
            let (members, is_too_small) = match record {
                Record::Over(ending) => return Ok(Regrouped::Over(ending)),
                Record::Group { members, is_too_small } => (members, is_too_small),
            };
            let last = self.advance(members);
            let Some(own) = self.members.iter().position(|peer| peer.ticket == self.ticket) else {
                if was_member {
                    return Ok(Regrouped::GivenUp);
                }
                continue;
            };
            let missing = |these: &[Peer], from: &[Peer]| {
                let is_missing = |peer: &&Peer| from.iter().all(|other| other.ticket != peer.ticket);
                these.iter().filter(is_missing).map(|peer| peer.rank).collect()
            };
            return Ok(Regrouped::Into(Generation {
                number: next,
                own,
                lost: missing(&last, &self.members),
                joined: missing(&self.members, &last),
                members: self.members.clone(),
                is_too_small,
                board: Arc::clone(board),
                addresses: [self.job.options.bind, self.job.reached_from],
                is_called: Arc::default(),
                watchers: Vec::new(),
            }));
        }
    }

    fn await_record(&mut self, standing: Option<u64>, go_on: &dyn Fn() -> Result<()>) -> Result<Record> {
        let (board, next) = (&self.job.board, self.number + 1);
        board.create(&format!("ready-{next}-{}", self.ticket), standing_text(standing).as_bytes())?;
        let decides = self.is_member() || !self.has_begun();
        if !decides {
            board.create(&format!("knock-{next}"), &[])?;
        }
        let mut clock = Waking::start();
        loop {
            if let Some(record) = board.record(next)? {
                return Ok(record);
            }
            go_on()?;
            self.look_around()?;
            let waited = clock.elapsed(LONGEST_LOOK);
            let proposal =
                if decides { self.forming(waited).decide() } else { self.judge_from_outside(waited)? };
            match proposal {
                Some(record) => _ = board.propose(next, &record)?,
                None => std::thread::sleep((waited / 8).clamp(Duration::from_millis(2), board.tick())),
            }
        }
    }

    fn forming(&self, waited: Duration) -> Forming<'_> {
        let ElasticJob { options, least, .. } = self.job;
        Forming {
            candidates: &self.candidates,
            last: &self.members,
            size: options.size,
            least: *least,
            needs_rank_0: !self.job.outlives_rank_0(),
            waited,
            timeout: options.timeout,
        }
    }

    /// A process that is no member decides only that none is left.
    fn judge_from_outside(&self, waited: Duration) -> Result<Option<Record>> {
        let timeout = self.job.options.timeout;
        let is_gone = |peer: &Peer| match self.candidates[peer.ticket].life {
            Life::Silent => waited >= timeout,
            life => life == Life::Ended,
        };
        if self.members.iter().all(is_gone) {
            return Ok(Some(Record::Over(Ending::Failed(
                "every rank that held the job's state is lost".into(),
            ))));
        }
        // The members may wait for a timeout in a step, and for another as they regroup.
        ensure!(waited < 3 * timeout, "the job has not taken this rank in within {:?}", 3 * timeout);
        Ok(None)
    }

    fn look_around(&mut self) -> Result<()> {
        let board = &self.job.board;
        while let Some(rank) = board.text(&format!("ticket-{}", self.candidates.len()))? {
            let peer = Peer { ticket: self.candidates.len(), rank: rank.parse()?, standing: None };
            self.candidates.push(Candidate { peer, life: Life::Quiet, is_ready: false });
        }
        for Candidate { peer, life, is_ready } in
            self.candidates.iter_mut().filter(|it| it.life != Life::Ended)
        {
            if peer.ticket != self.ticket {
                *life = board.life(peer.ticket)?;
            }
            if !*is_ready
                && let Some(standing) = board.text(&format!("ready-{}-{}", self.number + 1, peer.ticket))?
            {
                (peer.standing, *is_ready) = (standing.parse().ok(), true);
            }
        }
        Ok(())
    }

    /// Ends the job, and says whether this process still had the right to.
    pub fn end(&self, ending: Ending) -> Result<bool> {
        Ok(self.is_member() && self.job.board.propose(self.number + 1, &Record::Over(ending))?)
    }

    /// For the first member of a generation: a path to `folder` that works until another has become the first
    /// and called this.
    pub fn claim_path(&mut self, folder: &Path) -> Result<PathBuf> {
        let Some(store) = self.job.board.folder() else { return Ok(folder.to_owned()) };
        for ticket in self.writers.iter().filter(|&&ticket| ticket != self.ticket) {
            fence::shut_out(store, *ticket)?;
        }
        self.writers.clear();
        Ok(fence::open(store, self.ticket, folder)?)
    }
}

impl Drop for Membership<'_> {
    fn drop(&mut self) {
        let (board, deadline) = (&self.job.board, Instant::now() + LINGERING_TIME);
        let (left, limit) = (|ticket: usize| format!("left-{ticket}"), board.lease());
        if self.job.server.is_some() {
            for peer in self.members.iter().filter(|peer| peer.ticket != self.ticket) {
                let _ = poll(deadline, || board.get(&left(peer.ticket)));
            }
        } else if board.folder().is_none() {
            // Rank 0 merely waits a little longer if it does not hear this.
            let _ = board.create_within(&left(self.ticket), limit);
        }
    }
}
