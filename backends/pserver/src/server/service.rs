//! How calls reach the job: once, as often as they come, or through a meeting.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::ensure;
use tokio::time::{sleep_until, timeout, timeout_at};
use tonic::{Response, Status};

use super::ServerOptions;
use super::holdings::Holdings;
use super::job::{Brought, Job, Reply, invalid, not_joined};
use crate::wire::*;

pub(super) type Answer<R> = Result<Response<R>, Status>;
type SharedJob = Arc<Mutex<Job>>;

pub(super) struct Service {
    options: Arc<ServerOptions>,
    job: Mutex<Option<SharedJob>>,
}

/// A panic may have left half an update.
pub(super) fn lock(job: &SharedJob) -> MutexGuard<'_, Job> {
    job.lock().unwrap_or_else(|poisoned| {
        let mut job = poisoned.into_inner();
        job.fail("the server met an internal error");
        job
    })
}

impl Service {
    pub fn new(options: ServerOptions) -> Self {
        Self { options: Arc::new(options), job: Mutex::default() }
    }

    pub fn job_of(&self, caller: Option<Caller>) -> Result<(SharedJob, Caller), Status> {
        let caller = caller.ok_or_else(|| Status::invalid_argument("the request names no caller"))?;
        let job = self.job.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Ok((job.ok_or_else(|| not_joined(&caller))?, caller))
    }

    fn admit(&self, request: &JoinRequest) -> Result<(), Status> {
        let (caller, mode) = check_join(request).map_err(invalid)?;
        let ServerOptions { shard, shards, .. } = *self.options;
        if (request.shard as usize, request.shards as usize) != (shard, shards) {
            return Err(Status::failed_precondition(format!(
                "refused: this is shard {shard}/{shards}, but it was listed as {}/{}",
                request.shard, request.shards
            )));
        }
        let mut current = self.job.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(job) = current.as_mut().filter(|job| lock(job).is_continued_by(request)) {
            let successor = lock(job).successor(request, mode)?;
            successor.into_iter().for_each(|next| *job = Arc::new(Mutex::new(next)));
        } else if let Some(old) = current.take_if(|job| lock(job).gives_way_to(&caller)) {
            lock(&old).fail("its ranks fell silent, and another job has begun");
        }
        let job = current.get_or_insert_with(|| Arc::new(Mutex::new(Job::new(request, mode, &self.options))));
        lock(job).join(&caller, request, mode)
    }

    /// A job that is about to end gets the time to make way.
    pub async fn let_in(&self, request: &JoinRequest) -> Answer<Empty> {
        let mut admitted = self.admit(request);
        let ending = self.job_of(request.caller).ok().filter(|_| admitted.is_err()).and_then(|(job, _)| {
            let job = lock(&job);
            job.may_be_ending().then(|| job.end.subscribe())
        });
        if let Some(mut end) = ending {
            let _ = timeout(RECONNECT_TIME * 5 / 4, end.changed()).await;
            admitted = self.admit(request);
        }
        admitted.inspect_err(|status| {
            (self.options.log)(&format!("A rank could not join: {}", status.message()))
        })?;
        Ok(Response::new(Empty {}))
    }

    pub async fn watch_over(&self, caller: Caller) -> Answer<Empty> {
        let (job, caller) = self.job_of(Some(caller))?;
        let mut end = {
            let mut job = lock(&job);
            job.count_attendance(&caller, 1)?;
            job.end.subscribe()
        };
        let _attendance = Attendance(Arc::clone(&job), caller);
        loop {
            let state = lock(&job).holdings().map(drop);
            match state {
                Ok(()) => _ = end.changed().await,
                Err(status) if status.code() == tonic::Code::Aborted => return Err(status),
                Err(_) => return Ok(Response::new(Empty {})),
            }
        }
    }

    /// A call that changes nothing, and so may be carried out again.
    pub fn read<R>(
        &self,
        caller: Option<Caller>,
        work: impl FnOnce(&mut Holdings) -> anyhow::Result<R>,
    ) -> Answer<R> {
        let (job, caller) = self.job_of(caller)?;
        let mut job = lock(&job);
        job.hear(&caller)?;
        work(job.holdings()?).map(Response::new).map_err(invalid)
    }

    pub fn once<R: Reply>(
        &self,
        caller: Option<Caller>,
        work: impl FnOnce(&mut Holdings, usize) -> anyhow::Result<R>,
    ) -> Answer<R> {
        let (job, caller) = self.job_of(caller)?;
        lock(&job).once(&caller, work).map(Response::new)
    }

    /// A call whose reply is empty.
    pub fn change(
        &self,
        caller: Option<Caller>,
        work: impl FnOnce(&mut Holdings, usize) -> anyhow::Result<()>,
    ) -> Answer<Empty> {
        self.once(caller, |holdings, rank| work(holdings, rank).map(|()| Empty {}))
    }

    pub async fn meet<R: Reply>(
        &self,
        caller: Option<Caller>,
        purpose: String,
        brought: Brought,
        conclude: impl FnOnce(&mut Holdings, Vec<Brought>) -> anyhow::Result<R>,
    ) -> Answer<R> {
        let (job, caller) = self.job_of(caller)?;
        let (mut progress, answer_by) = {
            let mut job = lock(&job);
            job.arrive(&caller, purpose, brought, conclude)?;
            (job.progress.subscribe(), Instant::now() + job.timeout / 4)
        };
        loop {
            let next_check = {
                let mut job = lock(&job);
                let next_check = job.check_meeting();
                if let Some(reply) = job.reply(&caller)? {
                    return Ok(Response::new(reply));
                }
                next_check.map_or(answer_by, |time| time.min(answer_by))
            };
            if Instant::now() >= answer_by {
                return Err(Status::deadline_exceeded("other ranks have not come yet: repeat the call"));
            }
            let _ = timeout_at(next_check.into(), progress.changed()).await;
        }
    }

    /// A meeting to which ranks bring nothing, and whose reply is empty.
    pub async fn change_together(
        &self,
        caller: Option<Caller>,
        purpose: &str,
        work: impl FnOnce(&mut Holdings) -> anyhow::Result<()>,
    ) -> Answer<Empty> {
        self.meet(caller, purpose.to_owned(), Brought::default(), |holdings, _| {
            work(holdings).map(|()| Empty {})
        })
        .await
    }

    /// Does `work` on the gradients of all ranks in sync mode, and otherwise on the caller's.
    pub async fn on_gradients<R: Reply>(
        &self,
        caller: Option<Caller>,
        purpose: impl FnOnce() -> String,
        work: impl FnOnce(&mut Holdings, std::ops::Range<usize>) -> anyhow::Result<R>,
    ) -> Answer<R> {
        if lock(&self.job_of(caller)?.0).mode != Mode::Sync {
            return self.once(caller, |holdings, rank| work(holdings, rank..rank + 1));
        }
        self.meet(caller, purpose(), Brought::default(), |holdings, ranks| work(holdings, 0..ranks.len()))
            .await
    }
}

fn check_join(request: &JoinRequest) -> anyhow::Result<(Caller, Mode)> {
    let JoinRequest { caller: Some(caller), ranks, timeout_seconds, .. } = *request else {
        anyhow::bail!("the request names no caller")
    };
    check_count(ranks as usize, "ranks")?;
    ensure!(caller.rank < ranks, "there is no rank {} among {ranks}: ranks count from 0", caller.rank);
    ensure!(TIMEOUTS.contains(&timeout_seconds), "the timeout must be from 0.1 to 360000 seconds");
    ensure!(request.job.len() <= MAX_TEXT_BYTES, "a job's name has at most {MAX_TEXT_BYTES} bytes");
    Ok((caller, request.mode.try_into()?))
}

/// An open `Attend` call. When it breaks off, a task watches whether its rank comes back.
struct Attendance(SharedJob, Caller);

impl Drop for Attendance {
    fn drop(&mut self) {
        let (job, caller) = (Arc::clone(&self.0), self.1);
        let _ = lock(&job).count_attendance(&caller, -1);
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            loop {
                let Some(next_check) = lock(&job).check_attendance(&caller) else { return };
                sleep_until(next_check.into()).await;
            }
        });
    }
}
