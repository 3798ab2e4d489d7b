//! The calls of the protocol.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::ensure;
use bytes::Bytes;
use oarlock_table::Selection;
use tokio::time::{sleep_until, timeout, timeout_at};
use tonic::{Request, Response, Status};

use super::ServerOptions;
use super::holdings::Holdings;
use super::job::{Job, Reply, invalid, not_joined};
use crate::wire::parameter_server_server::ParameterServer;
use crate::wire::*;

type Answer<R> = Result<Response<R>, Status>;
type SharedJob = Arc<Mutex<Job>>;

pub(super) struct Service {
    options: Arc<ServerOptions>,
    job: Mutex<Option<SharedJob>>,
}

/// A panic may have left half an update.
fn lock(job: &SharedJob) -> MutexGuard<'_, Job> {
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

    fn job_of(&self, caller: Option<Caller>) -> Result<(SharedJob, Caller), Status> {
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
        if let Some(old) = current.take_if(|job| lock(job).gives_way_to(&caller)) {
            lock(&old).fail("its ranks fell silent, and another job has begun");
        }
        let job = current.get_or_insert_with(|| Arc::new(Mutex::new(Job::new(request, mode, &self.options))));
        lock(job).join(&caller, request, mode)
    }

    /// A call that changes nothing, and so may be carried out again.
    fn read<R>(
        &self,
        caller: Option<Caller>,
        work: impl FnOnce(&mut Holdings) -> anyhow::Result<R>,
    ) -> Answer<R> {
        let (job, caller) = self.job_of(caller)?;
        let mut job = lock(&job);
        job.hear(&caller)?;
        work(job.holdings()?).map(Response::new).map_err(invalid)
    }

    fn once<R: Reply>(
        &self,
        caller: Option<Caller>,
        work: impl FnOnce(&mut Holdings, usize) -> anyhow::Result<R>,
    ) -> Answer<R> {
        let (job, caller) = self.job_of(caller)?;
        lock(&job).once(&caller, work).map(Response::new)
    }

    /// A call whose reply is empty.
    fn change(
        &self,
        caller: Option<Caller>,
        work: impl FnOnce(&mut Holdings, usize) -> anyhow::Result<()>,
    ) -> Answer<Empty> {
        self.once(caller, |holdings, rank| work(holdings, rank).map(|()| Empty {}))
    }

    async fn meet<R: Reply>(
        &self,
        caller: Option<Caller>,
        brought: (String, (Bytes, bool)),
        conclude: impl FnOnce(&mut Holdings, Vec<(Bytes, bool)>) -> anyhow::Result<R>,
    ) -> Answer<R> {
        let (job, caller) = self.job_of(caller)?;
        let (mut progress, answer_by) = {
            let mut job = lock(&job);
            job.arrive(&caller, brought, conclude)?;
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
    async fn change_together(
        &self,
        caller: Option<Caller>,
        purpose: &str,
        work: impl FnOnce(&mut Holdings) -> anyhow::Result<()>,
    ) -> Answer<Empty> {
        self.meet(caller, (purpose.to_owned(), Default::default()), |holdings, _| {
            work(holdings).map(|()| Empty {})
        })
        .await
    }

    /// Does `work` on the gradients of all ranks in sync mode, and otherwise on the caller's.
    async fn on_gradients<R: Reply>(
        &self,
        caller: Option<Caller>,
        purpose: impl FnOnce() -> String,
        work: impl FnOnce(&mut Holdings, std::ops::Range<usize>) -> anyhow::Result<R>,
    ) -> Answer<R> {
        if lock(&self.job_of(caller)?.0).mode != Mode::Sync {
            return self.once(caller, |holdings, rank| work(holdings, rank..rank + 1));
        }
        self.meet(caller, (purpose(), Default::default()), |holdings, ranks| work(holdings, 0..ranks.len()))
            .await
    }
}

fn check_join(request: &JoinRequest) -> anyhow::Result<(Caller, Mode)> {
    let JoinRequest { caller: Some(caller), ranks, timeout_seconds, .. } = *request else {
        anyhow::bail!("the request names no caller")
    };
    ensure!(
        (1..=MAX_PROCESSES).contains(&(ranks as usize)),
        "a job has 1 to {MAX_PROCESSES} ranks, not {ranks}"
    );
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

#[tonic::async_trait]
impl ParameterServer for Service {
    async fn join(&self, request: Request<JoinRequest>) -> Answer<Empty> {
        let request = request.get_ref();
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

    async fn attend(&self, request: Request<Caller>) -> Answer<Empty> {
        let (job, caller) = self.job_of(Some(request.into_inner()))?;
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

    async fn leave(&self, request: Request<LeaveRequest>) -> Answer<Empty> {
        let (job, caller) = self.job_of(request.get_ref().caller)?;
        lock(&job).leave(&caller, &request.get_ref().failure).map(|()| Response::new(Empty {}))
    }

    async fn all_gather(&self, request: Request<AllGatherRequest>) -> Answer<AllGatherReply> {
        let AllGatherRequest { caller, purpose, data, more } = request.into_inner();
        let limit = MAX_DATA_BYTES / lock(&self.job_of(caller)?.0).ranks();
        if data.len() > limit || purpose.len() > MAX_TEXT_BYTES {
            let limits = format!("a rank brings at most {limit} bytes, and a purpose of {MAX_TEXT_BYTES}");
            return Err(Status::invalid_argument(limits));
        }
        let conclude = |_: &mut Holdings, all: Vec<(Bytes, bool)>| {
            let more = all.iter().any(|(_, more)| *more);
            Ok(AllGatherReply { data: all.into_iter().map(|(data, _)| data).collect(), more })
        };
        self.meet(caller, (purpose, (data, more)), conclude).await
    }

    async fn declare(&self, request: Request<DeclareRequest>) -> Answer<Empty> {
        let request = request.get_ref();
        self.change(request.caller, |holdings, _| holdings.declare(request))
    }

    async fn assign(&self, request: Request<AssignRequest>) -> Answer<Empty> {
        let request = request.get_ref();
        self.change(request.caller, |holdings, _| {
            holdings.blocks.assign(&request.pieces, request.slot as usize)
        })
    }

    async fn push(&self, request: Request<PushRequest>) -> Answer<Empty> {
        let request = request.get_ref();
        self.change(request.caller, |holdings, rank| holdings.push(rank, &request.pieces))
    }

    async fn norm(&self, request: Request<NormRequest>) -> Answer<NormReply> {
        let work =
            |holdings: &mut Holdings, ranks| Ok(NormReply { squared: holdings.blocks.squared_norm(ranks)? });
        self.on_gradients(request.get_ref().caller, || "the gradients' norm".to_owned(), work).await
    }

    async fn update(&self, request: Request<UpdateRequest>) -> Answer<Empty> {
        let UpdateRequest { caller, step } = request.into_inner();
        let step = step.map(super::holdings::checked_step).transpose().map_err(invalid)?;
        let purpose = || match step {
            Some(step) => format!("update {} (rate {}, factor {})", step.number, step.rate, step.factor),
            None => "a skipped update".to_owned(),
        };
        self.on_gradients(caller, purpose, |holdings, ranks| holdings.update(ranks, step).map(|()| Empty {}))
            .await
    }

    async fn pull(&self, request: Request<PullRequest>) -> Answer<PullReply> {
        let request = request.get_ref();
        self.read(request.caller, |holdings| {
            Ok(PullReply { values: holdings.blocks.pull(&request.slices, request.slot as usize)? })
        })
    }

    async fn open_table(&self, request: Request<OpenTableRequest>) -> Answer<Empty> {
        let OpenTableRequest { caller, settings } = request.into_inner();
        let settings = settings.ok_or_else(|| Status::invalid_argument("the request has no settings"))?;
        let purpose = format!("the opening of a table with {settings:?}");
        self.change_together(caller, &purpose, |holdings| holdings.open_table(&settings)).await
    }

    async fn feed_pass(&self, request: Request<FeedPassRequest>) -> Answer<Empty> {
        let request = request.get_ref();
        self.change(request.caller, |holdings, rank| holdings.shard()?.feed(rank, request))
    }

    async fn drop_fed_pass(&self, request: Request<DropFedPassRequest>) -> Answer<Empty> {
        self.change_together(request.get_ref().caller, "the dropping of a pass", |it| {
            it.shard()?.drop_fed_pass()
        })
        .await
    }

    async fn begin_pass(&self, request: Request<BeginPassRequest>) -> Answer<Empty> {
        self.change_together(request.get_ref().caller, "the beginning of a pass", |it| it.shard()?.begin())
            .await
    }

    async fn end_pass(&self, request: Request<EndPassRequest>) -> Answer<Empty> {
        self.change_together(request.get_ref().caller, "the end of a pass", |it| it.shard()?.end()).await
    }

    async fn push_keys(&self, request: Request<PushKeysRequest>) -> Answer<Empty> {
        let PushKeysRequest { caller, keys, values } = request.get_ref();
        self.change(*caller, |holdings, rank| holdings.push_keys(rank, keys, values))
    }

    async fn pull_keys(&self, request: Request<PullKeysRequest>) -> Answer<PullReply> {
        let PullKeysRequest { caller, keys, stored } = request.get_ref();
        self.read(*caller, |holdings| Ok(PullReply { values: holdings.shard()?.pull(keys, *stored)? }))
    }

    async fn describe_table(&self, request: Request<DescribeTableRequest>) -> Answer<DescribeTableReply> {
        self.read(request.get_ref().caller, |holdings| {
            let table = holdings.shard()?.table()?;
            Ok(DescribeTableReply { keys: table.len(), date: table.date(), evicted: table.evicted() })
        })
    }

    async fn shrink_table(&self, request: Request<ShrinkTableRequest>) -> Answer<ShrinkTableReply> {
        self.once(request.get_ref().caller, |holdings, _| {
            Ok(ShrinkTableReply { evicted: holdings.shard()?.table()?.shrink()? })
        })
    }

    async fn start_delta(&self, request: Request<StartDeltaRequest>) -> Answer<Empty> {
        let all = Selection::base().min_score(0.0).max_unseen_days(u32::MAX).min_delta_score(0.0);
        self.change(request.get_ref().caller, |holdings, _| {
            holdings.shard()?.table()?.reset_delta_scores(all)
        })
    }

    async fn save_table(&self, request: Request<SaveTableRequest>) -> Answer<SaveTableReply> {
        let SaveTableRequest { caller, start } = request.into_inner();
        self.once(caller, |holdings, rank| holdings.shard()?.save(rank, start))
    }

    async fn load_table(&self, request: Request<LoadTableRequest>) -> Answer<Empty> {
        let LoadTableRequest { caller, data, more } = request.get_ref();
        self.change(*caller, |holdings, _| holdings.shard()?.load(data, *more))
    }
}
