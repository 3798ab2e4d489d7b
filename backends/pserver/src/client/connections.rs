//! A bounded queue of calls for each server, and the job's first failure.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{oneshot, watch};

use super::call::{Call, Link, Patience};
use super::{ClientOptions, lock};
use crate::wire::*;

/// The most calls that are queued for one server. Whoever brings another waits.
pub(super) const QUEUE_LENGTH: usize = 4;

/// One server's calls. Each starts when the one before it has ended.
#[derive(Default)]
struct Queue {
    calls_made: u64,
    /// Closes when the newest call ends.
    newest: Option<oneshot::Receiver<()>>,
    /// Each closes when its call ends.
    unfinished: VecDeque<Receiver<()>>,
}

impl Queue {
    fn shorten_to(&mut self, length: usize) {
        let excess = self.unfinished.len().saturating_sub(length);
        self.unfinished.drain(..excess).for_each(|call| _ = call.recv());
    }
}

/// The reply to a queued call.
pub(super) struct Pending<R>(Receiver<Result<R>>);

impl<R> Pending<R> {
    pub fn wait(self) -> Result<R> {
        self.0.recv().context("the call was lost")?
    }
}

#[derive(Clone)]
struct Failure(Arc<watch::Sender<Option<String>>>);

impl Failure {
    /// Keeps the first reason, and gives it.
    fn record(&self, error: &anyhow::Error) -> anyhow::Error {
        self.0.send_if_modified(|first| first.is_none() && first.replace(format!("{error:#}")).is_none());
        anyhow!(self.0.borrow().clone().unwrap_or_default())
    }

    fn check(&self) -> Result<()> {
        self.0.borrow().clone().map_or(Ok(()), |reason| Err(anyhow!(reason)))
    }

    async fn happened(&self) -> anyhow::Error {
        let reason =
            self.0.subscribe().wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        anyhow!(reason.unwrap_or_default())
    }
}

pub(super) struct Connections {
    /// Only those that were joined.
    links: Vec<Link>,
    queues: Vec<Mutex<Queue>>,
    timeout: Duration,
    failure: Failure,
    /// Locked while the servers are told, so that the process cannot end before they are.
    has_left: Mutex<bool>,
    tasks: Handle,
    runtime: Option<Runtime>,
}

impl Connections {
    pub fn open(options: &ClientOptions) -> Result<Self> {
        let (servers, timeout) = (options.servers.len(), options.timeout);
        let threads = (std::thread::available_parallelism().map_or(1, usize::from) / 4).clamp(1, servers);
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("oarlock-client")
            .enable_all()
            .build()?;
        let mut connections = Self {
            links: Vec::new(),
            queues: (0..servers).map(|_| Mutex::default()).collect(),
            timeout,
            failure: Failure(Arc::default()),
            has_left: Mutex::new(false),
            tasks: runtime.handle().clone(),
            runtime: Some(runtime),
        };
        let session = RandomState::new().hash_one((std::process::id(), SystemTime::now()));
        let caller = Caller { rank: options.world.rank().try_into()?, session, call: 0 };
        let links: Vec<Link> = {
            let _context = connections.tasks.enter();
            (0..servers).map(|server| Link::new(options, server, caller)).collect::<Result<_>>()?
        };
        // One after another, so that the first server decides between two processes that claim a rank.
        for (shard, link) in (0..).zip(links) {
            let request = JoinRequest {
                caller: None,
                job: shortened(&options.job).to_owned(),
                ranks: options.world.size().try_into()?,
                mode: Mode::try_from(options.mode)?.into(),
                timeout_seconds: timeout.as_secs_f64(),
                shard,
                shards: servers as u32,
                generation: options.generation,
            };
            let joining = link.clone();
            let joined =
                connections.spawn(async move { joining.call(request, Patience::joining(timeout)).await });
            joined.wait().inspect_err(|error| connections.give_up(error))?;
            connections.links.push(link.clone());
            let failure = connections.failure.clone();
            connections
                .tasks
                .spawn(async move { link.attend().await.map_err(|error| failure.record(&error)) });
        }
        Ok(connections)
    }

    pub fn servers(&self) -> usize {
        self.queues.len()
    }

    fn spawn<R: Send + 'static>(&self, work: impl Future<Output = Result<R>> + Send + 'static) -> Pending<R> {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.tasks.spawn(async move { sender.send(work.await).is_ok() });
        Pending(receiver)
    }

    /// Queues a call. If it fails, so does every later call to any server.
    pub fn queue<C: Call>(&self, server: usize, request: C) -> Pending<C::Reply> {
        let mut queue = lock(&self.queues[server]);
        queue.shorten_to(QUEUE_LENGTH - 1);
        queue.calls_made += 1;
        let ((ends_turn, turn), (ends_call, call)) = (oneshot::channel(), mpsc::sync_channel(0));
        let earlier = queue.newest.replace(turn);
        queue.unfinished.push_back(call);
        let (mut link, failure) = (self.links[server].clone(), self.failure.clone());
        link.caller.call = queue.calls_made;
        let patience = Patience::usual(self.timeout);
        self.spawn(async move {
            let _closed_at_the_end = (ends_turn, ends_call);
            if let Some(earlier) = earlier {
                let _ = earlier.await;
            }
            failure.check()?;
            tokio::select! {
                biased;
                reply = link.call(request, patience) => reply.map_err(|error| failure.record(&error)),
                error = failure.happened() => Err(error),
            }
        })
    }

    /// Makes the same call to every server, and gives the replies in their order.
    pub fn call_all<C: Call>(&self, request: &C) -> Result<Vec<C::Reply>> {
        let pending: Vec<_> = (0..self.servers()).map(|server| self.queue(server, request.clone())).collect();
        pending.into_iter().map(Pending::wait).collect()
    }

    /// Gives every rank's bytes, by way of the first server, in as many calls as the longest needs.
    pub fn all_gather(&self, ranks: usize, purpose: &str, mut bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut all = vec![Vec::new(); ranks];
        loop {
            let (now, later) = bytes.split_at(bytes.len().min(MAX_DATA_BYTES / ranks));
            let (purpose, data) = (shortened(purpose).to_owned(), now.to_vec().into());
            let request = AllGatherRequest { caller: None, purpose, data, more: !later.is_empty() };
            let AllGatherReply { data, more } = self.queue(0, request).wait()?;
            ensure!(data.len() == ranks, "the server answered for {} ranks, not {ranks}", data.len());
            all.iter_mut().zip(data).for_each(|(all, piece)| all.extend_from_slice(&piece));
            if !more {
                return Ok(all);
            }
            bytes = later;
        }
    }

    /// Waits for every queued call.
    pub fn wait(&self) -> Result<()> {
        self.queues.iter().for_each(|queue| lock(queue).shorten_to(0));
        self.failure.check()
    }

    pub fn give_up(&self, error: &anyhow::Error) {
        self.leave(&self.failure.record(error).to_string());
    }

    /// A server that cannot be told finds out by itself.
    fn leave(&self, failure: &str) {
        let mut has_left = lock(&self.has_left);
        if std::mem::replace(&mut *has_left, true) {
            return;
        }
        let tell = |link: &Link| {
            let (link, patience) = (link.clone(), Patience::leaving(self.timeout));
            let request = LeaveRequest { caller: None, failure: shortened(failure).to_owned() };
            self.spawn(async move { link.call(request, patience).await })
        };
        self.links.iter().map(tell).collect::<Vec<_>>().into_iter().for_each(|told| _ = told.wait());
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        match if std::thread::panicking() { Err(anyhow!("it panicked")) } else { self.wait() } {
            Ok(()) => self.leave(""),
            Err(error) => self.give_up(&error),
        }
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
