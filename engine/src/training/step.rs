//! A compiled training step, and what it keeps track of between runs: the group of merged steps, the
//! learning rate, a submitted batch and any parameter servers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use oarlock_backend::{PassKeys, SparseTable, Tensor, Value};
use oarlock_ir::{Graph, Place, Program, VarType};
use oarlock_ops::step::verdict;

use super::compile::{Compiled, compile};
use super::rate;
use super::saving::{self, create_state};
use super::servers::Remote;
use crate::passes::{OnNonFinite, State, Strategy, Streams, Training};
use crate::pieces::Totals;
use crate::{Executable, Feed, Fetched, NonFiniteGradient, PlanInfo, Runtime, Snapshot};

/// What the gate made of one update's rows.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Update {
    /// The weighted mean loss before the update; 0 if there is no weight.
    pub loss: f64,
    /// The rows' total weight: their number, unless they have weights.
    pub weight: f64,
    /// Whether the parameters changed. They do not if there is no weight, or for `non_finite`.
    pub applied: bool,
    /// Whether the update was skipped because a gradient was not finite.
    pub non_finite: bool,
    /// The number of updates applied so far, this one included.
    pub number: u64,
    /// The gradients' norm before clipping, if they are clipped.
    pub gradient_norm: Option<f64>,
}

/// The result of one training step. It is valid until the runtime is used again.
#[derive(Clone, Copy, Debug)]
pub struct Outcome<'a> {
    update: Option<Update>,
    fetched: Fetched<'a>,
}

impl<'a> Outcome<'a> {
    /// `None` for a step that only added its gradients to a group of merged steps.
    pub fn update(&self) -> Option<Update> {
        self.update
    }

    /// The step's fetches. The gradient of `x` is called `x@GRAD`.
    pub fn fetched(&self) -> Fetched<'a> {
        self.fetched
    }
}

/// A compiled training step: forward pass, backward pass, exchange and update.
#[derive(Debug)]
pub struct TrainStep {
    executable: Executable,
    /// The step as it was compiled. It is the one that runs, unless the run keeps the masks of format 1.
    compiled: Executable,
    streams: Streams,
    /// What `compiled` and `streams` are for each variant. The first is the step's own.
    variants: Vec<(Executable, Streams)>,
    /// The sums that a group of merged steps must know, and whether the current group does.
    totals: Option<Totals>,
    is_previewed: bool,
    state: Vec<State>,
    parameters: Vec<String>,
    tables: Vec<String>,
    /// The parameters and buffers, trained or not.
    weights: Vec<(String, VarType)>,
    training: Training,
    // Kept ready, so that a step allocates nothing.
    verdict_name: String,
    condition: (String, Value),
    rate: (String, Value),
    steps_in_group: usize,
    skipped: u64,
    /// A submitted step: whether it updates, or why it could not start.
    submitted: Option<Result<bool>>,
    /// If there are several ranks, the first of those whose reports the gate sees.
    first_rank: Option<usize>,
    remote: Option<Remote>,
}

impl Runtime {
    /// Copies a program to every place, with its backward pass, the exchange of gradients and the
    /// update. Parameters and optimizer state that the runtime does not have yet are created.
    pub fn compile_training(&mut self, program: &Program, training: &Training) -> Result<TrainStep> {
        TrainStep::new(self, program, training)
    }
}

impl TrainStep {
    fn new(runtime: &mut Runtime, program: &Program, training: &Training) -> Result<Self> {
        let Compiled { program: whole, executable, streams, state, parameters, tables, remote, totals } =
            compile(runtime, program, training, None)?;
        runtime.initialize(&whole)?;
        create_state(&state, true, &mut runtime.scopes)?;
        let weight = |name: &str| Some((name.to_owned(), program.var_type(program.var(name)?).ok()?.clone()));
        let mut step = Self {
            compiled: executable.clone(),
            variants: vec![(executable.clone(), streams.clone())],
            totals,
            is_previewed: false,
            executable,
            streams,
            state,
            parameters,
            tables,
            weights: program.parameters().chain(program.buffers()).filter_map(weight).collect(),
            training: training.clone(),
            verdict_name: training.verdict(),
            condition: (training.condition(), Tensor::flag(false).into()),
            rate: (training.rate(), Tensor::scalar(0f32).into()),
            steps_in_group: 0,
            skipped: 0,
            submitted: None,
            first_rank: (runtime.world().size() > 1)
                .then(|| runtime.world().rank() - runtime.training_world().rank()),
            remote,
        };
        step.set_learning_rate(runtime, training.optimizer.rate())?;
        step.set_condition(runtime, false)?;
        step.follow_format(runtime)?;
        Ok(step)
    }

    /// Trains on one batch. A step that fails before its update changes nothing, and may be retried.
    pub fn run<'r>(
        &mut self,
        runtime: &'r mut Runtime,
        feed: &Feed<'_>,
        fetches: &[&str],
    ) -> Result<Outcome<'r>> {
        self.step(runtime, feed, fetches, self.steps_in_group + 1 == self.training.merge_steps)
    }

    /// Like [`run`](Self::run), but updates even if the group of merged steps is not full, as the
    /// last batch of an epoch should. The batch may be empty.
    pub fn run_and_flush<'r>(
        &mut self,
        runtime: &'r mut Runtime,
        feed: &Feed<'_>,
        fetches: &[&str],
    ) -> Result<Outcome<'r>> {
        self.step(runtime, feed, fetches, true)
    }

    /// Starts to train on one batch, and returns what [`finish`](Self::finish) makes of the batch
    /// that was submitted before it. If that is an error, this batch is not started.
    ///
    /// A GPU then receives each batch while it trains on the one before, and works on while the
    /// caller does. Until `finish`, the runtime runs nothing else. `flush` is as for
    /// [`run_and_flush`](Self::run_and_flush).
    pub fn submit(&mut self, runtime: &mut Runtime, feed: &Feed<'_>, flush: bool) -> Result<Option<Update>> {
        runtime.check_owns(&self.executable)?;
        let merged = match self.submitted {
            Some(Ok(true)) => 0,
            Some(Ok(false)) => self.steps_in_group + 1,
            _ => self.steps_in_group,
        };
        let updates = flush || merged + 1 == self.training.merge_steps;
        // The step in flight has read its condition, and the next is readied under its own.
        self.set_condition(runtime, updates)?;
        runtime.send_ahead(&self.executable, feed);
        let earlier = self.finish(runtime).inspect_err(|_| runtime.recall_feeds())?;
        let started = self.ready(runtime, updates).and_then(|()| runtime.start(&self.executable, feed));
        self.submitted = Some(started.map(|()| updates).inspect_err(|_| runtime.recall_feeds()));
        Ok(earlier)
    }

    /// Waits for the submitted step, and returns its update or its failure. `None` if there is no
    /// such step, or if it only added its gradients to a group of merged steps.
    pub fn finish(&mut self, runtime: &mut Runtime) -> Result<Option<Update>> {
        runtime.check_owns(&self.executable)?;
        let Some(updates) = self.submitted.take().transpose()? else { return Ok(None) };
        self.conclude(runtime.finish()?, updates)
    }

    /// Whether each group of merged steps must start with [`preview`](Self::preview).
    pub fn needs_preview(&self) -> bool {
        self.totals.is_some()
    }

    /// Shows the step all the batches of the next group of merged steps, which must then be trained on.
    ///
    /// A [loss of the batch](Training::of_batch) needs sums over the whole group, such as its number of unmasked
    /// tokens, before the first backward pass. Only the ops that lead to those sums are run. For any other step
    /// this does nothing. With several ranks, all must call it.
    pub fn preview(&mut self, runtime: &mut Runtime, group: &[Feed<'_>]) -> Result<()> {
        let Some(totals) = &self.totals else { return Ok(()) };
        self.check_between_updates(runtime)?;
        self.is_previewed = false;
        totals.fill(runtime, |runtime, add| group.iter().try_for_each(|feed| add(runtime, feed)))?;
        self.is_previewed = true;
        Ok(())
    }

    /// Compiles another program for the same parameters and state, and returns its number. A program whose
    /// [rows meet](crate::BatchOps) takes one size of batch, so an epoch's short last batch needs such a variant.
    ///
    /// `training` must be the step's own settings, but for the new program's variables.
    pub fn add_variant(
        &mut self,
        runtime: &mut Runtime,
        program: &Program,
        training: &Training,
    ) -> Result<usize> {
        self.check_between_updates(runtime)?;
        ensure!(self.training.merge_steps == 1, "merged steps cannot have variants");
        let variant = compile(runtime, program, training, self.remote.as_ref())?;
        let held = |state: &[State]| {
            let variables =
                state.iter().flat_map(|it| it.variables.iter().map(|own| (own.0.clone(), it.owner)));
            variables.collect::<BTreeMap<_, _>>()
        };
        ensure!(
            variant.parameters == self.parameters && held(&variant.state) == held(&self.state),
            "a variant must train the step's own parameters, with its name and settings"
        );
        runtime.initialize(&variant.program)?;
        self.variants.push((variant.executable, variant.streams));
        Ok(self.variants.len() - 1)
    }

    /// Makes the steps to come run this variant. Number 0 is the program that the step was compiled for.
    pub fn use_variant(&mut self, number: usize) -> Result<()> {
        let (compiled, streams) = self.variants.get(number).context("the step has no such variant")?;
        if !compiled.is(&self.compiled) {
            (self.executable, self.compiled, self.streams) =
                (compiled.clone(), compiled.clone(), streams.clone());
        }
        Ok(())
    }

    /// Makes and checks the plan that a step would use, without running it.
    pub fn prepare(&self, runtime: &mut Runtime, feed: &Feed<'_>, fetches: &[&str]) -> Result<PlanInfo> {
        runtime.prepare(&self.executable, feed, fetches)
    }

    /// Sets the learning rate of the updates to come. It does not wait for a submitted step, which keeps its own.
    pub fn set_learning_rate(&mut self, runtime: &mut Runtime, rate: f64) -> Result<()> {
        runtime.check_owns(&self.executable)?;
        ensure!(
            rate >= 0.0 && (rate as f32).is_finite(),
            "the learning rate must be finite and not negative, but is {rate}"
        );
        self.rate.1.parts_mut().1.as_mut_slice()?[0] = rate as f32;
        rate::set(&mut runtime.scopes, &self.rate.0, &self.rate.1)
    }

    /// Starts the optimizer afresh: zeroes its state and update count, and drops any merged steps.
    pub fn reset(&mut self, runtime: &mut Runtime) -> Result<()> {
        runtime.check_owns(&self.executable)?;
        (self.steps_in_group, self.is_previewed) = (0, false);
        self.remote.iter_mut().for_each(Remote::forget);
        create_state(&self.state, false, &mut runtime.scopes)
    }

    /// Begins the pass that `table` was last fed, with these `keys`, as the working set `name`.
    pub fn begin_pass(
        &self,
        runtime: &mut Runtime,
        name: &str,
        table: &dyn SparseTable,
        keys: &PassKeys,
    ) -> Result<()> {
        self.check_between_updates(runtime)?;
        runtime.begin_pass(name, table, keys)
    }

    /// Hands the working set `name` back to `table`. No merged steps may be waiting.
    pub fn end_pass(&self, runtime: &mut Runtime, name: &str, table: &dyn SparseTable) -> Result<()> {
        self.check_between_updates(runtime)?;
        runtime.end_pass(name, table)
    }

    /// Copies out all that later steps depend on, but for sparse tables and the learning rate. No
    /// merged steps may be waiting. With several ranks, all must call this at the same step.
    pub fn save(&mut self, runtime: &mut Runtime) -> Result<Snapshot> {
        self.check_between_updates(runtime)?;
        let has_copies = runtime.places() * runtime.world().size() > 1;
        ensure!(
            self.training.strategy != Strategy::NoReduce || !has_copies,
            "under `NoReduce` each place has its own parameters: read them from its scope"
        );
        self.synchronize(runtime)?;
        let mut snapshot = saving::save(runtime, &self.weights, &self.state)?;
        snapshot.is_format_1 = runtime.format_1_steps.contains(&self.training.name);
        self.remote.iter_mut().try_for_each(|remote| remote.add_state(&mut snapshot))?;
        Ok(snapshot)
    }

    /// Continues from a snapshot, which also mends the values that a failed step damaged. One that
    /// lacks any of this step's state is refused, and changes nothing.
    pub fn restore(&mut self, runtime: &mut Runtime, snapshot: &Snapshot) -> Result<()> {
        runtime.check_owns(&self.executable)?;
        runtime.check_idle()?;
        let state: Vec<State> =
            self.state.iter().cloned().chain(self.remote.as_ref().map(Remote::state)).collect();
        saving::restore(runtime, snapshot, &self.weights, &state)?;
        (self.steps_in_group, self.is_previewed) = (0, false);
        self.remote.iter_mut().for_each(Remote::forget);
        runtime.format_1_steps.retain(|name| *name != self.training.name);
        runtime.format_1_steps.extend(snapshot.is_format_1.then(|| self.training.name.clone()));
        self.follow_format(runtime)
    }

    /// With parameter servers in async or geo mode, where ranks drift apart: waits for all of them,
    /// and gives each the servers' parameters and rank 0's running statistics. Every rank calls it
    /// before the model is scored; [`save`](Self::save) does so itself.
    pub fn synchronize(&mut self, runtime: &mut Runtime) -> Result<()> {
        self.check_between_updates(runtime)?;
        let Some(remote) = &mut self.remote else { return Ok(()) };
        let (graph, weights) = (self.executable.graph(), self.weights.iter().map(|weight| &weight.0));
        let is_buffer =
            |name: &&String| !self.parameters.contains(name) && graph.versions(name, Place(0)).len() > 1;
        remote.synchronize(runtime, weights.filter(is_buffer))
    }

    /// How many updates were skipped because a gradient was not finite.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// The step's graph over all places.
    pub fn graph(&self) -> &Graph {
        self.executable.graph()
    }

    /// The step's graph with each place's ops fused, as they are for a batch of `rows` rows. What places
    /// on one device then share is decided for each plan, and does not show here.
    pub fn fused_graph(&self, runtime: &Runtime, rows: usize) -> Result<Graph> {
        runtime.check_owns(&self.executable)?;
        runtime.fused_graph(&self.executable, rows)
    }

    fn step<'r>(
        &mut self,
        runtime: &'r mut Runtime,
        feed: &Feed<'_>,
        fetches: &[&str],
        updates: bool,
    ) -> Result<Outcome<'r>> {
        self.ready(runtime, updates)?;
        let fetched = runtime.run(&self.executable, feed, fetches)?;
        Ok(Outcome { update: self.conclude(fetched, updates)?, fetched })
    }

    fn conclude(&mut self, fetched: Fetched<'_>, updates: bool) -> Result<Option<Update>> {
        self.steps_in_group = if updates { 0 } else { self.steps_in_group + 1 };
        self.is_previewed &= !updates;
        self.remote.iter_mut().filter(|_| updates).for_each(Remote::count_update);
        updates.then(|| self.read_verdict(fetched)).transpose()
    }

    fn ready(&mut self, runtime: &mut Runtime, updates: bool) -> Result<()> {
        ensure!(
            self.is_previewed || !self.needs_preview(),
            "the loss is of the whole batch, so a group of merged steps must start with `preview`"
        );
        self.tables.iter().try_for_each(|table| runtime.check_pass_is_open(table))?;
        if let Some(remote) = &mut self.remote {
            runtime.check_owns(&self.executable)?;
            runtime.check_idle()?;
            remote.before_step(runtime, self.tables.first())?;
        }
        self.follow_format(runtime)?;
        self.set_condition(runtime, updates)
    }

    /// Draws the dropout masks of the run's format. The runtime remembers which that is, because steps
    /// of one name share their position among the random numbers.
    fn follow_format(&mut self, runtime: &Runtime) -> Result<()> {
        runtime.check_owns(&self.executable)?;
        let is_wanted = !self.streams.is_empty() && runtime.format_1_steps.contains(&self.training.name);
        match (is_wanted, self.executable.is(&self.compiled)) {
            (true, true) => {
                let graph = self.streams.as_in_format_1(self.compiled.graph(), runtime.schemas())?;
                self.executable = runtime.load_named(graph, self.compiled.naming().clone())?;
            }
            (false, false) => self.executable = self.compiled.clone(),
            _ => {}
        }
        Ok(())
    }

    fn check_between_updates(&self, runtime: &Runtime) -> Result<()> {
        runtime.check_owns(&self.executable)?;
        runtime.check_idle()?;
        ensure!(self.steps_in_group == 0, "merged steps are waiting for their update: flush them first");
        Ok(())
    }

    fn set_condition(&mut self, runtime: &mut Runtime, updates: bool) -> Result<()> {
        if self.training.merge_steps == 1 {
            return Ok(());
        }
        runtime.check_owns(&self.executable)?;
        self.condition.1.parts_mut().1.as_bytes_mut()[0] = updates.into();
        runtime.global_scope().set_ref(&self.condition.0, &self.condition.1)
    }

    fn read_verdict(&mut self, fetched: Fetched<'_>) -> Result<Update> {
        let fields = fetched.tensor(&self.verdict_name)?.as_slice::<f64>()?;
        let non_finite = fields[verdict::BAD_VARIABLE] >= 0.0;
        if non_finite && self.training.on_non_finite == OnNonFinite::Stop {
            let parameter = self.parameters[fields[verdict::BAD_VARIABLE] as usize].clone();
            let (index, places) = (fields[verdict::BAD_PLACE] as usize, self.graph().places());
            let (place, rank) = (Place(index % places), self.first_rank.map(|first| first + index / places));
            return Err(NonFiniteGradient { parameter, place, rank }.into());
        }
        self.skipped += u64::from(non_finite);
        Ok(Update {
            loss: fields[verdict::LOSS],
            weight: fields[verdict::WEIGHT],
            applied: fields[verdict::APPLY] != 0.0,
            non_finite,
            number: fields[verdict::UPDATES] as u64,
            gradient_norm: self.training.clip_norm.map(|_| fields[verdict::NORM]),
        })
    }
}
