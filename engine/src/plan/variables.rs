//! The variables of a graph that live in the scopes.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use oarlock_ir::{Graph, Layout, OpId, Place, Typing, VarHandle, VarId, VarType};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::order::StorageEdge;
use crate::scope::{ScopeId, Scopes};
use crate::storage::{Health, Storage};

/// How the live ops use one name on one place.
struct Use {
    var: VarHandle,
    /// The version that comes from the scope, if one is read.
    initial: Option<VarId>,
    /// Oldest first.
    written: SmallVec<[VarId; 2]>,
    /// What the name stands for before the run, and in which scope.
    found: Option<(ScopeId, Arc<Storage>)>,
}

pub(super) struct Uses(Vec<Use>);

impl Uses {
    pub fn find(graph: &Graph, live: &[bool], temporary: &[bool], scopes: &Scopes) -> Self {
        let mut uses = Vec::new();
        for id in graph.vars().filter(|id| !temporary[id.index()]) {
            let Some(var) = graph.var(id) else { continue };
            let versions = graph.versions_of(id);
            if versions[0] != id {
                continue;
            }
            let is_read = graph.writer(id).is_none() && graph.readers(id).any(|op| live[op.index()]);
            let written: SmallVec<_> =
                versions.iter().copied().filter(|&id| graph.writer(id).is_some()).collect();
            if is_read || !written.is_empty() {
                let found = scopes.find(ScopeId::Execution(var.place()), var.name());
                let found = found.map(|(scope, storage)| (scope, Arc::clone(storage)));
                uses.push(Use { var: var.clone(), initial: is_read.then_some(id), written, found });
            }
        }
        Self(uses)
    }

    /// Versions, and names that share storage, overwrite each other. These edges let every op see
    /// the value that it would with storage of its own.
    pub fn storage_edges(&self, graph: &Graph, live: &[bool]) -> Result<Vec<StorageEdge>> {
        let storage = |used: &Use| used.found.as_ref().map(|found| Arc::as_ptr(&found.1));
        let mut writers = FxHashMap::default();
        for used in self.0.iter().filter(|used| !used.written.is_empty()) {
            if let Some(other) = storage(used).and_then(|storage| writers.insert(storage, used)) {
                let (a, b) = (&other.var, &used.var);
                ensure!(
                    a.place() != b.place(),
                    "`{}` and `{}` share storage on {}, but the graph writes both",
                    a.name(),
                    b.name(),
                    a.place()
                );
            }
        }
        let mut edges = Vec::new();
        for used in &self.0 {
            let writer = storage(used).and_then(|storage| writers.get(&storage)).unwrap_or(&used);
            let first = used.initial.zip(writer.written.first().copied());
            for (old, new) in first.into_iter().chain(used.written.windows(2).map(|pair| (pair[0], pair[1])))
            {
                let Some(after) = graph.writer(new) else { continue };
                if graph.writer(old) == Some(after) {
                    bail!("{} writes two versions of `{}`", graph.describe_op(after), used.var.name());
                }
                let users = graph
                    .readers(old)
                    .chain(graph.writer(old))
                    .filter(|&op: &OpId| op != after && live[op.index()]);
                edges.extend(users.map(|before| StorageEdge { before, after, var: old }));
            }
        }
        Ok(edges)
    }

    /// Finds each variable's storage, and makes it for outputs that have none of the right type.
    pub fn bind(
        self,
        graph: &Graph,
        typing: &Typing,
        shares: &[usize],
        scopes: &mut Scopes,
    ) -> Result<ScopeVariables> {
        let types =
            self.0.iter().map(|used| used.stored_type(graph, typing, shares)).collect::<Result<Vec<_>>>()?;
        let mut variables = ScopeVariables { entries: Vec::new(), entry_of: vec![None; graph.vars().len()] };
        for (used, ty) in self.0.into_iter().zip(types) {
            let (name, place) = (used.var.name(), used.var.place());
            let storage = match used.found {
                Some((_, storage)) if *storage.var_type() == ty => storage,
                found => {
                    let scope = found.map_or(ScopeId::Local(place), |found| found.0);
                    let storage = scopes.create(scope, &[(name, ty)])?.remove(0);
                    storage.set_health(Health::Unwritten);
                    storage
                }
            };
            for id in used.initial.iter().chain(&used.written) {
                variables.entry_of[id.index()] = Some(variables.entries.len() as u32);
            }
            let (is_read, is_written) = (used.initial.is_some(), !used.written.is_empty());
            let mut writers = used.written.iter().filter_map(|&id| graph.writer(id));
            let may_be_kept = writers.any(|op| graph.op(op).condition().is_some());
            if may_be_kept && storage.health() == Health::Damaged {
                scopes.readable(ScopeId::Execution(place), name)?;
            }
            variables.entries.push(Entry { var: used.var, storage, is_read, is_written, may_be_kept });
        }
        Ok(variables)
    }
}

impl Use {
    /// The one type that all versions must have, with the row axis made definite.
    fn stored_type(&self, graph: &Graph, typing: &Typing, shares: &[usize]) -> Result<VarType> {
        let (name, place) = (self.var.name(), self.var.place());
        let is_global = matches!(self.found, Some((ScopeId::Global, _)));
        ensure!(
            !is_global || self.written.is_empty(),
            "`{name}` is in the global scope, which graphs only read"
        );
        let mut versions =
            self.initial.iter().chain(&self.written).map(|&id| (id, definite(typing.of(id), shares, place)));
        let (_, ty) = versions.next().expect("a use has a version");
        match versions.find(|(_, other)| *other != ty) {
            Some((id, other)) => bail!(
                "{} is {other}, but it shares storage with an earlier version that is {ty}",
                graph.describe_var(id)
            ),
            None => Ok(ty),
        }
    }
}

fn definite(ty: &VarType, shares: &[usize], place: Place) -> VarType {
    let rows = shares[place.0];
    match ty.layout() {
        Layout::Rows => VarType::fixed(ty.dtype(), [&[rows], ty.dims()].concat()),
        Layout::Sequences { levels, count: None } => {
            VarType::new(ty.dtype(), Layout::Sequences { levels, count: Some(rows) }, ty.dims())
        }
        _ => ty.clone(),
    }
}

struct Entry {
    var: VarHandle,
    storage: Arc<Storage>,
    is_read: bool,
    is_written: bool,
    /// A skipped op leaves the old value, which must then not be a damaged one.
    may_be_kept: bool,
}

/// The storage that a plan uses in the scopes.
pub(crate) struct ScopeVariables {
    entries: Vec<Entry>,
    entry_of: Vec<Option<u32>>,
}

impl ScopeVariables {
    pub(super) fn storage_of(&self, var: VarId) -> Option<&Arc<Storage>> {
        Some(&self.entries[self.entry_of[var.index()]? as usize].storage)
    }

    pub(super) fn are_current(&self, scopes: &Scopes) -> bool {
        self.entries.iter().all(|Entry { var, storage, is_read, may_be_kept, .. }| {
            let is_same =
                scopes.visible(var.place(), var.name()).is_some_and(|found| Arc::ptr_eq(found, storage));
            let keeps_damage = *may_be_kept && storage.health() == Health::Damaged;
            is_same && !keeps_damage && (!is_read || storage.health() == Health::Sound)
        })
    }

    pub fn mark_written(&self, health: Health) {
        for entry in self.entries.iter().filter(|entry| entry.is_written) {
            // What never held a value cannot be half updated.
            if health != Health::Damaged || entry.storage.health() != Health::Unwritten {
                entry.storage.set_health(health);
            }
        }
    }
}
