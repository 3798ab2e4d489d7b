//! From a graph to calls on byte ranges, in tasks that are proved not to conflict.
//!
//! The stages, one a file: find the scope's `variables`; `order` the live ops; give values `cells`,
//! sharing them in place; give cells `memory`; `lower` ops to calls; find their `hazards`; group
//! them into `tasks`; put `events` between streams; `check` the result.

mod call;
mod cells;
mod check;
mod events;
mod hazards;
mod host_side;
mod lists;
mod lower;
mod memory;
mod order;
mod tasks;
mod variables;

use std::sync::Arc;

use anyhow::Result;
pub(crate) use call::{Access, Action, Call, Extent, HostKernel, Space};
pub(crate) use check::CheckedPlan;
pub(crate) use events::Events;
pub(crate) use host_side::HostSide;
use oarlock_backend::{Buffer, Communicator};
use oarlock_ir::{Graph, OpSchema, Place, World};
pub(crate) use order::live_ops;
pub(crate) use tasks::Tasks;
pub(crate) use variables::ScopeVariables;

use crate::blocks::StepClock;
use crate::fetch::FetchSlot;
use crate::registry::Registry;
use crate::scope::{ScopeId, Scopes};

/// The size of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanInfo {
    /// Kernel calls and copies in one run.
    pub calls: usize,
    /// The tasks that the calls are grouped into.
    pub tasks: usize,
    /// Memory for the temporaries of fixed size, over all places.
    pub temporary_bytes: usize,
}

/// What a runtime brings to every plan.
pub(crate) struct Planner {
    pub registry: Registry,
    pub communicator: Arc<dyn Communicator>,
    /// Whether the communicator is the engine's own, for places in host memory.
    pub has_own_communicator: bool,
    /// Set if places on an accelerator have parameter servers, whose client is then the communicator.
    pub host_side: Option<HostSide>,
    pub threads: usize,
    pub reuses_memory: bool,
    pub fuses_ops: bool,
}

pub(crate) struct Plan {
    pub graph: Arc<Graph>,
    pub calls: Vec<Call>,
    pub actions: Vec<Action>,
    pub accesses: Vec<Access>,
    pub spaces: Vec<Space>,
    pub tasks: Tasks,
    pub events: Option<Events>,
    pub step_clocks: Vec<Arc<StepClock>>,
}

/// A plan, and what the runtime needs to know about it.
pub(crate) struct Planned {
    pub plan: CheckedPlan,
    pub info: PlanInfo,
    pub has_remote_calls: bool,
    pub variables: ScopeVariables,
    pub arenas: Vec<Arc<Buffer>>,
    pub inputs: Vec<Arc<str>>,
    pub fetch_slots: Vec<FetchSlot>,
}

impl Planner {
    /// Plans a verified graph for a batch with these `shares`, creating its outputs in the scopes.
    pub fn plan(
        &self,
        graph: Arc<Graph>,
        world: World,
        shares: &[usize],
        scopes: &mut Scopes,
    ) -> Result<Planned> {
        let _span = tracing::debug_span!("plan", ops = graph.ops().len()).entered();
        let all_schemas = self.registry.schemas();
        let schemas: Vec<&OpSchema> =
            graph.ops().map(|op| all_schemas.get(graph.op(op).op().kind())).collect::<Result<_>>()?;
        let temporary: Vec<bool> = graph.vars().map(|var| graph.holds_temporary(var)).collect();
        let live = order::live_ops(&graph, &temporary);
        let uses = variables::Uses::find(&graph, &live, &temporary, scopes);
        let order = order::sort(&graph, &schemas, &live, &uses.storage_edges(&graph, &live)?)?;
        let typing = graph.infer_types(all_schemas, world, &order, &|var| {
            Ok(scopes.readable(ScopeId::Execution(var.place()), var.name())?.var_type().clone())
        })?;
        let variables = uses.bind(&graph, &typing, shares, scopes)?;

        let typed = cells::TypedGraph { graph: &graph, schemas: &schemas, typing: &typing, world, shares };
        let steps = cells::assign(&typed, &order, &variables, self.reuses_memory)?;
        let layout = memory::lay_out(&typed, &steps, self.reuses_memory, scopes)?;
        let lowered = lower::lower(self, &typed, &steps, &layout, &scopes.contexts)?;
        let predecessors =
            hazards::find(&lowered.calls, &lowered.accesses, &lowered.ordering, layout.spaces.len());
        let events = Events::between_streams(&lowered.calls, &predecessors, &scopes.contexts)?;
        let tasks = Tasks::group(&lowered.calls, &predecessors, graph.places());

        let info = PlanInfo {
            calls: lowered.calls.len(),
            tasks: tasks.len(),
            temporary_bytes: layout.temporary_bytes,
        };
        let has_remote_calls = tasks.has_remote();
        let lower::Lowered { calls, actions, accesses, inputs, fetch_slots, step_clocks, .. } = lowered;
        let plan =
            Plan { graph, calls, actions, accesses, spaces: layout.spaces, tasks, events, step_clocks };
        Ok(Planned {
            plan: CheckedPlan::new(plan, &schemas)?,
            info,
            has_remote_calls,
            variables,
            arenas: layout.arenas,
            inputs,
            fetch_slots,
        })
    }
}

/// Whether the scopes still hold the memory that a plan was made for.
pub(crate) fn is_current(variables: &ScopeVariables, arenas: &[Arc<Buffer>], scopes: &Scopes) -> bool {
    let mut arenas = Place::all(arenas.len()).zip(arenas);
    variables.are_current(scopes) && arenas.all(|(place, arena)| scopes.is_current_arena(place, arena))
}
