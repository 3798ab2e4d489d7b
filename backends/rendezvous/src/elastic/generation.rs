//! The ranks that work together until one is lost, or another wants to join.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::board::{Board, Section};
use super::pulse::Ticker;
use super::record::Peer;
use super::stream;
use crate::inquiry;
use crate::job::Job;
use crate::joining::greet;
use crate::member::Member;

/// One generation of an elastic job, as one of its members sees it.
pub struct Generation {
    /// From 1.
    pub number: usize,
    /// In the order of their ranks in this generation's [`Job`].
    pub members: Vec<Peer>,
    /// This process's place among them.
    pub own: usize,
    /// The ranks of the last generation that are missing, and those that are new, as they were started.
    pub lost: Vec<usize>,
    /// See `lost`.
    pub joined: Vec<usize>,
    /// Whether fewer are left than may go on.
    pub is_too_small: bool,
    pub(super) board: Arc<Board>,
    pub(super) addresses: [Option<std::net::IpAddr>; 2],
    pub(super) is_called: Arc<AtomicBool>,
    pub(super) watchers: Vec<Ticker>,
}

impl Generation {
    fn member(&self) -> Member {
        let store = Box::new(Section(Arc::clone(&self.board), self.number));
        let (rank, size, timeout) = (self.own, self.members.len(), self.board.timeout);
        Member { rank, size, timeout, store, is_cut_off: false.into(), is_elastic: true }
    }

    /// Meets the other members, and from then on watches over the next of them.
    pub fn meet(&mut self) -> Result<Arc<Job>> {
        // Each watches one other, so that the store's load grows no faster than the job.
        let index = (self.own + 1) % self.members.len();
        let (next, board, member) = (self.members[index], Arc::clone(&self.board), self.member());
        let (knock, is_called) = (format!("knock-{}", self.number + 1), Arc::clone(&self.is_called));
        self.watchers.push(Ticker::start("oarlock-watch", self.board.tick() / 2, move || {
            is_called.fetch_or(matches!(board.get(&knock), Ok(Some(_))), Ordering::Relaxed);
            let is_lost = index != member.rank && board.life(next.ticket).is_ok_and(|life| life.is_lost());
            if is_lost {
                inquiry::pronounce(
                    &member,
                    &[index],
                    &format!("rank {} is dead, frozen or cut off", next.rank),
                );
            }
            !is_lost
        })?);

        let [bind, reached_from] = self.addresses;
        let job = Arc::new(greet(self.member(), bind, reached_from, None)?);
        let watched = Arc::downgrade(&job);
        self.watchers.push(Ticker::start("oarlock-alarm", self.board.tick() / 2, move || {
            let Some(job) = watched.upgrade() else { return false };
            let verdict = inquiry::verdict(&job.member, job.member.timeout).ok().flatten();
            verdict.map(|verdict| job.alarm.raise(&verdict.text)).is_none()
        })?);
        Ok(job)
    }

    /// Becomes true when a process waits to join the next generation.
    pub fn is_called(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.is_called)
    }

    /// Ends the generation, though nothing is wrong.
    pub fn disband(&self) {
        inquiry::pronounce(&self.member(), &[self.own], "the ranks regroup");
    }

    /// After this rank's work has failed with `error`: the reason why the job has, unless the cause is a lost rank
    /// or connection, which another generation may get over.
    pub fn fault(&self, error: &anyhow::Error) -> Result<Option<String>> {
        let member = self.member();
        let own = format!("rank {} gave up: {error:#}", self.members[self.own].rank);
        let text = inquiry::pronounce(&member, &[], &own);
        if inquiry::verdict(&member, member.timeout)?.is_some_and(|verdict| !verdict.absent.is_empty()) {
            return Ok(None);
        }
        // A loss may have shown first as some other error. Looking at all first lets their clocks run together.
        self.members.iter().try_for_each(|peer| self.board.life(peer.ticket).map(drop))?;
        for peer in &self.members {
            if !self.board.is_alive(peer.ticket)? {
                return Ok(None);
            }
        }
        Ok(Some(text))
    }

    /// Has `send` write to each of the `receivers`, which call [`receive`](Self::receive). One rank of a
    /// generation may do so, once.
    pub fn send(
        job: &Job,
        receivers: &[usize],
        send: impl FnMut(usize, &mut dyn std::io::Write) -> Result<()>,
    ) -> Result<()> {
        stream::send(job, receivers, send)
    }

    /// What [`send`](Self::send) writes for this rank.
    pub fn receive(job: &Job) -> Result<impl std::io::Read> {
        stream::receive(job)
    }
}
