//! A process's membership of a job.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::inquiry::name_ranks;
use crate::store::{FolderStore, HttpStore, MAX_VALUE_BYTES, Refused, Server, Store, is_valid_key};
use crate::{JobOptions, Rendezvous};

/// A rank that has met all the others. Rank 0 keeps the store until it drops this.
pub struct Job {
    rank: usize,
    size: usize,
    timeout: Duration,
    address: IpAddr,
    names_given: AtomicUsize,
    pub(crate) store: Box<dyn Store>,
    /// Set once the store has failed to answer, so that leaving does not wait for it again.
    pub(crate) is_cut_off: AtomicBool,
    _server: Option<Server>,
}

impl Job {
    pub(crate) fn join(options: &JobOptions) -> Result<Self> {
        let JobOptions { rank, size, timeout, bind, ref token, .. } = *options;
        let deadline = Instant::now() + timeout;
        let mut address = IpAddr::from(Ipv4Addr::LOCALHOST);
        let mut server = None;
        let store: Box<dyn Store> = match &options.rendezvous {
            Rendezvous::Folder(folder) if rank == 0 => Box::new(FolderStore::host(folder, token)?),
            Rendezvous::Folder(folder) => {
                Box::new(await_rank_0(deadline, timeout, || FolderStore::open(folder, token))?)
            }
            Rendezvous::Http(endpoint) => {
                let (mut at, authorization) = (resolve(endpoint)?, format!("Bearer job:{token}"));
                if rank == 0 {
                    let listens_at = SocketAddr::new(bind.unwrap_or(at.ip()), at.port());
                    server = Some(Server::start(listens_at, authorization.clone())?);
                    at = if listens_at.ip().is_unspecified() { at } else { listens_at };
                }
                address = address_towards(at).with_context(|| format!("there is no route to {at}"))?;
                Box::new(HttpStore::new(at, authorization)?)
            }
        };

        if rank == 0 {
            store.create("size", size.to_string().as_bytes(), timeout)?;
        }
        let expected = await_rank_0(deadline, timeout, || {
            store
                .get("size", deadline.saturating_duration_since(Instant::now()).max(timeout / 20))?
                .context("no job is there")
        })?;
        let expected = String::from_utf8_lossy(&expected);
        ensure!(expected == size.to_string(), "refused: the job has {expected} ranks, not {size}");
        ensure!(
            store.create(&format!("joined-{rank}"), &[], timeout)?,
            "refused: another process has already joined as rank {rank}"
        );
        let job = Self {
            rank,
            size,
            timeout,
            address: bind.filter(|bind| !bind.is_unspecified()).unwrap_or(address),
            names_given: AtomicUsize::new(0),
            store,
            is_cut_off: AtomicBool::new(false),
            _server: server,
        };
        job.collect("joined", "joined")?;
        Ok(job)
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How long to wait for another rank: the timeout, less the time that
    /// [`investigate`](Self::investigate) then needs.
    #[doc(hidden)]
    pub fn patience(&self) -> Duration {
        self.timeout - self.inquiry_time()
    }

    pub(crate) fn inquiry_time(&self) -> Duration {
        (self.timeout / 4).min(Duration::from_millis(1500))
    }

    /// The address on which this rank should listen for the others.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// A prefix for keys that has not been used yet. Ranks that ask in the same order get the same.
    #[doc(hidden)]
    pub fn fresh_name(&self, topic: &str) -> String {
        format!("{topic}-{}", self.names_given.fetch_add(1, Ordering::Relaxed))
    }

    /// Sets a key, made of letters, digits, `-` and `_`, that has no value yet.
    #[doc(hidden)]
    pub fn publish(&self, key: &str, value: &[u8]) -> Result<()> {
        ensure!(is_valid_key(key), "{key:?} is not a key: use up to 200 letters, digits, - and _");
        ensure!(
            value.len() <= MAX_VALUE_BYTES,
            "the value for `{key}` has more than {MAX_VALUE_BYTES} bytes"
        );
        ensure!(self.store.create(key, value, self.patience())?, "`{key}` already has a value");
        Ok(())
    }

    /// Waits for a key's value; nothing if it does not come in time.
    #[doc(hidden)]
    pub fn wait_for(&self, key: &str) -> Result<Option<Vec<u8>>> {
        ensure!(is_valid_key(key), "{key:?} is not a key: use up to 200 letters, digits, - and _");
        self.wait_until(key, Instant::now() + self.patience())
    }

    /// Gives every rank's value, in rank order.
    #[doc(hidden)]
    pub fn all_gather(&self, topic: &str, value: &[u8]) -> Result<Vec<Vec<u8>>> {
        let name = self.fresh_name(topic);
        self.publish(&format!("{name}-{}", self.rank), value)?;
        self.collect(&name, &format!("come to the exchange of `{topic}`"))
    }

    /// Fails, on every rank, unless all have the same `settings`: names, and values of one line.
    pub fn agree(&self, settings: &[(&str, String)]) -> Result<()> {
        agree_by(settings, |own| self.all_gather("settings", own))
    }

    fn wait_until(&self, key: &str, deadline: Instant) -> Result<Option<Vec<u8>>> {
        let limit = || deadline.saturating_duration_since(Instant::now()).max(self.inquiry_time());
        poll(deadline, || {
            let value = self.store.get(key, limit())?;
            if value.is_none()
                && let Some(verdict) = self.verdict(limit())?
            {
                bail!("{}", verdict.text);
            }
            Ok(value)
        })
    }

    /// Waits for the key `{name}-{rank}` of every rank.
    fn collect(&self, name: &str, deed: &str) -> Result<Vec<Vec<u8>>> {
        let deadline = Instant::now() + self.patience();
        let values = (0..self.size).map(|rank| self.wait_until(&format!("{name}-{rank}"), deadline));
        let values = values.collect::<Result<Vec<_>>>()?;
        let missing: Vec<usize> = (0..self.size).filter(|&rank| values[rank].is_none()).collect();
        if !missing.is_empty() {
            let verdict = format!("{} had not {deed} after {:?}", name_ranks(&missing), self.patience());
            bail!("{}", self.pronounce(&missing, &verdict));
        }
        Ok(values.into_iter().flatten().collect())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.leave();
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job(rank {} of {})", self.rank, self.size)
    }
}

/// [`Job::agree`], for ranks that exchange their bytes in another way.
pub fn agree_by(
    settings: &[(&str, String)],
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<()> {
    let lines: Vec<String> = settings.iter().map(|(name, value)| format!("{name} is {value}")).collect();
    let all = all_gather(lines.join("\n").as_bytes())?;
    let Some(other) = all.iter().position(|theirs| *theirs != all[0]) else { return Ok(()) };
    let [first, second] = [0, other].map(|rank| String::from_utf8_lossy(&all[rank]));
    let difference = first.lines().zip(second.lines()).find(|(first, second)| first != second);
    let (first, second) = difference.unwrap_or((&first, &second));
    bail!("the ranks disagree: on rank 0 {first}, but on rank {other} {second}")
}

/// Asks, ever less often, until there is an answer or the deadline has passed.
pub(crate) fn poll<T>(deadline: Instant, mut ask: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let (answer, left) = (ask()?, deadline.saturating_duration_since(Instant::now()));
        if answer.is_some() || left.is_zero() {
            return Ok(answer);
        }
        let pause = (started.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100));
        std::thread::sleep(pause.min(left));
    }
}

/// Until rank 0 has started, every failure but a refusal is to be expected.
fn await_rank_0<T>(
    deadline: Instant,
    timeout: Duration,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut last_failure = String::new();
    let found = poll(deadline, || match attempt() {
        Err(error) if !error.is::<Refused>() => {
            last_failure = format!("{error:#}");
            Ok(None)
        }
        result => result.map(Some),
    })?;
    found.with_context(|| format!("rank 0 had not come after {timeout:?}: {last_failure}"))
}

/// IPv4 comes first, so that hosts whose resolvers order addresses differently pick the same.
fn resolve(endpoint: &str) -> Result<SocketAddr> {
    let unknown = || format!("cannot find the address of {endpoint}");
    endpoint.to_socket_addrs().with_context(unknown)?.min_by_key(SocketAddr::is_ipv6).with_context(unknown)
}

/// Connecting a UDP socket sends nothing, but has the system choose a route.
fn address_towards(peer: SocketAddr) -> Result<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(peer)?;
    Ok(socket.local_addr()?.ip())
}
