//! A kit for tests that build a graph by hand. It takes a [`RuntimeBuilder`], so that one test body
//! runs on any backend.
//!
//! ```
//! use oarlock_engine::handles::{ReduceOpHandle, Reduction};
//! use oarlock_engine::testkit::GraphTester;
//! use oarlock_engine::{Place, Runtime, Tensor};
//!
//! let mut tester = GraphTester::new(Runtime::builder().cpu_places(3))?;
//! let (inputs, output) = (tester.inputs("x"), tester.output("sum", Place(1)));
//! tester.add_op(ReduceOpHandle::new(Reduction::Sum), &inputs, &[output])?;
//! tester.fill_each("x", |place| Tensor::vector(vec![place.0 as f32, 1.0]))?;
//! tester.run()?;
//! tester.wait()?;
//! assert_eq!(tester.read("sum", Place(1))?, Tensor::vector(vec![3f32, 3.0]).into());
//! # anyhow::Ok(())
//! ```

use anyhow::Result;
use oarlock_backend::Value;
use oarlock_ir::{Graph, OpHandle, OpId, Place, VarId};

pub use crate::executor::TimedTask;
use crate::{Executable, Feed, Runtime, RuntimeBuilder};

/// The tasks of the last run that `work` makes, each timed on the calling thread. The plan is still the one
/// for the runtime's threads, so a benchmark can work out what that many workers would make of it.
pub fn time_tasks(
    runtime: &mut Runtime,
    work: impl FnOnce(&mut Runtime) -> Result<()>,
) -> Result<Vec<TimedTask>> {
    runtime.executor.timed_tasks = Some(Vec::new());
    let result = work(runtime);
    let tasks = runtime.executor.timed_tasks.take().unwrap_or_default();
    result.map(|()| tasks)
}

/// Places with their scopes, and a graph over them that may grow between runs.
#[derive(Debug)]
pub struct GraphTester {
    runtime: Runtime,
    graph: Graph,
    /// `None` whenever the graph may have changed since it was loaded.
    loaded: Option<Executable>,
}

impl GraphTester {
    /// An empty graph on the builder's places. Runs always use the worker threads.
    pub fn new(builder: RuntimeBuilder) -> Result<Self> {
        let runtime = builder.always_parallel(true).build()?;
        Ok(Self { graph: Graph::new(runtime.places()), runtime, loaded: None })
    }

    /// Every place.
    pub fn places(&self) -> impl ExactSizeIterator<Item = Place> + Clone + use<> {
        Place::all(self.runtime.places())
    }

    /// A variable's newest version on one place.
    pub fn input(&mut self, name: &str, place: Place) -> VarId {
        self.graph().latest(name, place)
    }

    /// A variable's newest version on each place.
    pub fn inputs(&mut self, name: &str) -> Vec<VarId> {
        self.places().map(|place| self.input(name, place)).collect()
    }

    /// A new version of a variable on one place.
    pub fn output(&mut self, name: &str, place: Place) -> VarId {
        self.graph().next_version(name, place)
    }

    /// A new version of a variable on each place.
    pub fn outputs(&mut self, name: &str) -> Vec<VarId> {
        self.places().map(|place| self.output(name, place)).collect()
    }

    /// A new dummy var handle.
    pub fn dummy(&mut self) -> VarId {
        self.graph().add_dummy()
    }

    /// Adds an op handle with its inputs and outputs.
    pub fn add_op(
        &mut self,
        handle: impl Into<OpHandle>,
        inputs: &[VarId],
        outputs: &[VarId],
    ) -> Result<OpId> {
        self.graph().add_op(handle, inputs, outputs)
    }

    /// Sets a variable in one place's local scope.
    pub fn fill(&mut self, name: &str, place: Place, value: impl Into<Value>) -> Result<()> {
        self.runtime.local_scope(place)?.set(name, value)
    }

    /// Sets a variable in each place's local scope.
    pub fn fill_each<V: Into<Value>>(&mut self, name: &str, mut value: impl FnMut(Place) -> V) -> Result<()> {
        self.places().try_for_each(|place| self.fill(name, place, value(place)))
    }

    /// Makes `alias` share the storage of `name` in a place's local scope.
    pub fn share(&mut self, alias: &str, name: &str, place: Place) -> Result<()> {
        self.runtime.local_scope(place)?.share(alias, name)
    }

    /// Runs the graph.
    pub fn run(&mut self) -> Result<()> {
        let executable = match &self.loaded {
            Some(executable) => executable,
            None => self.loaded.insert(self.runtime.load(self.graph.clone())?),
        };
        self.runtime.run(executable, &Feed::new(), &[]).map(drop)
    }

    /// Waits for every place's streams, and reports any failure of their work.
    pub fn wait(&mut self) -> Result<()> {
        self.runtime.scopes.contexts.iter().try_for_each(|context| context.synchronize())
    }

    /// A copy of a variable as a place sees it.
    pub fn read(&mut self, name: &str, place: Place) -> Result<Value> {
        self.runtime.execution_scope(place)?.get(name)
    }

    /// The graph, for what the methods above do not cover.
    pub fn graph(&mut self) -> &mut Graph {
        self.loaded = None;
        &mut self.graph
    }

    /// The runtime, for what the methods above do not cover.
    pub fn runtime(&mut self) -> &mut Runtime {
        &mut self.runtime
    }
}
