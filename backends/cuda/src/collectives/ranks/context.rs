//! Collectives without a graph: each process has one GPU, and the embedder makes the calls one by one.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Error, Result, ensure};
use oarlock_backend::{Lane, Memory, ParallelContext, Reduction, Stream, Value};
use oarlock_ir::World;
use oarlock_rendezvous::Job;

use super::control::Control;
use super::team::{Ends, Member, Share, Team};
use super::turns::{Turn, Turns};
use super::value::DeviceValue;
use super::{abandon, join};
use crate::collectives::combine::Arithmetic;
use crate::collectives::exchange::Shape;
use crate::driver::{Address, Driver};
use crate::gpus::{Gpus, lock};
use crate::memory::CudaMemory;
use crate::nvidia;
use crate::queue::Queue;
use crate::settings::{Cuda, MAX_PLACES};

/// The settings of an [`NcclContext`].
#[derive(Clone, Debug)]
#[must_use]
pub struct NcclBuilder {
    job: Arc<Job>,
    gpu: usize,
    rings: usize,
}

impl NcclBuilder {
    /// Sets the number of rings, each with a communication stream of its own. Default: 1.
    pub fn rings(self, rings: usize) -> Self {
        Self { rings, ..self }
    }

    /// Connects to every other rank, each of which must do the same. `NCCL_SOCKET_IFNAME` chooses the
    /// network interface.
    pub fn connect(self) -> Result<NcclContext> {
        connect(self, nvidia::driver()?)
    }
}

/// [`NcclBuilder::connect`], on any driver.
pub fn connect(builder: NcclBuilder, driver: Arc<dyn Driver>) -> Result<NcclContext> {
    let NcclBuilder { job, gpu, rings } = builder;
    ensure!((1..=MAX_PLACES).contains(&rings), "a context has 1 to {MAX_PLACES} rings, not {rings}");
    // A place for each ring provides its streams. Only the first one's compute stream is used.
    let mut gpus = Gpus::open(driver, Cuda::places(vec![gpu; rings]).timeout(job.patience()))?;
    job.agree(&[("the number of NCCL rings", rings.to_string())])?;
    let pairs = (0..rings).map(|_| Ok([join(&mut gpus, &job, 1)?[0], join(&mut gpus, &job, 1)?[0]]));
    let pairs = pairs.collect::<Result<Vec<_>>>()?;
    let votes = (rings > 1).then(|| join(&mut gpus, &job, 1)).transpose()?;
    let (gpus, world) = (Arc::new(gpus), World::new(job.rank(), job.size())?);
    let votes = votes.map(|votes| Control::new(Arc::clone(&job), Queue::transfer(&gpus, 0), votes[0]));
    let turns = votes.map(|votes| Turns::new(votes, job.patience()));
    let ring = |(id, [control, data]): (usize, [_; 2])| {
        let control = Control::new(Arc::clone(&job), Queue::transfer(&gpus, id), control);
        let team = Team { world, members: vec![Member::new(Queue::compute(&gpus, 0), data)] };
        Mutex::new(Ring { control, team, last_stream: Stream::Compute })
    };
    let rings = pairs.into_iter().enumerate().map(ring).collect();
    Ok(NcclContext { rings, turns, world, memory: Arc::new(CudaMemory::new(&gpus, 0)), gpus, job })
}

/// A [`ParallelContext`] on NCCL. A call returns once its work is on the chosen stream.
pub struct NcclContext {
    rings: Vec<Mutex<Ring>>,
    /// `None` if there is one ring.
    turns: Option<Turns>,
    world: World,
    memory: Arc<dyn Memory>,
    gpus: Arc<Gpus>,
    job: Arc<Job>,
}

struct Ring {
    control: Control,
    team: Team,
    last_stream: Stream,
}

impl NcclContext {
    /// Starts to set up a context on this rank's GPU, which no other rank may use.
    pub fn builder(job: impl Into<Arc<Job>>, gpu: usize) -> NcclBuilder {
        NcclBuilder { job: job.into(), gpu, rings: 1 }
    }

    /// Copies a value to the GPU, on the compute stream.
    pub fn upload(&self, value: &Value) -> Result<DeviceValue> {
        DeviceValue::upload(&self.memory, value)
    }

    /// The compute stream's `CUstream`, for work of one's own on the values.
    pub fn compute_stream(&self) -> u64 {
        self.gpus.places[0].compute.stream.raw
    }

    fn ring(&self, id: usize) -> Result<MutexGuard<'_, Ring>> {
        let count = self.rings.len();
        self.rings
            .get(id)
            .map(lock)
            .with_context(|| format!("there is no ring {id}: the context has {count}"))
    }

    /// The ring, set to the lane's stream. Its calls stay in order, since they share its scratch.
    fn enter(
        &self,
        call: &str,
        lane: Lane,
        values: &[&DeviceValue],
    ) -> Result<(MutexGuard<'_, Ring>, Option<Turn<'_>>)> {
        let is_ours = |value: &&DeviceValue| Arc::ptr_eq(value.values.memory(), &self.memory);
        ensure!(values.iter().all(is_ours), "the value belongs to another context");
        let mut ring = self.ring(lane.ring)?;
        let turn = self.turns.as_ref().map(|turns| turns.take(lane.ring, call)).transpose()?;
        if std::mem::replace(&mut ring.last_stream, lane.stream) != lane.stream {
            let queue = match lane.stream {
                Stream::Communication => Queue::communication(&self.gpus, lane.ring),
                _ => Queue::compute(&self.gpus, 0),
            };
            self.gpus.follow(ring.team.members[0].queue.lane, [queue.lane])?;
            ring.team.members[0].queue = queue;
        }
        Ok((ring, turn))
    }

    /// Reduces a dense value to `target`, if this rank wants the result.
    fn combine(
        &self,
        name: &str,
        source: &DeviceValue,
        target: Option<Address>,
        reduction: Reduction,
        lane: Lane,
    ) -> Result<()> {
        let ((mut ring, _turn), dtype) = (self.enter(name, lane, &[source])?, source.row.dtype);
        let arithmetic = Arithmetic { dtype, reduction };
        ring.team.check_reduction(arithmetic)?;
        ring.control
            .greet(&format!("{name} ({}) of {}", reduction.name(), source.describe_exactly()), &[])?;
        let count = source.values.bytes() / dtype.size();
        let share = Share {
            source: source.address(),
            target: target.unwrap_or(0),
            wanted: 0..target.map_or(0, |_| count),
        };
        ring.team.reduce(arithmetic, count, &[share])
    }

    fn concatenate(&self, name: &str, source: &DeviceValue, lane: Lane) -> Result<DeviceValue> {
        let ((mut ring, _turn), row) = (self.enter(name, lane, &[source])?, &source.row);
        let shapes = ring.control.greet(&format!("{name} of {row}"), std::slice::from_ref(&source.shape))?;
        let all = DeviceValue::zeros(&self.memory, row.clone(), Shape::joined(&shapes))?;
        for (unit, from, to) in
            [(row.id_bytes(), &source.ids, &all.ids), (row.value_bytes(), &source.values, &all.values)]
        {
            let sizes: Vec<usize> = shapes.iter().map(|shape| shape.rows * unit).collect();
            let ends = Ends { source: from.address() as Address, target: Some(to.address() as Address) };
            ring.team.gather(&sizes, &[ends])?;
        }
        Ok(all)
    }

    fn sum_rows(
        &self,
        name: &str,
        source: &DeviceValue,
        reduction: Reduction,
        lane: Lane,
    ) -> Result<DeviceValue> {
        ensure!(reduction == Reduction::Sum, "selected rows can only be summed");
        self.concatenate(name, source, lane)
    }

    fn is_root(&self, root: usize) -> Result<bool> {
        Ok(World::new(root, self.world.size())? == self.world)
    }
}

impl ParallelContext for NcclContext {
    type Value = DeviceValue;

    fn world(&self) -> World {
        self.world
    }

    fn rings(&self) -> usize {
        self.rings.len()
    }

    fn all_reduce(&self, value: &mut DeviceValue, reduction: Reduction, lane: Lane) -> Result<()> {
        match value.row.height {
            Some(_) => self.sum_rows("all-reduce", value, reduction, lane).map(|all| *value = all),
            None => self.combine("all-reduce", value, Some(value.address()), reduction, lane),
        }
    }

    fn all_reduce_into(
        &self,
        source: &DeviceValue,
        destination: &mut DeviceValue,
        reduction: Reduction,
        lane: Lane,
    ) -> Result<()> {
        if source.row.height.is_some() {
            return self.sum_rows("all-reduce", source, reduction, lane).map(|all| *destination = all);
        }
        let is_ours = Arc::ptr_eq(destination.values.memory(), &self.memory);
        if !is_ours || (&destination.row, destination.shape.rows) != (&source.row, source.shape.rows) {
            *destination = DeviceValue::zeros(&self.memory, source.row.clone(), source.shape.clone())?;
        }
        (destination.shape, destination.is_scalar) = (source.shape.clone(), source.is_scalar);
        self.combine("all-reduce", source, Some(destination.address()), reduction, lane)
    }

    fn reduce(&self, value: &mut DeviceValue, reduction: Reduction, root: usize, lane: Lane) -> Result<()> {
        let (name, is_root) = (format!("reduce to rank {root}"), self.is_root(root)?);
        if value.row.height.is_none() {
            return self.combine(&name, value, is_root.then(|| value.address()), reduction, lane);
        }
        let all = self.sum_rows(&name, value, reduction, lane)?;
        if is_root {
            *value = all;
        }
        Ok(())
    }

    fn broadcast(&self, value: &mut DeviceValue, root: usize, lane: Lane) -> Result<()> {
        let (is_root, (mut ring, _turn)) = (self.is_root(root)?, self.enter("a broadcast", lane, &[value])?);
        let may_grow = value.row.height.is_some() || value.row.levels > 0;
        let ty = if may_grow { value.row.to_string() } else { value.describe_exactly() };
        let own = (is_root && may_grow).then(|| value.shape.clone());
        let shapes = ring.control.greet(&format!("broadcast from rank {root} of {ty}"), own.as_slice())?;
        if let Some(shape) = shapes.into_iter().next().filter(|_| !is_root) {
            *value = DeviceValue::zeros(&self.memory, value.row.clone(), shape)?;
        }
        let send = |buffer: &oarlock_backend::Buffer| {
            ring.team.broadcast(root, &[buffer.address() as Address], buffer.bytes())
        };
        send(&value.ids).and_then(|()| send(&value.values))
    }

    /// The ranks' values may differ in their number of rows.
    fn all_gather(&self, source: &DeviceValue, destination: &mut DeviceValue, lane: Lane) -> Result<()> {
        self.concatenate("all-gather", source, lane).map(|all| *destination = all)
    }

    /// It also waits for the lane's stream.
    fn barrier(&self, lane: Lane) -> Result<()> {
        let (mut ring, _turn) = self.enter("a barrier", lane, &[])?;
        self.gpus.drain(ring.team.members[0].queue.lane)?;
        ring.control.greet("a barrier", &[]).map(drop)
    }

    fn communication_waits_for_compute(&self, ring: usize) -> Result<()> {
        let _held = self.ring(ring)?;
        self.gpus.follow(self.gpus.places[0].compute, [self.gpus.places[ring].communication]).map(drop)
    }

    fn compute_waits_for_communication(&self, ring: usize) -> Result<()> {
        let _held = self.ring(ring)?;
        self.gpus.follow(self.gpus.places[ring].communication, [self.gpus.places[0].compute]).map(drop)
    }

    fn wait_for_compute(&self) -> Result<()> {
        self.gpus.drain(self.gpus.places[0].compute)?;
        self.gpus.check_usable().and_then(|()| self.gpus.release_retired())
    }

    fn abandon(&self, error: &Error) {
        abandon(&self.job, &self.gpus, error);
    }
}

impl fmt::Debug for NcclContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NcclContext({:?}, {} rings)", self.job, self.rings.len())
    }
}
