//! Finds the values that are the same on every place, and the ops that only repeat the first place's.
//!
//! Equality starts from storage that the places share, and from collectives that give all places one result.
//! It spreads through pure ops. A shared variable stays shared if the graph leaves it equal everywhere and,
//! without the repeats, writes it on one place alone.

use std::sync::Arc;

use oarlock_ir::{CollectiveKind, Graph, OpId, Place, Property, Role, VarId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::live::Live;
use crate::scope::Scopes;
use crate::storage::Storage;

pub(super) struct Equalities {
    /// For each handle, the first one that is known to have its value.
    first: Vec<VarId>,
    /// The ops whose results are there without them.
    is_repeat: Vec<bool>,
}

/// The storage that stands for a copy on each place, and that the graph writes.
pub(super) fn written_replicas(graph: &Graph, scopes: &Scopes) -> Vec<Arc<Storage>> {
    let mut seen = FxHashSet::default();
    let storages = written_variables(graph).filter_map(|var| storage_of(graph, var, scopes));
    storages.filter(|storage| storage.is_replica() && seen.insert(Arc::as_ptr(storage))).cloned().collect()
}

fn written_variables(graph: &Graph) -> impl Iterator<Item = VarId> {
    graph.vars().filter(|&var| graph.writer(var).is_some() && !graph.holds_temporary(var))
}

fn storage_of<'a>(graph: &Graph, var: VarId, scopes: &'a Scopes) -> Option<&'a Arc<Storage>> {
    graph.var(var).and_then(|var| scopes.visible(var.place(), var.name()))
}

impl Equalities {
    /// Gives each place its own copy of the variables that would not stay equal.
    pub fn find(live: &Live<'_>, scopes: &mut Scopes) -> anyhow::Result<Self> {
        // What is separated is no longer equal, and may take other variables with it.
        loop {
            let found = Self::as_shared_now(live, scopes);
            let diverging = found.diverging(live, scopes);
            if diverging.is_empty() {
                return Ok(found);
            }
            scopes.separate(&diverging)?;
        }
    }

    pub fn first(&self, var: VarId) -> VarId {
        self.first[var.index()]
    }

    pub fn is_repeat(&self, op: OpId) -> bool {
        self.is_repeat[op.index()]
    }

    fn as_shared_now(live: &Live<'_>, scopes: &Scopes) -> Self {
        let graph = live.graph;
        let mut found = Self { first: graph.vars().collect(), is_repeat: vec![false; graph.ops().len()] };
        let mut by_storage = FxHashMap::default();
        for var in graph.vars().filter(|&var| graph.writer(var).is_none()) {
            if let Some(storage) = storage_of(graph, var, scopes) {
                found.first[var.index()] = *by_storage.entry(Arc::as_ptr(storage)).or_insert(var);
            }
        }
        let is_shared =
            |&var: &VarId| storage_of(graph, var, scopes).is_some_and(|storage| storage.is_replica());
        for op in live.ops() {
            let (handle, outputs) = (graph.op(op), graph.op(op).outputs());
            match live.role(op) {
                Role::Collective(CollectiveKind::Broadcast) if is_within_process(live, op) => {
                    let mut is_in_place = !graph.has_dummies(op);
                    for (&input, copies) in handle.inputs().iter().zip(outputs.chunks(graph.places())) {
                        is_in_place &= copies
                            .iter()
                            .all(|copy| is_shared(copy) && live.name_of(*copy) == live.name_of(input));
                        copies.iter().for_each(|copy| found.first[copy.index()] = found.first(input));
                    }
                    found.is_repeat[op.index()] = is_in_place && !feeds_collective(live, outputs);
                }
                Role::Collective(CollectiveKind::AllReduce | CollectiveKind::AllGather) => {
                    for copies in outputs.chunks(graph.places()).filter(|copies| !has_rows(live, copies)) {
                        copies.iter().for_each(|copy| found.first[copy.index()] = copies[0]);
                    }
                }
                _ => {
                    let Some(twin) = found.twin(live, op) else { continue };
                    if outputs.iter().all(|var| graph.holds_temporary(*var) || is_shared(var))
                        && !feeds_collective(live, outputs)
                    {
                        found.is_repeat[op.index()] = true;
                        for (own, &other) in outputs.iter().zip(graph.op(twin).outputs()) {
                            found.first[own.index()] = found.first(other);
                        }
                    }
                }
            }
        }
        found
    }

    /// The first place's op that does the same as a pure op of another place.
    fn twin(&self, live: &Live<'_>, op: OpId) -> Option<OpId> {
        let (graph, own) = (live.graph, live.graph.op(op));
        let is_pure = || live.declares(op, Property::Pure) || live.declares(op, Property::RowBlocks);
        if own.place() == Place(0)
            || has_rows(live, own.inputs())
            || has_rows(live, own.outputs())
            || !is_pure()
        {
            return None;
        }
        let output = graph.var(*own.outputs().first()?)?;
        let has_version =
            |var: &&VarId| graph.var(**var).is_some_and(|var| var.version() == output.version());
        let twin = graph.writer(*graph.versions(output.name(), Place(0)).iter().find(has_version)?)?;
        let other = graph.op(twin);
        let values = |vars: &[VarId]| vars.iter().map(|&var| self.first(var)).collect::<Vec<_>>();
        let names = |vars: &[VarId]| vars.iter().map(|&var| live.name_of(var)).collect::<Vec<_>>();
        let is_same = twin < op
            && live.has(twin)
            && other.op() == own.op()
            && other.condition() == own.condition()
            && values(other.inputs()) == values(own.inputs())
            && names(other.outputs()) == names(own.outputs());
        (is_same && !graph.has_dummies(op) && !graph.has_dummies(twin)).then_some(twin)
    }

    fn diverging(&self, live: &Live<'_>, scopes: &Scopes) -> Vec<Arc<Storage>> {
        let graph = live.graph;
        let (mut writers, mut diverging) = (FxHashMap::default(), FxHashSet::default());
        for id in
            written_variables(graph).filter(|&id| graph.writer(id).is_some_and(|op| !self.is_repeat(op)))
        {
            let (Some(var), Some(storage)) = (graph.var(id), storage_of(graph, id, scopes)) else { continue };
            if !storage.is_replica() {
                continue;
            }
            let ends_alike = |place: Place| {
                let last = graph.versions(var.name(), place).last().map(|&last| self.first(last));
                scopes.visible(place, var.name()).is_some_and(|other| Arc::ptr_eq(other, storage))
                    && last == graph.versions_of(id).last().map(|&last| self.first(last))
            };
            let writer = (var.name(), var.place());
            if *writers.entry(Arc::as_ptr(storage)).or_insert(writer) != writer
                || !Place::all(graph.places()).all(ends_alike)
            {
                diverging.insert(Arc::as_ptr(storage));
            }
        }
        let mut storages = written_replicas(graph, scopes);
        storages.retain(|storage| diverging.contains(&Arc::as_ptr(storage)));
        storages
    }
}

fn has_rows(live: &Live<'_>, vars: &[VarId]) -> bool {
    vars.iter().any(|&var| live.graph.type_of(var).is_none_or(|ty| ty.has_rows()))
}

fn is_within_process(live: &Live<'_>, op: OpId) -> bool {
    live.machine.owns_collectives || live.graph.op(op).op().flag("within_rank").unwrap_or(false)
}

/// A collective needs each place's own variable.
pub(super) fn feeds_collective(live: &Live<'_>, vars: &[VarId]) -> bool {
    vars.iter().flat_map(|&var| live.readers(var)).any(|op| matches!(live.role(op), Role::Collective(_)))
}
