//! What each optimisation starts from: a graph without the ops that lead nowhere, and what it will run on.

use std::sync::Arc;

use anyhow::Result;
use oarlock_backend::DeviceContext;
use oarlock_ir::{Graph, OpId, Property, Role, Schemas, VarId, VarType};
use oarlock_ops::fused::Fused;

use crate::plan::{Planner, live_ops};
use crate::scope::Scopes;

#[derive(Clone, Copy)]
pub(super) struct Machine<'a> {
    pub schemas: &'a Schemas,
    /// Each place's rows.
    pub shares: &'a [usize],
    pub threads: usize,
    /// How many places can read one copy of a value.
    pub sharers: usize,
    pub fuses: bool,
    /// Whether the places have the CPU's kernels. If not, and ops are fused, each fused op is one kernel.
    pub is_cpu: bool,
    /// Whether collectives are the engine's own, and stay within the process.
    pub owns_collectives: bool,
}

impl<'a> Machine<'a> {
    pub fn new(planner: &'a Planner, shares: &'a [usize], scopes: &Scopes) -> Self {
        let (threads, sharers) =
            if scopes.are_one_device() { (planner.threads, shares.len()) } else { (1, 1) };
        let (is_cpu, kernels) = (scopes.have_cpu_kernels(), planner.registry.kernels());
        let takes_fused_ops = |context: &Arc<dyn DeviceContext>| {
            !context.memory().is_host()
                && kernels.listed(context.kernel_kind()).any(|(op, _)| op == Fused::KIND)
        };
        Self {
            schemas: planner.registry.schemas(),
            shares,
            threads,
            sharers,
            fuses: planner.fuses_ops && (is_cpu || scopes.contexts.iter().all(takes_fused_ops)),
            is_cpu,
            owns_collectives: planner.has_own_communicator,
        }
    }

    /// The workers that each place can count on.
    pub fn workers(&self) -> usize {
        self.threads.div_ceil(self.shares.len())
    }

    /// All places are optimised for the largest share, so that their ops stay alike.
    pub fn rows(&self) -> usize {
        self.shares.iter().copied().max().unwrap_or(0)
    }
}

pub(super) struct Live<'a> {
    pub graph: &'a Graph,
    pub machine: Machine<'a>,
    is_live: Vec<bool>,
}

impl<'a> Live<'a> {
    pub fn new(graph: &'a Graph, machine: Machine<'a>) -> Self {
        let temporary: Vec<bool> = graph.vars().map(|var| graph.holds_temporary(var)).collect();
        Self { graph, machine, is_live: live_ops(graph, &temporary) }
    }

    pub fn ops(&self) -> impl Iterator<Item = OpId> {
        self.graph.ops().filter(|&op| self.has(op))
    }

    pub fn has(&self, op: OpId) -> bool {
        self.is_live[op.index()]
    }

    pub fn readers(&self, var: VarId) -> impl Iterator<Item = OpId> {
        self.graph.readers(var).filter(|&op| self.has(op))
    }

    /// The op that reads a value, if no other does and it reads it once.
    pub fn sole_reader(&self, var: VarId) -> Option<OpId> {
        let mut readers = self.readers(var);
        readers.next().filter(|_| readers.next().is_none())
    }

    pub fn declares(&self, op: OpId, property: Property) -> bool {
        self.machine.schemas.declares(self.graph.op(op).op(), property)
    }

    pub fn role(&self, op: OpId) -> Role {
        self.machine.schemas.get(self.graph.op(op).op().kind()).map_or(Role::Compute, |schema| schema.role())
    }

    /// Whether an op can be moved or merged: it always runs, keeps no order, and writes only temporaries.
    pub fn is_free(&self, op: OpId) -> bool {
        let (graph, handle) = (self.graph, self.graph.op(op));
        handle.condition().is_none()
            && !handle.outputs().is_empty()
            && handle.outputs().iter().all(|&var| graph.holds_temporary(var))
            && !graph.has_dummies(op)
    }

    /// Whether an op is free, and has this property.
    pub fn is(&self, op: OpId, property: Property) -> bool {
        self.declares(op, property) && self.is_free(op)
    }

    pub fn type_of(&self, var: VarId) -> Result<&'a VarType> {
        self.graph.type_of(var).ok_or_else(|| anyhow::anyhow!("{} has no type", self.graph.describe_var(var)))
    }

    pub fn name_of(&self, var: VarId) -> &'a str {
        self.graph.var(var).map_or("", |var| var.name())
    }
}
