//! The connections of a rank, and what becomes of them when a call fails.

use std::fmt::{self, Display};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use oarlock_ir::World;
use oarlock_rendezvous::Job;

use crate::ring::{Fault, Ring};

const MAX_RINGS: usize = 64;

/// The settings of a [`GlooContext`].
#[derive(Clone, Debug)]
#[must_use]
pub struct GlooBuilder {
    job: Arc<Job>,
    rings: usize,
    interface: Option<String>,
}

impl GlooBuilder {
    /// Sets the number of rings, each with connections and a thread of its own. Default: 1.
    pub fn rings(self, rings: usize) -> Self {
        Self { rings, ..self }
    }

    /// Uses this network interface, such as `eth1`, or of a list such as `ib0,eth1` the first that
    /// has an address on this host. Default: the one with the job's address.
    pub fn interface(self, names: &str) -> Self {
        let names: Vec<&str> = names.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
        Self { interface: (!names.is_empty()).then(|| names.join(",")), ..self }
    }

    /// Connects to every other rank, each of which must do the same.
    pub fn connect(self) -> Result<GlooContext> {
        let Self { job, rings, interface } = self;
        ensure!((1..=MAX_RINGS).contains(&rings), "a context has 1 to {MAX_RINGS} rings, not {rings}");
        let world = World::new(job.rank(), job.size())?;
        job.agree(&[
            ("the version of Oarlock", env!("CARGO_PKG_VERSION").to_owned()),
            ("the kind of addresses", if job.address().is_ipv4() { "IPv4" } else { "IPv6" }.to_owned()),
            ("the number of Gloo rings", rings.to_string()),
        ])?;
        let stop = Arc::<AtomicBool>::default();
        let connect = |_| Ok(Mutex::new(Some(Ring::connect(&job, interface.as_deref(), stop.clone())?)));
        let rings = (0..rings).map(connect).collect::<Result<_>>();
        let rings = rings.inspect_err(|error| job.give_up(&format!("{error:#}")))?;
        let context = GlooContext(Arc::new(Shared { rings, world, failure: OnceLock::new(), stop, job }));
        // A rank that went ahead and failed would close connections that others are still making, and they
        // would report that in place of its error.
        context.call(0, &"the end of connecting", |ring| ring.barrier())?;
        Ok(context)
    }
}

/// A [`ParallelContext`](oarlock_backend::ParallelContext) for values in host memory. Clones share
/// the connections.
///
/// The host has no streams: a call is complete when it returns, on either, so the waits have nothing
/// to wait for. To overlap a collective with other work, make it on another thread.
#[derive(Clone)]
pub struct GlooContext(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// `None` once a ring is closed.
    pub rings: Vec<Mutex<Option<Ring>>>,
    pub world: World,
    failure: OnceLock<String>,
    /// Ends the calls that other threads are waiting in.
    stop: Arc<AtomicBool>,
    job: Arc<Job>,
}

impl GlooContext {
    /// Starts to set up a context among the ranks of a job.
    pub fn builder(job: impl Into<Arc<Job>>) -> GlooBuilder {
        GlooBuilder { job: job.into(), rings: 1, interface: None }
    }

    pub(crate) fn ring(&self, id: usize) -> Result<&Mutex<Option<Ring>>> {
        let count = self.0.rings.len();
        self.0.rings.get(id).with_context(|| format!("there is no ring {id}: the context has {count}"))
    }

    /// Makes one call on a ring. `description` must tell it from any call that it cannot meet.
    pub(crate) fn call(
        &self,
        ring: usize,
        description: &dyn Display,
        work: impl FnOnce(&mut Ring) -> Result<(), Fault>,
    ) -> Result<()> {
        let (Shared { job, failure, .. }, rank) = (&*self.0, self.0.world.rank());
        let mut slot = self.ring(ring)?.lock().unwrap_or_else(PoisonError::into_inner);
        let (Some(ring), None) = (&mut *slot, failure.get()) else {
            *slot = None;
            bail!(
                "rank {rank} refuses {description}, after a failure: {}",
                failure.get().map_or("", |cause| cause)
            );
        };
        ring.begin(description);
        let Err(fault) = work(ring) else { return Ok(()) };

        let call = std::mem::take(&mut ring.call);
        let mut disconnect = || {
            *slot = None;
            self.close_rings();
        };
        let cause = match fault {
            Fault::Transport(symptom) => job.investigate(&symptom, disconnect),
            Fault::Disagreement(cause) => {
                job.give_up(&cause);
                disconnect();
                cause
            }
        };
        Err(anyhow!(failure.get_or_init(|| cause).clone()).context(format!("rank {rank} failed in {call}")))
    }

    pub(crate) fn give_up(&self, error: &Error) {
        let reason = format!("rank {} gave up: {error:#}", self.0.world.rank());
        if self.0.failure.set(reason.clone()).is_ok() {
            self.0.job.give_up(&reason);
            self.close_rings();
        }
    }

    /// A ring that is in use closes when its call fails, as one that waits now does, or at its next.
    fn close_rings(&self) {
        self.0.stop.store(true, Ordering::SeqCst);
        for mut ring in self.0.rings.iter().filter_map(|ring| ring.try_lock().ok()) {
            *ring = None;
        }
    }
}

impl fmt::Debug for GlooContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GlooContext({:?}, {} rings)", self.0.job, self.0.rings.len())
    }
}
