//! Plans by graph, fetches and shares of the batch, for as long as their storage stays in the scopes.

use std::sync::Arc;

use anyhow::Result;
use oarlock_backend::{Buffer, Communicator};
use oarlock_ir::World;

use crate::executor::Executor;
use crate::fetch::Fetches;
use crate::optimize::{self, Assumed};
use crate::plan::{self, PlanInfo, Planner, ScopeVariables};
use crate::raw::BoundPlan;
use crate::scope::Scopes;
use crate::storage::Health;
use crate::trace::{self, Recorder};
use crate::{Executable, Feed, passes};

/// The least recently used plan goes when there are more than this.
const CAPACITY: usize = 32;

pub(crate) struct Key<'a> {
    pub executable: &'a Executable,
    pub fetches: &'a [&'a str],
    pub shares: &'a [usize],
}

pub(crate) struct Entry {
    executable: Executable,
    fetch_names: Vec<String>,
    shares: Vec<usize>,
    variables: ScopeVariables,
    assumed: Assumed,
    arenas: Vec<Arc<Buffer>>,
    inputs: Vec<Arc<str>>,
    bound: BoundPlan,
    /// Set if the plan has calls that other ranks take part in.
    communicator: Option<Arc<dyn Communicator>>,
    has_succeeded: bool,
    last_used: u64,
    pub fetches: Fetches,
    pub info: PlanInfo,
}

impl Entry {
    fn build(key: &Key<'_>, planner: &Planner, scopes: &mut Scopes) -> Result<Self> {
        let graph = passes::add_fetches(key.executable, key.fetches, planner.registry.schemas(), scopes)?;
        let world = if key.executable.is_within_rank() { World::ALONE } else { planner.communicator.world() };
        let is_compiled = key.executable.naming().is_compiled;
        let (graph, assumed) = optimize::for_plan(graph, is_compiled, planner, key.shares, scopes)?;
        let planned = planner.plan(graph, world, key.shares, scopes)?;
        Ok(Self {
            executable: key.executable.clone(),
            fetch_names: key.fetches.iter().map(|&name| name.to_owned()).collect(),
            shares: key.shares.to_vec(),
            variables: planned.variables,
            assumed,
            arenas: planned.arenas,
            inputs: planned.inputs,
            bound: BoundPlan::new(planned.plan, &scopes.contexts)?,
            communicator: planned.has_remote_calls.then(|| Arc::clone(&planner.communicator)),
            has_succeeded: false,
            last_used: 0,
            fetches: Fetches::new(planned.fetch_slots, key.executable)?,
            info: planned.info,
        })
    }

    fn matches(&self, key: &Key<'_>) -> bool {
        self.executable.is(key.executable) && self.shares == key.shares && self.fetch_names == key.fetches
    }

    pub fn run(&mut self, executor: &mut Executor, feed: &Feed<'_>, scopes: &mut Scopes) -> Result<()> {
        self.start(executor, feed)?;
        self.finish(scopes)
    }

    /// Unless this fails, `finish` must come before any other run.
    pub fn start(&mut self, executor: &mut Executor, feed: &Feed<'_>) -> Result<()> {
        self.inputs.iter().try_for_each(|name| feed.get(name).map(drop))?;
        self.communicator.iter().for_each(|communicator| communicator.begin_run());
        self.bound.start(executor, feed, self.fetches.emptied_slots());
        Ok(())
    }

    pub fn finish(&mut self, scopes: &mut Scopes) -> Result<()> {
        if let Err(error) = self.bound.finish(self.fetches.slots()) {
            self.communicator.iter().for_each(|communicator| communicator.abandon(&error));
            if self.bound.has_changed_scopes() {
                self.variables.mark_written(Health::Damaged);
                scopes.generation += 1;
            }
            return Err(error);
        }
        if !std::mem::replace(&mut self.has_succeeded, true) {
            self.variables.mark_written(Health::Sound);
        }
        self.fetches.merge()
    }
}

#[derive(Default)]
pub(crate) struct PlanCache {
    entries: Vec<Entry>,
    /// The scopes' generation when the entries were last found current.
    generation: u64,
    clock: u64,
    recorder: Option<Recorder>,
    pub built: u64,
}

impl PlanCache {
    pub fn get(
        &mut self,
        key: &Key<'_>,
        planner: &Planner,
        scopes: &mut Scopes,
        executor: &mut Executor,
    ) -> Result<&mut Entry> {
        self.drop_stale(scopes, executor);
        let index = match self.entries.iter().position(|entry| entry.matches(key)) {
            Some(index) => index,
            None => {
                let start = trace::now();
                let mut entry = Entry::build(key, planner, scopes)?;
                if let Some(recorder) = &self.recorder {
                    entry.bound.set_recorder(Some(recorder));
                    recorder.add_planning(start);
                }
                self.built += 1;
                self.drop_stale(scopes, executor);
                if self.entries.len() == CAPACITY {
                    let oldest = (0..CAPACITY).min_by_key(|&index| self.entries[index].last_used);
                    self.entries.swap_remove(oldest.unwrap_or(0));
                }
                self.entries.push(entry);
                self.entries.len() - 1
            }
        };
        self.clock += 1;
        self.entries[index].last_used = self.clock;
        Ok(&mut self.entries[index])
    }

    pub fn replace_recorder(&mut self, recorder: Option<Recorder>) -> Option<Recorder> {
        self.entries.iter_mut().for_each(|entry| entry.bound.set_recorder(recorder.as_ref()));
        std::mem::replace(&mut self.recorder, recorder)
    }

    /// The entry that `get` gave last.
    pub fn latest(&mut self) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.last_used == self.clock)
    }

    /// Lets the plan for `key`, if there is one, send its next feed early. A failure only means
    /// that the run sends the feed itself, and reports it then.
    pub fn send_ahead(&mut self, key: &Key<'_>, feed: &Feed<'_>) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.matches(key)) {
            let _ = entry.bound.send_ahead(feed);
        }
    }

    pub fn recall_feeds(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.bound.recall());
    }

    fn drop_stale(&mut self, scopes: &Scopes, executor: &mut Executor) {
        if std::mem::replace(&mut self.generation, scopes.generation) != scopes.generation {
            executor.forget_job();
            self.entries.retain(|entry| {
                entry.assumed.holds(scopes) && plan::is_current(&entry.variables, &entry.arenas, scopes)
            });
            // A value that a plan overwrites may have been damaged since the plan last ran.
            self.entries.iter_mut().for_each(|entry| entry.has_succeeded = false);
        }
    }
}
