//! The calls of the protocol.

use oarlock_table::Selection;
use tonic::{Request, Response, Status};

use super::holdings::{Holdings, checked_step};
use super::job::{Brought, invalid};
use super::service::{Answer, Service, lock};
use crate::wire::parameter_server_server::ParameterServer;
use crate::wire::*;

#[tonic::async_trait]
impl ParameterServer for Service {
    async fn join(&self, request: Request<JoinRequest>) -> Answer<Empty> {
        self.let_in(request.get_ref()).await
    }

    async fn attend(&self, request: Request<Caller>) -> Answer<Empty> {
        self.watch_over(request.into_inner()).await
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
        let conclude = |_: &mut Holdings, all: Vec<Brought>| {
            let more = all.iter().any(|brought| brought.more);
            Ok(AllGatherReply { data: all.into_iter().map(|brought| brought.data).collect(), more })
        };
        self.meet(caller, purpose, Brought { data, more }, conclude).await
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
        let step = step.map(checked_step).transpose().map_err(invalid)?;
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
        let PushKeysRequest { caller, keys, values, replace } = request.get_ref();
        self.change(*caller, |holdings, rank| match replace {
            true => holdings.shard()?.replace_rows(keys, values),
            false => holdings.push_keys(rank, keys, values),
        })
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
