//! The SSA graph of var handles and op handles.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::{DummyVarHandle, OpHandle, OpId, Place, VarHandle, VarId};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Node {
    Var(VarId),
    Op(OpId),
}

#[derive(Clone, Debug)]
enum AnyVar {
    Data(VarHandle),
    Dummy(DummyVarHandle),
}

/// A step over several places: op handles that read and write versions of variables.
///
/// A variable lives in its place's scope, where all its versions share storage and the last one
/// stays after a run, unless it is [declared temporary](Self::declare_temporary).
///
/// Methods that return no `Result` panic on an id from another graph. `Display` writes the text
/// form, and `FromStr` reads it back.
#[derive(Clone, Debug)]
pub struct Graph {
    places: usize,
    pub(crate) topology: DiGraph<Node, ()>,
    vars: Vec<(AnyVar, NodeIndex)>,
    ops: Vec<(OpHandle, NodeIndex)>,
    /// Each name's handles, sorted by version, for each place that has any.
    versions: FxHashMap<Arc<str>, PlacedVersions>,
    pub(crate) temporaries: FxHashSet<Arc<str>>,
}

type PlacedVersions = SmallVec<[(Place, SmallVec<[VarId; 4]>); 1]>;

impl Graph {
    /// An empty graph over `places` places.
    pub fn new(places: usize) -> Self {
        Self {
            places,
            topology: DiGraph::default(),
            vars: Vec::new(),
            ops: Vec::new(),
            versions: FxHashMap::default(),
            temporaries: FxHashSet::default(),
        }
    }

    /// The number of places.
    pub fn places(&self) -> usize {
        self.places
    }

    /// The handle of a version of a variable, added if it is new.
    pub fn add_var(&mut self, name: &str, version: u32, place: Place) -> VarId {
        let known = self.versions(name, place);
        let position =
            match known.binary_search_by_key(&Some(version), |&id| self.var(id).map(VarHandle::version)) {
                Ok(position) => return known[position],
                Err(position) => position,
            };
        let name = self.intern(name);
        let id = self.push_var(AnyVar::Data(VarHandle { name: name.clone(), version, place }));
        let placed = self.versions.entry(name).or_default();
        match placed.binary_search_by_key(&place, |(place, _)| *place) {
            Ok(index) => placed[index].1.insert(position, id),
            Err(index) => placed.insert(index, (place, smallvec::smallvec![id])),
        }
        id
    }

    /// The newest version of a variable, to read; version 0 is added if there is none.
    pub fn latest(&mut self, name: &str, place: Place) -> VarId {
        self.versions(name, place).last().copied().unwrap_or_else(|| self.add_var(name, 0, place))
    }

    /// A new version of a variable, to write.
    pub fn next_version(&mut self, name: &str, place: Place) -> VarId {
        let newest = self.versions(name, place).last().and_then(|&id| self.var(id));
        self.add_var(name, newest.map_or(0, |var| var.version.saturating_add(1)), place)
    }

    /// Adds a [`DummyVarHandle`].
    pub fn add_dummy(&mut self) -> VarId {
        self.push_var(AnyVar::Dummy(DummyVarHandle))
    }

    /// Keeps a variable out of the scopes: the engine plans its memory, and only a fetch sees it.
    pub fn declare_temporary(&mut self, name: &str) {
        self.temporaries.insert(self.intern(name));
    }

    /// Adds an op handle. Dummies may stand anywhere among the inputs and outputs.
    pub fn add_op(
        &mut self,
        handle: impl Into<OpHandle>,
        inputs: &[VarId],
        outputs: &[VarId],
    ) -> Result<OpId> {
        let mut handle: OpHandle = handle.into();
        let id = OpId(self.ops.len() as u32);
        let label = || format!("{id} ({})", handle.op.kind());
        let known = inputs.iter().chain(outputs).all(|var| var.index() < self.vars.len());
        ensure!(known, "{}: an operand belongs to another graph", label());
        if let Some(name) = &handle.condition_name {
            ensure!(
                self.places > 0,
                "{}: condition `{name}` is read from the first local scope, but there is no local scope",
                label()
            );
            handle.condition = Some(self.latest(name, Place(0)));
        }
        let is_data = |var: &&VarId| self.var(**var).is_some();
        handle.operands = inputs.iter().filter(is_data).copied().collect();
        handle.input_count = handle.operands.len();
        handle.operands.extend(outputs.iter().filter(is_data).copied());
        handle.place = handle.place.or_else(|| Some(self.var(*handle.operands.first()?)?.place));

        let node = self.topology.add_node(Node::Op(id));
        for input in inputs.iter().chain(&handle.condition) {
            self.topology.add_edge(self.vars[input.index()].1, node, ());
        }
        for output in outputs {
            self.topology.add_edge(node, self.vars[output.index()].1, ());
        }
        self.ops.push((handle, node));
        Ok(id)
    }

    /// Every op handle, in the order of adding.
    pub fn ops(&self) -> impl ExactSizeIterator<Item = OpId> + DoubleEndedIterator + use<> {
        (0..self.ops.len() as u32).map(OpId)
    }

    /// Every var handle, dummies included, in the order of adding.
    pub fn vars(&self) -> impl ExactSizeIterator<Item = VarId> + use<> {
        (0..self.vars.len() as u32).map(VarId)
    }

    /// An op handle.
    pub fn op(&self, id: OpId) -> &OpHandle {
        &self.ops[id.index()].0
    }

    /// A var handle; `None` for a dummy.
    pub fn var(&self, id: VarId) -> Option<&VarHandle> {
        match &self.vars[id.index()].0 {
            AnyVar::Data(handle) => Some(handle),
            AnyVar::Dummy(DummyVarHandle) => None,
        }
    }

    /// The handles of a variable on a place, oldest first.
    pub fn versions(&self, name: &str, place: Place) -> &[VarId] {
        let placed = self.versions.get(name).map_or(&[][..], |placed| placed);
        placed.binary_search_by_key(&place, |(place, _)| *place).map_or(&[], |index| &placed[index].1)
    }

    /// Whether the variable was declared temporary.
    pub fn is_temporary(&self, name: &str) -> bool {
        self.temporaries.contains(name)
    }

    /// The op that writes a handle.
    pub fn writer(&self, var: VarId) -> Option<OpId> {
        self.ops_beside(var, Incoming).next()
    }

    /// The ops that read a handle, once for each time that they do.
    pub fn readers(&self, var: VarId) -> impl Iterator<Item = OpId> {
        self.ops_beside(var, Outgoing)
    }

    /// Everything that an op waits for: inputs, dummies and its condition, in no particular order.
    pub fn reads(&self, op: OpId) -> impl Iterator<Item = VarId> {
        self.vars_beside(op, Incoming)
    }

    /// Everything that an op completes: outputs and dummies, in no particular order.
    pub fn writes(&self, op: OpId) -> impl Iterator<Item = VarId> {
        self.vars_beside(op, Outgoing)
    }

    /// How messages name an op: `op7 (matmul)`.
    pub fn describe_op(&self, id: OpId) -> String {
        format!("{id} ({})", self.op(id).op.kind())
    }

    /// How messages name a var handle.
    pub fn describe_var(&self, id: VarId) -> String {
        match self.var(id) {
            Some(var) => format!("`{}` (version {} on {})", var.name, var.version, var.place),
            None => format!("dummy ^{}", id.0),
        }
    }

    pub(crate) fn data(&self, id: VarId) -> Result<&VarHandle> {
        self.var(id).context("a dummy holds no data")
    }

    pub(crate) fn ops_beside(&self, var: VarId, direction: Direction) -> impl Iterator<Item = OpId> {
        let nodes = self.topology.neighbors_directed(self.vars[var.index()].1, direction);
        nodes.filter_map(|node| if let Node::Op(op) = self.topology[node] { Some(op) } else { None })
    }

    fn vars_beside(&self, op: OpId, direction: Direction) -> impl Iterator<Item = VarId> {
        let nodes = self.topology.neighbors_directed(self.ops[op.index()].1, direction);
        nodes.filter_map(|node| if let Node::Var(var) = self.topology[node] { Some(var) } else { None })
    }

    fn intern(&self, name: &str) -> Arc<str> {
        let known =
            self.versions.get_key_value(name).map(|(name, _)| name).or_else(|| self.temporaries.get(name));
        known.map_or_else(|| name.into(), Arc::clone)
    }

    fn push_var(&mut self, var: AnyVar) -> VarId {
        let id = VarId(self.vars.len() as u32);
        self.vars.push((var, self.topology.add_node(Node::Var(id))));
        id
    }
}
