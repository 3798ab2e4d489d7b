//! Who is in the next generation, and whether it is time to say so.

use std::time::Duration;

use super::board::Life;
use super::record::{Ending, Peer, Record};

/// How long a job's start is put off for ranks that have not shown up. They can still join later.
const STRAGGLER_TIME: Duration = Duration::from_secs(10);
/// How long a job with too few ranks hopes for silent ones to wake.
const WAKING_TIME: Duration = Duration::from_secs(5);

/// What is known of a ticket.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub peer: Peer,
    pub life: Life,
    pub is_ready: bool,
}

impl Candidate {
    fn is_present(&self) -> bool {
        self.is_ready && !self.life.is_lost()
    }

    fn is_coming(&self) -> bool {
        !self.is_ready && !self.life.is_lost()
    }
}

pub(super) struct Forming<'a> {
    /// Every ticket, in order.
    pub candidates: &'a [Candidate],
    /// The members of the last generation. There are none before the first.
    pub last: &'a [Peer],
    /// The number of ranks that were started, and the fewest that may go on.
    pub size: usize,
    pub least: usize,
    /// Whether the store lives in rank 0.
    pub needs_rank_0: bool,
    pub waited: Duration,
    pub timeout: Duration,
}

impl Forming<'_> {
    /// `None` while it is better to wait. It never is after the timeout.
    pub fn decide(&self) -> Option<Record> {
        let is_early = |time: Duration| self.waited < time.min(self.timeout);
        let count = |holds: fn(&Candidate) -> bool| self.candidates.iter().filter(|it| holds(it)).count();
        let (present, coming) = (count(Candidate::is_present), count(Candidate::is_coming));
        let last = || self.last.iter().map(|peer| &self.candidates[peer.ticket]);
        let unseen =
            (0..self.size).filter(|&rank| self.candidates.iter().all(|it| it.peer.rank != rank)).count();
        let awaits = match self.last {
            [] => coming > 0 || (unseen > 0 && (present < self.least || is_early(STRAGGLER_TIME))),
            _ => last().any(Candidate::is_coming),
        };
        let silent = match self.last {
            [] => count(|it| it.life == Life::Silent),
            _ => last().filter(|it| it.life == Life::Silent).count(),
        };
        let may_fill_up = present + coming >= self.least
            || (present + coming + silent >= self.least && is_early(WAKING_TIME));
        if is_early(self.timeout) && (awaits || (present < self.least && may_fill_up)) {
            return None;
        }

        // Those that hold state come first and keep their order, so the first changes only when it is lost.
        let mut members: Vec<Peer> =
            self.candidates.iter().filter(|it| it.is_present()).map(|it| it.peer).collect();
        let place = |peer: &Peer| self.last.iter().position(|old| old.ticket == peer.ticket);
        members.sort_by_key(|peer| (peer.standing.is_none(), place(peer).unwrap_or(usize::MAX), peer.rank));
        let is_too_small = present < self.least;
        let failure = if self.needs_rank_0 && members.first().is_none_or(|first| first.rank != 0) {
            "rank 0 is lost, and the job's store lives in it".to_owned()
        } else if is_too_small && members.iter().all(|peer| peer.standing.is_none()) {
            format!("only {present} of the {} ranks that the job needs have come", self.least)
        } else {
            return Some(Record::Group { members, is_too_small });
        };
        Some(Record::Over(Ending::Failed(failure)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ticket and rank are the same. `last` are the members so far, who hold state.
    fn decide(
        tickets: &[(Life, bool)],
        last: &[usize],
        seconds: u64,
    ) -> Option<Result<(Vec<usize>, bool), ()>> {
        let peer = |ticket| Peer { ticket, rank: ticket, standing: last.contains(&ticket).then_some(7) };
        let candidates =
            (0..).zip(tickets).map(|(at, &(life, is_ready))| Candidate { peer: peer(at), life, is_ready });
        let forming = Forming {
            candidates: &Vec::from_iter(candidates),
            last: &Vec::from_iter(last.iter().copied().map(peer)),
            size: 3,
            least: 2,
            needs_rank_0: false,
            waited: Duration::from_secs(seconds),
            timeout: Duration::from_mins(1),
        };
        Some(match forming.decide()? {
            Record::Group { members, is_too_small } => {
                Ok((members.iter().map(|it| it.rank).collect(), is_too_small))
            }
            Record::Over(_) => Err(()),
        })
    }

    const READY: (Life, bool) = (Life::Quiet, true);
    const BUSY: (Life, bool) = (Life::Quiet, false);
    const SILENT: (Life, bool) = (Life::Silent, false);
    const ENDED: (Life, bool) = (Life::Ended, true);

    #[test]
    fn a_job_starts_with_all_ranks_or_a_little_later_with_enough() {
        assert_eq!(decide(&[READY; 3], &[], 0), Some(Ok((vec![0, 1, 2], false))));
        assert_eq!([decide(&[READY; 2], &[], 9), decide(&[READY, READY, BUSY], &[], 59)], [None, None]);
        assert_eq!(decide(&[READY; 2], &[], 10), Some(Ok((vec![0, 1], false))));
        assert_eq!([decide(&[READY], &[], 59), decide(&[READY], &[], 60)], [None, Some(Err(()))]);
    }

    #[test]
    fn living_members_are_waited_for_and_newcomers_only_if_they_are_needed() {
        assert_eq!(decide(&[READY, READY, BUSY], &[0, 1, 2], 59), None);
        assert_eq!(decide(&[READY, READY, BUSY], &[0, 1, 2], 60), Some(Ok((vec![0, 1], false))));
        assert_eq!(decide(&[READY, READY, READY, BUSY], &[2, 1], 0), Some(Ok((vec![2, 1, 0], false))));
        assert_eq!(decide(&[ENDED, READY, BUSY], &[0, 1], 59), None);
    }

    #[test]
    fn too_few_meet_to_save_once_no_hope_is_left() {
        assert_eq!(decide(&[ENDED, READY, ENDED], &[0, 1, 2], 0), Some(Ok((vec![1], true))));
        assert_eq!(decide(&[ENDED, READY, SILENT], &[0, 1, 2], 4), None);
        assert_eq!(decide(&[ENDED, READY, SILENT], &[0, 1, 2], 5), Some(Ok((vec![1], true))));
    }
}
