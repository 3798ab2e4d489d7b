//! One call to one server, with its deadline and its retries.

use std::error::Error;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};

use super::ClientOptions;
use crate::wire::*;

const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// Something that accepts connections and then breaks this many is not a server of ours.
const JOIN_BREAKS: usize = 25;

/// A request, which names its method and its reply.
pub(super) trait Call: prost::Message + Clone + Send + Sync + 'static {
    type Reply: prost::Message + Default + Send + Sync + 'static;
    const PATH: &str;

    fn sign(&mut self, caller: Caller);
}

macro_rules! calls {
    ($($method:ident($request:ty) -> $reply:ty;)*) => {$(
        impl Call for $request {
            type Reply = $reply;
            const PATH: &str = concat!("/oarlock.pserver.v1.ParameterServer/", stringify!($method));

            fn sign(&mut self, caller: Caller) {
                self.caller = Some(caller);
            }
        }
    )*};
}

calls! {
    Join(JoinRequest) -> Empty;
    Leave(LeaveRequest) -> Empty;
    AllGather(AllGatherRequest) -> AllGatherReply;
    Declare(DeclareRequest) -> Empty;
    Assign(AssignRequest) -> Empty;
    Push(PushRequest) -> Empty;
    Norm(NormRequest) -> NormReply;
    Update(UpdateRequest) -> Empty;
    Pull(PullRequest) -> PullReply;
    OpenTable(OpenTableRequest) -> Empty;
    FeedPass(FeedPassRequest) -> Empty;
    DropFedPass(DropFedPassRequest) -> Empty;
    BeginPass(BeginPassRequest) -> Empty;
    EndPass(EndPassRequest) -> Empty;
    PushKeys(PushKeysRequest) -> Empty;
    PullKeys(PullKeysRequest) -> PullReply;
    DescribeTable(DescribeTableRequest) -> DescribeTableReply;
    ShrinkTable(ShrinkTableRequest) -> ShrinkTableReply;
    StartDelta(StartDeltaRequest) -> Empty;
    SaveTable(SaveTableRequest) -> SaveTableReply;
    LoadTable(LoadTableRequest) -> Empty;
}

impl Call for Caller {
    type Reply = Empty;
    const PATH: &str = "/oarlock.pserver.v1.ParameterServer/Attend";

    fn sign(&mut self, caller: Caller) {
        *self = caller;
    }
}

/// How long a call bears with trouble.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// For an answer.
    pub answer: Duration,
    /// With a server that takes no connections.
    pub absence: Duration,
    /// The number of broken connections.
    pub breaks: usize,
}

impl Patience {
    /// A rank blames a silent server a little before other servers would blame the rank.
    pub fn usual(timeout: Duration) -> Self {
        let answer = timeout - (timeout / 4).min(Duration::from_millis(1500));
        Self { answer, absence: RECONNECT_TIME, breaks: usize::MAX }
    }

    pub fn joining(timeout: Duration) -> Self {
        Self { answer: timeout, absence: timeout, breaks: JOIN_BREAKS }
    }

    pub fn leaving(timeout: Duration) -> Self {
        Self { answer: (timeout / 4).min(RECONNECT_TIME), absence: Duration::ZERO, breaks: JOIN_BREAKS }
    }
}

/// The way to one server. The channel connects again by itself.
#[derive(Clone)]
pub(super) struct Link {
    /// The server, for messages.
    name: String,
    channel: Channel,
    authorization: AsciiMetadataValue,
    pub caller: Caller,
}

impl Link {
    /// Needs a Tokio context.
    pub fn new(options: &ClientOptions, server: usize, caller: Caller) -> Result<Self> {
        let address = &options.servers[server];
        let scheme = if options.authority.is_some() { "https" } else { "http" };
        let is_plain = |endpoint: &Endpoint| {
            endpoint.uri().port_u16().is_some_and(|port| port > 0) && !address.contains(['/', '@', '?', '#'])
        };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).ok().filter(is_plain);
        let mut endpoint = endpoint
            .with_context(|| format!("the server {address:?} is not HOST:PORT"))?
            .initial_connection_window_size(WINDOW_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .tcp_keepalive(Some(Duration::from_mins(1)));
        if let Some(authority) = &options.authority {
            let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
            let tls =
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)).domain_name(host);
            endpoint = endpoint.tls_config(tls).context("cannot use the TLS certificate")?;
        }
        let mut authorization: AsciiMetadataValue = authorization(&options.token)?.parse()?;
        authorization.set_sensitive(true);
        Ok(Self {
            name: format!("server {server} ({address})"),
            channel: endpoint.connect_lazy(),
            authorization,
            caller,
        })
    }

    async fn attempt<C: Call>(&self, message: C) -> Result<C::Reply, Status> {
        let mut request = tonic::Request::new(message);
        request.metadata_mut().insert("authorization", self.authorization.clone());
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let reply =
            grpc.unary(request, PathAndQuery::from_static(C::PATH), tonic_prost::ProstCodec::default());
        reply.await.map(tonic::Response::into_inner)
    }

    /// Repeats the call under one number until the server has answered it.
    pub async fn call<C: Call>(&self, mut message: C, patience: Patience) -> Result<C::Reply> {
        message.sign(self.caller);
        let Self { name, .. } = self;
        let (mut deadline, mut absent_since, mut breaks) = (Instant::now() + patience.answer, None, 0);
        let mut trouble = String::new();
        loop {
            let status = match tokio::time::timeout_at(deadline.into(), self.attempt(message.clone())).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(status)) => status,
                Err(_) => bail!("{name} did not answer within {:?}{trouble}", patience.answer),
            };
            if status.code() == Code::DeadlineExceeded {
                // The server is well, and holds the missing ranks to the timeout itself.
                (deadline, absent_since) = (Instant::now() + patience.answer, None);
                continue;
            } else if !is_broken_connection(&status) {
                return Err(self.refusal(&status));
            }
            trouble = format!(": {}", root_cause(&status));
            if is_absence(&status) {
                if absent_since.get_or_insert_with(Instant::now).elapsed() >= patience.absence {
                    bail!("{name} cannot be reached{trouble}");
                }
            } else {
                (absent_since, breaks) = (None, breaks + 1);
                if breaks >= patience.breaks {
                    bail!("{name} does not speak to this rank; check that both use TLS, or neither{trouble}");
                }
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Shows the server that this rank lives, until the job ends. The error is the job's failure.
    pub async fn attend(&self) -> Result<()> {
        loop {
            match self.attempt(self.caller).await {
                Ok(_) => return Ok(()),
                Err(status) if is_broken_connection(&status) => tokio::time::sleep(RETRY_PAUSE * 5).await,
                Err(status) => return Err(self.refusal(&status)),
            }
        }
    }

    fn refusal(&self, status: &Status) -> anyhow::Error {
        match status.code() {
            Code::Aborted => anyhow!("{}", status.message()),
            Code::Unimplemented => anyhow!("{} is not a parameter server of this version", self.name),
            _ => anyhow!("{}: {}", self.name, status.message()),
        }
    }
}

/// The server's own answers have none of these codes.
fn is_broken_connection(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled)
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(status.source(), |&error| error.source())
}

fn root_cause(status: &Status) -> String {
    causes(status).last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// Whether no connection could be made, as against one that was made and broke.
fn is_absence(status: &Status) -> bool {
    let broke = |error: &std::io::Error| {
        use ErrorKind::{BrokenPipe, ConnectionReset, InvalidData, UnexpectedEof};
        matches!(error.kind(), BrokenPipe | ConnectionReset | InvalidData | UnexpectedEof)
    };
    causes(status).any(|error| error.is::<tonic::ConnectError>())
        && !causes(status).any(|error| error.downcast_ref().is_some_and(broke))
}
