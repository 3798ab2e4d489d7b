//! The runtime owns the places, their scopes and the plans. It turns a program or a graph into an
//! executable, and runs that through a cached plan. Training is built on top of it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use oarlock_backend::{DeviceContext, ParameterClient, SyncMode, Tensor, Value};
use oarlock_ir::{Graph, Place, Program, Schemas, World};

use crate::cache::{Key, PlanCache};
use crate::executable::Naming;
use crate::executor::Executor;
use crate::plan::{PlanInfo, Planner};
use crate::scope::{ScopeId, Scopes};
use crate::trace::{Recorder, Trace};
use crate::{Executable, Feed, Fetched, Scope, init, optimize, passes};

/// Places with their scopes, and the executor that runs graphs over them.
///
/// Values in the scopes outlive runs, so every program of a runtime sees the same parameters.
pub struct Runtime {
    id: u64,
    seed: u64,
    // Dropped first, so that no worker outlives the contexts.
    pub(crate) executor: Executor,
    plans: PlanCache,
    planner: Planner,
    pub(crate) scopes: Scopes,
    /// Each place's rows of the current batch.
    shares: Vec<usize>,
    /// Whether the latest plan was started and not yet finished.
    is_running: bool,
    /// The working sets that must go back to their tables.
    pub(crate) open_passes: Vec<String>,
    /// The names of the training steps that were last restored from a snapshot of format 1.
    pub(crate) format_1_steps: Vec<String>,
    /// With a token, of which the training step that uses them holds a clone.
    pub(crate) servers: Option<(Arc<dyn ParameterClient>, Arc<()>)>,
}

impl Runtime {
    pub(crate) fn new(
        contexts: Vec<Arc<dyn DeviceContext>>,
        planner: Planner,
        executor: Executor,
        seed: u64,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, shares) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), vec![0; contexts.len()]);
        Self {
            id,
            seed,
            executor,
            plans: PlanCache::default(),
            planner,
            scopes: Scopes::new(contexts),
            shares,
            is_running: false,
            open_passes: Vec::new(),
            format_1_steps: Vec::new(),
            servers: None,
        }
    }

    /// The number of places.
    pub fn places(&self) -> usize {
        self.shares.len()
    }

    /// This process's position among the ranks that its communicator connects.
    pub fn world(&self) -> World {
        self.planner.communicator.world()
    }

    /// The number of workers, the calling thread included.
    pub fn threads(&self) -> usize {
        self.executor.threads()
    }

    /// An empty program that may use this runtime's ops.
    pub fn program(&self) -> Program {
        Program::new(self.schemas().clone())
    }

    /// Copies a program to every place, for evaluation: dropout does nothing, and batch norm uses
    /// its running statistics. Parameters that the runtime does not have yet get their starting values.
    pub fn compile(&mut self, program: &Program) -> Result<Executable> {
        let executable = self.compile_for(program, self.world())?;
        self.initialize(program)?;
        Ok(executable)
    }

    /// Verifies a graph that was built by hand.
    pub fn load(&self, graph: Graph) -> Result<Executable> {
        self.load_named(graph, Naming::default())
    }

    /// Runs a graph once, and waits for it. A fetch may name any variable.
    ///
    /// Ops that lead to no fetch and to no scope's value are left out, and so are their inputs. The
    /// first run with given fetches and numbers of rows makes a plan; later ones allocate nothing,
    /// once any sequences and selected rows have grown to their usual size.
    ///
    /// If an op fails or panics, the run returns that first [`OpFailure`](crate::OpFailure). If it
    /// had already begun to change the scopes, the values that it writes are refused until set again.
    pub fn run(&mut self, executable: &Executable, feed: &Feed<'_>, fetches: &[&str]) -> Result<Fetched<'_>> {
        self.share_out(executable, feed)?;
        let key = Key { executable, fetches, shares: &self.shares };
        let entry = self.plans.get(&key, &self.planner, &mut self.scopes, &mut self.executor)?;
        entry.run(&mut self.executor, feed, &mut self.scopes)?;
        Ok(Fetched(&entry.fetches))
    }

    /// Makes and checks the plan that [`run`](Self::run) would use, without running it.
    pub fn prepare(
        &mut self,
        executable: &Executable,
        feed: &Feed<'_>,
        fetches: &[&str],
    ) -> Result<PlanInfo> {
        self.share_out(executable, feed)?;
        let key = Key { executable, fetches, shares: &self.shares };
        Ok(self.plans.get(&key, &self.planner, &mut self.scopes, &mut self.executor)?.info)
    }

    /// How many plans the runtime has made. In a steady loop, this stops growing.
    pub fn plans_built(&self) -> u64 {
        self.plans.built
    }

    /// Starts to time every op, in place of any earlier trace. Until then, runs read no clock for it.
    ///
    /// Past `max_spans` spans the timeline keeps only the first and the latest runs, and always the
    /// last one. The profile counts all.
    pub fn start_trace(&mut self, max_spans: usize) {
        let trace = Trace::new(self.world().rank(), self.threads(), &self.scopes.contexts, max_spans);
        self.plans.replace_recorder(Some(Recorder::new(trace)));
    }

    /// Stops timing ops. `None` if no trace was started.
    pub fn finish_trace(&mut self) -> Option<Trace> {
        self.plans.replace_recorder(None)?.finish()
    }

    /// A copy of a parameter, from the first place.
    pub fn parameter(&self, name: &str) -> Result<Tensor> {
        match self.scopes.readable(ScopeId::Local(Place(0)), name)?.read()? {
            Value::Dense(tensor) => Ok(tensor),
            other => other.tensor().cloned().with_context(|| format!("`{name}`")),
        }
    }

    /// Sets a parameter on every place. One that exists keeps its shape.
    pub fn set_parameter(&mut self, name: &str, value: &Tensor) -> Result<()> {
        if let Some(existing) =
            self.scopes.own(ScopeId::Local(Place(0)), name).map(|storage| storage.var_type())
        {
            ensure!(
                *existing == value.var_type(),
                "parameter `{name}` is {existing}, but was given {}",
                value.var_type()
            );
        }
        self.set_everywhere(name, &value.clone().into())
    }

    /// The scope above all places.
    pub fn global_scope(&mut self) -> Scope<'_> {
        self.scopes.view(ScopeId::Global)
    }

    /// The scope that holds a place's parameters, optimizer state and graph outputs.
    pub fn local_scope(&mut self, place: Place) -> Result<Scope<'_>> {
        self.check_place(place).map(|()| self.scopes.view(ScopeId::Local(place)))
    }

    /// The scope under a place's local scope, where its ops begin to look for a name. It also owns
    /// the memory of the place's temporaries.
    pub fn execution_scope(&mut self, place: Place) -> Result<Scope<'_>> {
        self.check_place(place).map(|()| self.scopes.view(ScopeId::Execution(place)))
    }

    /// Sends the feed of the next `start` while the run before it goes on.
    pub(crate) fn send_ahead(&mut self, executable: &Executable, feed: &Feed<'_>) {
        if self.is_running && feed.share_out(executable.inputs(), &mut self.shares).is_ok() {
            self.plans.send_ahead(&Key { executable, fetches: &[], shares: &self.shares }, feed);
        }
    }

    /// Undoes `send_ahead`.
    pub(crate) fn recall_feeds(&mut self) {
        self.plans.recall_feeds();
    }

    /// The first half of a run with no fetches but the graph's own.
    pub(crate) fn start(&mut self, executable: &Executable, feed: &Feed<'_>) -> Result<()> {
        self.share_out(executable, feed)?;
        let key = Key { executable, fetches: &[], shares: &self.shares };
        self.plans
            .get(&key, &self.planner, &mut self.scopes, &mut self.executor)?
            .start(&mut self.executor, feed)?;
        self.is_running = true;
        Ok(())
    }

    pub(crate) fn finish(&mut self) -> Result<Fetched<'_>> {
        let was_running = std::mem::take(&mut self.is_running);
        let entry = self.plans.latest().filter(|_| was_running).context("no run was started")?;
        entry.finish(&mut self.scopes)?;
        Ok(Fetched(&entry.fetches))
    }

    /// A compiled graph with the ops fused that a batch of `rows` rows would have fused.
    /// Changes [`RuntimeBuilder::fuse_ops`](crate::RuntimeBuilder::fuse_ops) for the plans that are made from
    /// now on, and returns what it was. `oarlock check` tries a device's kernels both ways.
    #[doc(hidden)]
    pub fn replace_op_fusion(&mut self, fuse: bool) -> bool {
        std::mem::replace(&mut self.planner.fuses_ops, fuse)
    }

    pub(crate) fn fused_graph(&self, executable: &Executable, rows: usize) -> Result<Graph> {
        let shares: Vec<usize> =
            Place::all(self.places()).map(|place| place.dealt_rows(rows, self.places()).len()).collect();
        optimize::fused_on_each_place(executable.graph(), &self.planner, &shares, &self.scopes)
    }

    pub(crate) fn seed(&self) -> u64 {
        self.seed
    }

    /// The ranks that make each update together.
    pub(crate) fn training_world(&self) -> World {
        match &self.servers {
            Some((client, _)) if client.mode() != SyncMode::Sync => World::ALONE,
            _ => self.world(),
        }
    }

    pub(crate) fn schemas(&self) -> &Schemas {
        self.planner.registry.schemas()
    }

    /// A typed graph over the runtime's places, for a job of these ranks.
    pub(crate) fn empty_graph(&self, world: World) -> Graph {
        Graph::typed(self.places(), self.schemas().clone(), world)
    }

    /// Copies a program to every place, for a job of these ranks.
    pub(crate) fn replicate(&self, program: &Program, names: &passes::Names, world: World) -> Result<Graph> {
        let graph = passes::replicate(program, names, self.empty_graph(world))?;
        passes::supply_row_counts(graph, self.schemas(), world)
    }

    /// As `compile`, for a job of these ranks, and without creating the program's parameters.
    pub(crate) fn compile_for(&self, program: &Program, world: World) -> Result<Executable> {
        let mut names = passes::Names::new(program);
        let graph = passes::for_evaluation(self.replicate(program, &names, world)?, self.schemas())?;
        names.naming.is_within_rank = world != self.world();
        self.load_named(graph, names.naming)
    }

    pub(crate) fn load_named(&self, graph: Graph, naming: Naming) -> Result<Executable> {
        ensure!(
            graph.places() == self.places(),
            "the graph has {} places, but the runtime has {}",
            graph.places(),
            self.places()
        );
        Executable::new(self.id, graph, self.schemas(), naming)
    }

    pub(crate) fn initialize(&mut self, program: &Program) -> Result<()> {
        init::parameters(program, self.seed, &mut self.scopes)
    }

    pub(crate) fn set_everywhere(&mut self, name: &str, value: &Value) -> Result<()> {
        self.scopes.set_everywhere(name, value)
    }

    pub(crate) fn check_owns(&self, executable: &Executable) -> Result<()> {
        ensure!(executable.runtime() == self.id, "the graph was compiled or loaded by another runtime");
        Ok(())
    }

    pub(crate) fn check_idle(&self) -> Result<()> {
        ensure!(!self.is_running, "a submitted training step is still open: call its `finish` first");
        Ok(())
    }

    fn share_out(&mut self, executable: &Executable, feed: &Feed<'_>) -> Result<()> {
        self.check_owns(executable)?;
        self.check_idle()?;
        feed.share_out(executable.inputs(), &mut self.shares)
    }

    fn check_place(&self, place: Place) -> Result<()> {
        ensure!(place.0 < self.places(), "there is no {place}: the runtime has {} places", self.places());
        Ok(())
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("places", &self.places())
            .field("threads", &self.threads())
            .finish_non_exhaustive()
    }
}
