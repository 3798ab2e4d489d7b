//! A training step under construction: its graph, and what the passes tell each other about it.
//!
//! Most passes only add ops at the end. They speak of variables by name: an op reads the newest
//! version of each name, and writes the next.

use anyhow::Result;
use oarlock_ir::{DType, Graph, Op, OpHandle, Place, Schemas, VarId, VarType, World};

use super::settings::Training;

/// A parameter with its gradient.
#[derive(Clone)]
pub(crate) struct Gradient {
    pub parameter: String,
    pub parameter_type: VarType,
    /// The parameter's position among those that train, in the order of their declaration.
    pub number: usize,
    /// The variable to exchange: the gradient itself, or its total over merged steps.
    pub name: String,
    pub ty: VarType,
}

/// A sparse table's gradient, and the op that applies it.
pub(crate) struct TableGradient {
    pub gradient: Gradient,
    pub push: Op,
}

/// Gradients that are exchanged and applied together.
#[derive(Clone)]
pub(crate) struct Bucket {
    /// Indices into the step's gradients.
    pub members: Vec<usize>,
    /// The only place that updates them, if there is one.
    pub owner: Option<Place>,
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

/// Some variables on some places: each name on each place in turn.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    names: &'a [String],
    places: &'a [Place],
}

pub(super) fn on<'a>(names: &'a [String], places: &'a [Place]) -> Operands<'a> {
    Operands { names, places }
}

impl Operands<'_> {
    fn map(self, mut handle: impl FnMut(&str, Place) -> VarId) -> Vec<VarId> {
        let pairs = self.names.iter().flat_map(|name| self.places.iter().map(move |&place| (name, place)));
        pairs.map(|(name, place)| handle(name, place)).collect()
    }
}

/// What the passes know of the runtime that a step is for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub schemas: &'a Schemas,
    /// The ranks that make each update together.
    pub world: World,
    pub seed: u64,
    /// Whether the places have one copy of a sparse table's working set between them.
    pub shares_working_sets: bool,
    /// Whether a step goes on to its end after bad data, as on a GPU, where the host learns of it only then.
    pub runs_past_faults: bool,
}

/// A replicated forward and backward pass, to which the passes add the rest of a step.
pub(crate) struct StepGraph<'a> {
    pub graph: Graph,
    pub training: &'a Training,
    pub target: Target<'a>,
    /// The variable that holds each place's report to the gate.
    pub report: String,
    /// In the order in which they become ready.
    pub gradients: Vec<Gradient>,
    pub tables: Vec<TableGradient>,
    pub state: Vec<State>,
    /// The program's own numbers for its random ops, in the order of those ops.
    pub streams: Vec<i64>,
    pub(super) buckets: Vec<Bucket>,
    /// Set once gradient merge makes the ops that follow conditional.
    pub(super) condition: Option<String>,
}

impl<'a> StepGraph<'a> {
    /// A step that has no gradients yet.
    pub fn new(mut graph: Graph, report: &str, training: &'a Training, target: Target<'a>) -> Self {
        graph.declare_type(&training.rate(), &VarType::fixed(DType::F32, []));
        Self {
            graph,
            training,
            target,
            report: report.to_owned(),
            gradients: Vec::new(),
            tables: Vec::new(),
            state: Vec::new(),
            streams: Vec::new(),
            buckets: Vec::new(),
            condition: None,
        }
    }

    pub(super) fn everywhere(&self) -> Vec<Place> {
        Place::all(self.graph.places()).collect()
    }

    /// The owner alone, or else every place.
    pub(super) fn holders(&self, owner: Option<Place>) -> Vec<Place> {
        owner.map_or_else(|| self.everywhere(), |owner| vec![owner])
    }

    /// Has the step keep these variables in the scopes. Ops may then read them.
    pub(super) fn keep(&mut self, variables: Vec<(String, VarType)>, owner: Option<Place>, kept: Kept) {
        variables.iter().for_each(|(name, ty)| self.graph.declare_type(name, ty));
        self.state.push(State { variables, owner, kept });
    }

    /// The name of a new temporary of the step.
    pub(super) fn temporary(&mut self, role: &str) -> [String; 1] {
        let name = self.training.variable(role);
        self.graph.declare_temporary(&name);
        [name]
    }

    pub(super) fn read(&mut self, operands: Operands<'_>) -> Vec<VarId> {
        operands.map(|name, place| self.graph.latest(name, place))
    }

    pub(super) fn write(&mut self, operands: Operands<'_>) -> Vec<VarId> {
        operands.map(|name, place| self.graph.next_version(name, place))
    }

    pub(super) fn conditional(&self, handle: OpHandle) -> OpHandle {
        self.condition.iter().fold(handle, |handle, condition| handle.when(condition))
    }

    pub(super) fn add(
        &mut self,
        op: impl Into<OpHandle>,
        inputs: Operands<'_>,
        outputs: Operands<'_>,
    ) -> Result<()> {
        let (inputs, outputs) = (self.read(inputs), self.write(outputs));
        self.graph.add_op(self.conditional(op.into()), &inputs, &outputs).map(drop)
    }

    /// Adds the same op to each of `places`.
    pub(super) fn add_each(
        &mut self,
        op: &Op,
        places: &[Place],
        inputs: &[String],
        outputs: &[String],
    ) -> Result<()> {
        places.iter().try_for_each(|&place| self.add(op.clone(), on(inputs, &[place]), on(outputs, &[place])))
    }

    /// The same collective among this rank's places alone.
    pub(super) fn within_rank(&self, collective: impl Into<OpHandle>) -> OpHandle {
        let handle: OpHandle = collective.into();
        if self.target.world.size() == 1 {
            handle
        } else {
            handle.op().clone().with("within_rank", true).into()
        }
    }

    pub(super) fn gradient_names(&self, members: &[usize]) -> Vec<String> {
        members.iter().map(|&member| self.gradients[member].name.clone()).collect()
    }
}
