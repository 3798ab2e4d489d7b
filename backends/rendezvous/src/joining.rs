//! How a process becomes a rank.
//!
//! Rank 0 opens the store, and the others look for it until it is there. Each then claims its rank,
//! by writing its address under that number, and waits until every number has been claimed.

use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::endpoint::{Endpoint, address_towards, from_within};
use crate::job::Job;
use crate::member::Member;
use crate::options::{JobOptions, Rendezvous};
use crate::store::{
    Admission, ENDED, FolderStore, HttpStore, Refused, Server, SharedFolder, Store, find_store, poll,
};
use crate::token;

/// How many ports [`Rendezvous::HttpAfter`] tries.
const SPARE_PORTS: u16 = 16;
/// How long a silent address holds up the search, before its name is looked up again.
const SEARCH_TIME: Duration = Duration::from_secs(3);
/// This token travels as plain HTTP, so it is not the one that admits to the user's servers.
const OWN_TOKEN_FILE: &str = "job-token";

impl JobOptions {
    /// Waits until every rank has joined. They may start in any order.
    pub fn join(self) -> Result<Job> {
        self.check()?;
        let joining = Joining { options: &self, deadline: Instant::now() + self.timeout, is_elastic: false };
        joining.join().with_context(|| format!("rank {} cannot join the job", self.rank))
    }

    /// Finds the store of an elastic job, without waiting for any rank but one that serves it.
    pub(crate) fn enter_elastic(&self) -> Result<Entrance> {
        self.check()?;
        let joining = Joining { options: self, deadline: Instant::now() + self.timeout, is_elastic: true };
        joining.enter().with_context(|| format!("rank {} cannot join the job", self.rank))
    }
}

/// Claims the member's rank, and waits until every rank has been claimed. `reached_from` is as in [`Entrance`].
pub(crate) fn greet(
    member: Member,
    bind: Option<IpAddr>,
    reached_from: Option<IpAddr>,
    server: Option<Server>,
) -> Result<Job> {
    let (rank, bind) = (member.rank, bind.filter(|bind| !bind.is_unspecified()));
    let own = bind.or(reached_from).unwrap_or(Ipv4Addr::LOCALHOST.into());
    ensure!(
        member.store.create(&format!("joined-{rank}"), own.to_string().as_bytes(), member.timeout)?,
        "refused: another process has already joined as rank {rank}"
    );
    let mut job = Job::new(member, own, server);
    let everyone = job.collect("joined", "joined")?;
    // The ranks on rank 0's host may have met over loopback, where other hosts cannot call them.
    if bind.is_none() && reached_from.is_some_and(|address| address.is_loopback()) {
        let mut addresses = everyone.iter().filter_map(|bytes| str::from_utf8(bytes).ok()?.parse().ok());
        if let Some(peer) = addresses.find(|address: &IpAddr| !address.is_loopback()) {
            // The port has no bearing on the route.
            job.address = address_towards(SocketAddr::new(peer, 1))?;
        }
    }
    Ok(job)
}

struct Joining<'a> {
    options: &'a JobOptions,
    deadline: Instant,
    is_elastic: bool,
}

/// A store that has admitted this process.
pub(crate) struct Entrance {
    pub store: Box<dyn Store>,
    /// The address from which this process reaches the store, unless that is a folder.
    pub address: Option<IpAddr>,
    pub server: Option<Server>,
}

/// An HTTP store that is yet to be served or found.
struct HttpPlan {
    endpoint: Endpoint,
    ports: RangeInclusive<u16>,
    admission: Admission,
}

impl Joining<'_> {
    fn join(&self) -> Result<Job> {
        let JobOptions { rank, size, timeout, bind, .. } = *self.options;
        let Entrance { store, address, server } = self.enter()?;
        let member = Member { rank, size, timeout, store, is_cut_off: false.into(), is_elastic: false };
        greet(member, bind, address, server)
    }

    fn enter(&self) -> Result<Entrance> {
        Ok(match &self.options.rendezvous {
            Rendezvous::Folder(folder) => self.enter_folder(folder)?,
            Rendezvous::Http(endpoint) => {
                let endpoint = Endpoint::parse(endpoint)?;
                self.enter_http(endpoint.port..=endpoint.port, endpoint)?
            }
            Rendezvous::HttpAfter(endpoint) => {
                let endpoint = Endpoint::parse(endpoint)?;
                let first = endpoint.port.checked_add(1).context("there is no port after 65535")?;
                self.enter_http(first..=endpoint.port.saturating_add(SPARE_PORTS), endpoint)?
            }
        })
    }

    fn enter_folder(&self, folder: &Path) -> Result<Entrance> {
        let JobOptions { rank, token, job_id, .. } = self.options;
        // Only its owner can read the store, so the token need be no secret.
        let token = if token.is_empty() { job_id } else { token };
        let store: Box<dyn Store> = match rank {
            _ if self.is_elastic => Box::new(
                self.keep_trying("no attempt could be joined", || SharedFolder::enter(folder, token))?,
            ),
            0 => self.with_size(FolderStore::host(folder, token)?)?,
            _ => {
                self.keep_trying("rank 0 had not come", || self.with_size(FolderStore::open(folder, token)?))?
            }
        };
        Ok(Entrance { store, address: None, server: None })
    }

    fn enter_http(&self, ports: RangeInclusive<u16>, endpoint: Endpoint) -> Result<Entrance> {
        let JobOptions { rank, bind, token, job_id, .. } = self.options;
        let is_loopback = endpoint.means_loopback() && bind.is_none_or(|bind| bind.is_loopback());
        let (token, own_file) = match token.is_empty().then(own_token) {
            None => (token.clone(), None),
            Some(Ok(OwnToken { secret, file })) => (format!("{secret}:{job_id}"), Some(file)),
            // A container with no home folder can still run a job that no other host reaches.
            Some(Err(_)) if is_loopback => (job_id.clone(), None),
            Some(Err(error)) => return Err(error.context("the job needs a token: set OARLOCK_TOKEN")),
        };
        // Jobs with neighbouring ports search the same ones, and must not take each other's store.
        let label = if ports.contains(&endpoint.port) { 0 } else { endpoint.port };
        let admission = Admission { label, authorization: format!("Bearer job:{token}") };
        let plan = HttpPlan { endpoint, ports, admission };
        if *rank == 0 {
            return self.serve(&plan);
        }
        let entered =
            self.keep_trying(&format!("rank 0 had not come to {}", plan.endpoint), || self.call(&plan));
        entered.map_err(|error| match own_file {
            Some(file) if matches!(error.downcast_ref(), Some(Refused::Token)) => error.context(format!(
                "with no token given, the ranks use {}: copy rank 0's to this host, or set OARLOCK_TOKEN on all",
                file.display()
            )),
            _ => error,
        })
    }

    fn serve(&self, plan: &HttpPlan) -> Result<Entrance> {
        let mut address = match self.options.bind {
            Some(bind) => SocketAddr::new(bind, plan.endpoint.port),
            None => {
                self.keep_trying("rank 0 had nowhere to listen", || match self.options.is_on_one_host {
                    true => Ok(plan.endpoint.addresses()?[0]),
                    false => plan.endpoint.listening_address(),
                })?
            }
        };
        let cannot_serve = |address| format!("rank 0 cannot serve the job's store on {address}");
        for port in plan.ports.clone() {
            address.set_port(port);
            let server = match Server::start(address, plan.admission.clone()) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => continue,
                started => started.with_context(|| cannot_serve(address))?,
            };
            return Ok(Entrance { server: Some(server), ..self.enter_at(from_within(address), plan)? });
        }
        address.set_port(*plan.ports.start());
        let others = if plan.ports.len() > 1 {
            format!(", as is each up to {}", plan.ports.end())
        } else {
            String::new()
        };
        bail!("{}: the port is in use{others}", cannot_serve(address))
    }

    /// One attempt to reach rank 0. Its name is looked up each time, as it may be new or may have moved.
    fn call(&self, plan: &HttpPlan) -> Result<Entrance> {
        let mut candidates = Vec::new();
        for mut address in plan.endpoint.addresses()? {
            for port in plan.ports.clone() {
                address.set_port(port);
                candidates.push(address);
            }
        }
        let limit = self.time_left().min(SEARCH_TIME).min(self.options.timeout / 4);
        self.enter_at(find_store(&candidates, plan.admission.label, limit)?, plan)
    }

    fn enter_at(&self, address: SocketAddr, plan: &HttpPlan) -> Result<Entrance> {
        let store = self.with_size(HttpStore::new(address, plan.admission.authorization.clone())?)?;
        Ok(Entrance { store, address: Some(address_towards(address)?), server: None })
    }

    /// Rank 0 states the job's size in the store, and the others check it.
    fn with_size(&self, store: impl Store + 'static) -> Result<Box<dyn Store>> {
        let size =
            if self.is_elastic { "a changing number of".into() } else { self.options.size.to_string() };
        if self.options.rank == 0 {
            store.create("size", size.as_bytes(), self.options.timeout)?;
        }
        let expected = store.get("size", self.time_left())?.context("no job is there")?;
        let expected = String::from_utf8_lossy(&expected);
        ensure!(expected == size, Refused::Other(format!("the job has {expected} ranks, not {size}")));
        // The next job's ranks may come while rank 0 still tells the last one's how that ended.
        ensure!(!self.is_elastic || store.get(ENDED, self.time_left())?.is_none(), "the job there has ended");
        Ok(Box::new(store))
    }

    /// Even the last attempt gets long enough to learn why it fails.
    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now()).max(self.options.timeout / 20)
    }

    /// While a job starts, every failure but a refusal is to be expected.
    fn keep_trying<T>(&self, complaint: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let mut last_failure = String::new();
        let found = poll(self.deadline, || match attempt() {
            Err(error) if !error.is::<Refused>() => {
                last_failure = format!("{error:#}");
                Ok(None)
            }
            result => result.map(Some),
        })?;
        found.with_context(|| format!("{complaint} after {:?}: {last_failure}", self.options.timeout))
    }
}

struct OwnToken {
    secret: String,
    file: PathBuf,
}

fn own_token() -> Result<OwnToken> {
    let file = token::own_file(OWN_TOKEN_FILE)?;
    let text = fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let secret = text.trim().to_owned();
    let is_token = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_token, "{} holds no token: remove it, and a new one is made", file.display());
    Ok(OwnToken { secret, file })
}
