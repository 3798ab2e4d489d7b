//! Passes over graphs, one a file. Those that build a training step are verified after each.

mod bucket;
mod compress;
mod exchange;
mod fetch;
mod gate;
mod grad_merge;
mod mode;
mod names;
mod replicate;
mod servers;
mod tables;
mod update;

use anyhow::{Context, Result};
pub(crate) use fetch::add_fetches;
pub(crate) use mode::{Mode, uses};
pub(crate) use names::Names;
use oarlock_ir::{Graph, Op, OpHandle, Place, VarId, VarType, World};
pub(crate) use replicate::replicate;
pub(crate) use servers::{Servers, slice_parameters};
pub(crate) use tables::TableGradient;

use crate::{Runtime, Training};

/// A parameter with its gradient.
pub(crate) struct Gradient {
    pub parameter: String,
    pub parameter_type: VarType,
    /// The parameter's position among those that train, in the order of their declaration.
    pub number: usize,
    /// The variable to exchange: the gradient itself, or its total over merged steps.
    pub name: String,
    pub ty: VarType,
}

/// Gradients that are exchanged and applied together.
struct Bucket {
    /// Indices into the step's gradients.
    members: Vec<usize>,
    /// The only place that updates them, if there is one.
    owner: Option<Place>,
}

/// Variables that a step keeps in the local scopes, side by side. They start as zeros.
#[derive(Clone, Debug)]
pub(crate) struct State {
    pub variables: Vec<(String, VarType)>,
    /// `None` if every place holds them.
    pub owner: Option<Place>,
    pub kept: Kept,
}

/// What a snapshot makes of some state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kept {
    /// Every holder has the same value.
    Alike,
    /// Each place has its own part of a sum.
    PerPlace,
    /// It only holds the current group of merged steps, and is not saved.
    WithinGroup,
}

/// A training step under construction.
pub(crate) struct StepGraph<'a> {
    pub graph: Graph,
    pub training: &'a Training,
    /// In the order in which they become ready.
    pub gradients: Vec<Gradient>,
    /// The variable that holds each place's report to the gate.
    pub report: String,
    pub state: Vec<State>,
    world: World,
    tables: Vec<TableGradient>,
    shares_working_sets: bool,
    servers: Option<Servers>,
    buckets: Vec<Bucket>,
    /// Gradients that were taken out of `gradients`, to be compressed.
    compressed: Vec<Gradient>,
    /// Set once gradient merge gates the ops that follow.
    condition: Option<String>,
}

impl<'a> StepGraph<'a> {
    /// Completes a replicated forward and backward pass.
    pub fn build(
        graph: Graph,
        (gradients, tables): (Vec<Gradient>, Vec<TableGradient>),
        report: String,
        training: &'a Training,
        runtime: &Runtime,
        servers: Option<Servers>,
    ) -> Result<Self> {
        type Pass = fn(&mut StepGraph<'_>) -> Result<()>;
        let passes: [(&str, Pass); _] = [
            ("compression", compress::set_aside),
            ("bucketing", bucket::assign),
            ("gradient merge", grad_merge::accumulate),
            ("exchange", exchange::insert_collectives),
            ("sparse tables", tables::exchange),
            ("gate", gate::insert),
            ("sparse tables", tables::push),
            ("update", update::insert_optimizers),
            ("compression", compress::exchange_and_update),
            ("batch norm", mode::update_running_statistics),
            ("gradient merge", grad_merge::clear),
            ("dropout", mode::advance_position),
        ];
        let mut step = Self {
            graph,
            training,
            gradients,
            report,
            state: Vec::new(),
            tables,
            shares_working_sets: runtime.scopes.shares_working_sets(),
            world: runtime.training_world(),
            servers,
            buckets: Vec::new(),
            compressed: Vec::new(),
            condition: None,
        };
        for (name, pass) in passes {
            // Passes only add ops, so one that added none has left the graph as it was.
            let ops = step.graph.ops().len();
            pass(&mut step)
                .and_then(|()| {
                    if step.graph.ops().len() == ops { Ok(()) } else { step.graph.verify(runtime.schemas()) }
                })
                .with_context(|| format!("in the {name} pass"))?;
        }
        Ok(step)
    }

    fn places(&self) -> impl Iterator<Item = Place> + Clone + use<> {
        Place::all(self.graph.places())
    }

    /// The owner alone, or else every place.
    fn holders(&self, owner: Option<Place>) -> Vec<Place> {
        owner.map_or_else(|| self.places().collect(), |owner| vec![owner])
    }

    /// Adds an op that reads the newest versions of `inputs` and writes new ones of `outputs`, each
    /// name on each of its places in turn.
    fn add(
        &mut self,
        op: impl Into<OpHandle>,
        inputs: (&[String], &[Place]),
        outputs: (&[String], &[Place]),
    ) -> Result<()> {
        let mut handles = |(names, places): (&[String], &[Place]),
                           get: fn(&mut Graph, &str, Place) -> VarId| {
            let operands = names.iter().flat_map(|name| places.iter().map(move |&place| (name, place)));
            operands.map(|(name, place)| get(&mut self.graph, name, place)).collect::<Vec<_>>()
        };
        let (inputs, outputs) = (handles(inputs, Graph::latest), handles(outputs, Graph::next_version));
        let handle = self.condition.iter().fold(op.into(), |handle, condition| handle.when(condition));
        self.graph.add_op(handle, &inputs, &outputs).map(drop)
    }

    /// Adds the same op to each of `places`.
    fn add_each(&mut self, op: &Op, places: &[Place], inputs: &[String], outputs: &[String]) -> Result<()> {
        places.iter().try_for_each(|&place| self.add(op.clone(), (inputs, &[place]), (outputs, &[place])))
    }

    /// The same collective among this rank's places alone.
    fn within_rank(&self, collective: impl Into<OpHandle>) -> OpHandle {
        let handle: OpHandle = collective.into();
        if self.world.size() == 1 { handle } else { handle.op().clone().with("within_rank", true).into() }
    }

    fn gradient_names(&self, members: &[usize]) -> Vec<String> {
        members.iter().map(|&member| self.gradients[member].name.clone()).collect()
    }
}
