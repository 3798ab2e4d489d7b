//! A job's ranks: who has joined, which of their calls are done, and their meetings.
//!
//! A handler is dropped wherever it waits when its connection breaks. So every change is made here,
//! under the job's lock and without waiting, and a call's reply is kept for its repeat.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use oarlock_table::Table;
use tokio::sync::watch;
use tonic::Status;

use super::ServerOptions;
use super::holdings::Holdings;
use crate::wire::{Caller, JoinRequest, Mode, RECONNECT_TIME, shortened};

pub(super) trait Reply: Clone + Send + 'static {}

impl<R: Clone + Send + 'static> Reply for R {}

struct Member {
    session: u64,
    last_call: u64,
    /// To the last call; `None` while that waits in a meeting.
    reply: Option<Box<dyn Any + Send>>,
    last_heard: Instant,
    /// The number of open `Attend` calls.
    attending: usize,
    has_left: bool,
}

/// What a rank brings to a meeting.
#[derive(Clone, Default)]
pub(super) struct Brought {
    pub data: Bytes,
    /// Whether the rank has more data, for a further meeting.
    pub more: bool,
}

struct Meeting {
    purpose: String,
    first_rank: usize,
    since: Instant,
    /// What each rank that has come brought.
    data: Vec<Option<Brought>>,
}

pub(super) struct Job {
    options: Arc<ServerOptions>,
    name: String,
    /// Above 0 if the ranks may regroup.
    generation: u64,
    /// When such a job broke up, and the table that it has left to its next generation.
    bequest: Option<(Instant, Option<Arc<Table>>)>,
    pub mode: Mode,
    pub timeout: Duration,
    members: Vec<Option<Member>>,
    meeting: Option<Meeting>,
    /// An error once the job is over.
    holdings: Result<Holdings, Status>,
    /// Signals the end of a meeting, and of the job.
    pub progress: watch::Sender<()>,
    /// Signals only the end of the job.
    pub end: watch::Sender<()>,
}

impl Job {
    pub fn new(request: &JoinRequest, mode: Mode, options: &Arc<ServerOptions>) -> Self {
        let ranks = request.ranks as usize;
        (options.log)(&format!("A job starts: {}", describe(&request.job, ranks, mode)));
        Self {
            options: Arc::clone(options),
            name: request.job.clone(),
            generation: request.generation,
            bequest: None,
            mode,
            timeout: Duration::from_secs_f64(request.timeout_seconds),
            members: (0..ranks).map(|_| None).collect(),
            meeting: None,
            holdings: Ok(Holdings::new(ranks, mode, options)),
            progress: watch::Sender::new(()),
            end: watch::Sender::new(()),
        }
    }

    /// Whether the request is from some generation of this very job.
    pub fn is_continued_by(&self, request: &JoinRequest) -> bool {
        self.generation > 0 && request.generation > 0 && request.job == self.name
    }

    /// The job's next generation, if the request starts one.
    pub fn successor(&mut self, request: &JoinRequest, mode: Mode) -> Result<Option<Self>, Status> {
        if request.generation < self.generation {
            return Err(Status::failed_precondition("refused: the job has gone on without this process"));
        } else if request.generation == self.generation {
            return Ok(None);
        }
        self.fail("the ranks have regrouped");
        let mut next = Self::new(request, mode, &self.options);
        if let Some((_, Some(table))) = self.bequest.take() {
            next.holdings()?.inherit(table);
        }
        Ok(Some(next))
    }

    /// Whether the job has only just broken up, so that its next generation may be about to join.
    fn may_regroup(&self) -> bool {
        self.bequest.as_ref().is_some_and(|(since, _)| since.elapsed() < RECONNECT_TIME)
    }

    pub fn ranks(&self) -> usize {
        self.members.len()
    }

    pub fn join(&mut self, caller: &Caller, request: &JoinRequest, mode: Mode) -> Result<(), Status> {
        self.holdings()?;
        let [ours, theirs] = [
            describe(&self.name, self.ranks(), self.mode),
            describe(&request.job, request.ranks as usize, mode),
        ];
        if ours != theirs {
            return Err(Status::failed_precondition(format!(
                "refused: the server is busy with another job, of {ours}, and yours is of {theirs}"
            )));
        }
        let member = self.members[caller.rank as usize].get_or_insert_with(|| Member {
            session: caller.session,
            last_call: 0,
            reply: None,
            last_heard: Instant::now(),
            attending: 0,
            has_left: false,
        });
        if member.session != caller.session {
            let reason = format!("refused: another process has already joined as rank {}", caller.rank);
            return Err(Status::failed_precondition(reason));
        }
        Ok(())
    }

    /// Whether a process that joins now should start another job.
    pub fn gives_way_to(&self, caller: &Caller) -> bool {
        let is_idle = |member: &Member| member.attending == 0 && member.last_heard.elapsed() > self.timeout;
        let members = || self.members.iter().flatten();
        match self.members.get(caller.rank as usize) {
            Some(Some(member)) if member.session == caller.session => false,
            _ if self.holdings.is_err() => !self.may_regroup(),
            Some(None) => members().all(is_idle),
            _ => members().all(|member| member.has_left || is_idle(member)),
        }
    }

    /// Whether a rank has left or may have died, so that the job will probably be over soon.
    pub fn may_be_ending(&self) -> bool {
        let is_going = |member: &Member| member.has_left || member.attending == 0;
        self.may_regroup() || (self.holdings.is_ok() && self.members.iter().flatten().any(is_going))
    }

    pub fn holdings(&mut self) -> Result<&mut Holdings, Status> {
        self.holdings.as_mut().map_err(|status| status.clone())
    }

    /// Notes that the caller is alive, and gives its rank.
    pub fn hear(&mut self, caller: &Caller) -> Result<usize, Status> {
        self.member(caller).map(|member| member.last_heard = Instant::now())?;
        Ok(caller.rank as usize)
    }

    fn member(&mut self, caller: &Caller) -> Result<&mut Member, Status> {
        let member = self.members.get_mut(caller.rank as usize).and_then(Option::as_mut);
        member.filter(|member| member.session == caller.session).ok_or_else(|| not_joined(caller))
    }

    /// Whether the call has not been made before.
    fn is_new(&mut self, caller: &Caller) -> Result<bool, Status> {
        self.hear(caller)?;
        let (Member { last_call, reply, has_left, .. }, call) = (self.member(caller)?, caller.call);
        let is_waiting = *last_call > 0 && reply.is_none();
        let refusal = match call {
            0 => "the call needs a number, from 1".to_owned(),
            _ if call == *last_call => return Ok(false),
            _ if call < *last_call => format!("call {call} comes after call {last_call}"),
            _ if *has_left => format!("rank {} has left the job", caller.rank),
            _ if is_waiting => format!("call {last_call} is still waiting for other ranks"),
            _ => return Ok(true),
        };
        self.holdings()?;
        Err(Status::failed_precondition(refusal))
    }

    /// The reply to the caller's last call; `None` while that waits in a meeting.
    pub fn reply<R: Reply>(&mut self, caller: &Caller) -> Result<Option<R>, Status> {
        let member = self.member(caller)?;
        match member.reply.as_ref().map(|reply| reply.downcast_ref::<R>()) {
            Some(Some(reply)) if member.last_call == caller.call => Ok(Some(reply.clone())),
            Some(_) => Err(Status::failed_precondition(format!("number {} is another call's", caller.call))),
            None => self.holdings().map(|_| None),
        }
    }

    /// Does `work`, unless this call has done it before. Work that fails must have changed nothing.
    pub fn once<R: Reply>(
        &mut self,
        caller: &Caller,
        work: impl FnOnce(&mut Holdings, usize) -> anyhow::Result<R>,
    ) -> Result<R, Status> {
        if self.is_new(caller)? {
            let reply = work(self.holdings()?, caller.rank as usize).map_err(invalid)?;
            let member = self.member(caller)?;
            member.last_call = caller.call;
            member.reply = Some(Box::new(reply));
        }
        self.reply(caller)?.ok_or_else(|| Status::failed_precondition("the call's number is a meeting's"))
    }

    /// Brings a rank to the meeting. The last to come has `conclude` make everyone's reply.
    pub fn arrive<R: Reply>(
        &mut self,
        caller: &Caller,
        purpose: String,
        brought: Brought,
        conclude: impl FnOnce(&mut Holdings, Vec<Brought>) -> anyhow::Result<R>,
    ) -> Result<(), Status> {
        if !self.is_new(caller)? {
            return Ok(());
        }
        self.holdings()?;
        let (member, rank) = (self.member(caller)?, caller.rank as usize);
        (member.last_call, member.reply) = (caller.call, None);
        let mut meeting = self.meeting.take().unwrap_or_else(|| Meeting {
            purpose: purpose.clone(),
            first_rank: rank,
            since: Instant::now(),
            data: vec![None; self.ranks()],
        });
        meeting.data[rank] = Some(brought);
        if meeting.purpose != purpose {
            let Meeting { first_rank, purpose: other, .. } = meeting;
            self.fail(&format!(
                "the ranks disagree: rank {first_rank} is in {other}, but rank {rank} is in {purpose}"
            ));
        } else if meeting.data.iter().any(Option::is_none) {
            self.meeting = Some(meeting);
        } else {
            match conclude(self.holdings()?, meeting.data.into_iter().flatten().collect()) {
                Ok(reply) => {
                    self.members
                        .iter_mut()
                        .flatten()
                        .for_each(|member| member.reply = Some(Box::new(reply.clone())));
                    self.progress.send_replace(());
                }
                Err(error) => self.fail(&format!("in {purpose}: {error:#}")),
            }
        }
        Ok(())
    }

    /// Fails the job if the meeting waits in vain. Otherwise says when to look again.
    pub fn check_meeting(&mut self) -> Option<Instant> {
        let Meeting { purpose, since, data, .. } = self.meeting.as_ref()?;
        let missing = || self.members.iter().enumerate().filter(|&(rank, _)| data[rank].is_none());
        if let Some((rank, _)) = missing().find(|(_, member)| member.as_ref().is_some_and(|it| it.has_left)) {
            self.fail(&format!("rank {rank} has left the job, while others wait for it in {purpose}"));
            return None;
        }
        let deadline = |member: &Option<Member>| {
            member.as_ref().map_or(*since, |member| member.last_heard.max(*since)) + self.timeout
        };
        let now = Instant::now();
        let late: Vec<String> = missing()
            .filter(|(_, member)| deadline(member) <= now)
            .map(|(rank, _)| format!("rank {rank}"))
            .collect();
        if late.is_empty() {
            return missing().map(|(_, member)| deadline(member)).min();
        }
        let others = if late.len() > 8 { " and others" } else { "" };
        let late = late[..late.len().min(8)].join(", ");
        self.fail(&format!("after {:?}, {late}{others} had not come to {purpose}", self.timeout));
        None
    }

    pub fn leave(&mut self, caller: &Caller, failure: &str) -> Result<(), Status> {
        self.member(caller)?.has_left = true;
        if !failure.is_empty() {
            self.fail(&format!("rank {} gave up: {}", caller.rank, shortened(failure)));
        } else if self.members.iter().all(|member| member.as_ref().is_some_and(|member| member.has_left)) {
            self.finish("The job has ended", Status::failed_precondition("the job has ended"));
        }
        self.check_meeting();
        Ok(())
    }

    /// Counts an `Attend` call in or out.
    pub fn count_attendance(&mut self, caller: &Caller, change: isize) -> Result<(), Status> {
        let member = self.member(caller)?;
        member.attending = member.attending.saturating_add_signed(change);
        member.last_heard = Instant::now();
        Ok(())
    }

    /// Fails the job if a rank whose `Attend` broke off has died. Otherwise says when to look again.
    pub fn check_attendance(&mut self, caller: &Caller) -> Option<Instant> {
        self.holdings().ok()?;
        let member = self.member(caller).ok().filter(|member| member.attending == 0 && !member.has_left)?;
        let deadline = member.last_heard + RECONNECT_TIME;
        if deadline > Instant::now() {
            return Some(deadline);
        }
        let waiting =
            self.meeting.as_ref().map(|meeting| format!(", while others wait in {}", meeting.purpose));
        self.fail(&format!(
            "rank {} has died or lost its connection{}",
            caller.rank,
            waiting.unwrap_or_default()
        ));
        None
    }

    pub fn fail(&mut self, reason: &str) {
        if let (Ok(holdings), 1..) = (&mut self.holdings, self.generation) {
            self.bequest = Some((Instant::now(), holdings.take_table()));
        }
        let news = if self.generation > 0 { "The job's ranks have parted" } else { "The job has failed" };
        self.finish(&format!("{news}: {reason}"), Status::aborted(reason));
    }

    fn finish(&mut self, news: &str, status: Status) {
        if self.holdings.is_ok() {
            (self.holdings, self.meeting) = (Err(status), None);
            self.progress.send_replace(());
            self.end.send_replace(());
            (self.options.log)(news);
        }
    }
}

fn describe(name: &str, ranks: usize, mode: Mode) -> String {
    let name = if name.is_empty() { String::new() } else { format!(", named {name:?}") };
    let (plural, mode) = (if ranks == 1 { "" } else { "s" }, mode.as_str_name().to_lowercase());
    format!("{ranks} rank{plural} in {mode} mode{name}")
}

pub(super) fn not_joined(caller: &Caller) -> Status {
    Status::failed_precondition(format!(
        "this process has not joined as rank {}: the server was restarted, or has begun another job",
        caller.rank
    ))
}

pub(super) fn invalid(error: anyhow::Error) -> Status {
    Status::invalid_argument(shortened(&format!("{error:#}")))
}
