//! The SSA graph of var handles and op handles.
//!
//! A var handle is one version of a name on one place, and is written at most once. A graph only
//! grows, so ids are positions in tables, and an analysis keeps its results in tables beside them.
//! To change what is already there, a pass writes a new graph with the rewriter.

mod shape_rules;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{DummyVarHandle, OpHandle, OpId, Place, Schemas, VarHandle, VarId, VarType, World};

/// A var handle or an op handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    /// A var handle, which may be a dummy.
    Var(VarId),
    /// An op handle.
    Op(OpId),
}

#[derive(Clone, Debug)]
enum AnyVar {
    /// With the index of its name.
    Data(VarHandle, u32),
    Dummy(DummyVarHandle),
}

/// A step over several places: op handles that read and write versions of variables.
///
/// A variable lives in its place's scope, where all its versions share storage and the last one
/// stays after a run, unless it is [declared temporary](Self::declare_temporary).
///
/// A compiled program's graph is [typed](Self::typed). One from [`new`](Self::new) or from text gets
/// its types when it is planned, from the values that the scopes then hold.
///
/// Methods that return no `Result` panic on an id from another graph. `Display` writes the text
/// form, and `FromStr` reads it back. With `{:#}`, each op's line ends in a comment with its types.
#[derive(Clone, Debug)]
pub struct Graph {
    places: usize,
    pub(crate) topology: DiGraph<Node, ()>,
    vars: Vec<VarEntry>,
    ops: Vec<OpEntry>,
    names: Vec<NameEntry>,
    name_indices: FxHashMap<Arc<str>, u32>,
    /// Set if ops are typed as they are added.
    rules: Option<ShapeRules>,
    /// Each distinct type, of which even a large graph has few.
    types: Vec<VarType>,
    type_indices: FxHashMap<VarType, u32>,
}

#[derive(Clone, Debug)]
struct ShapeRules {
    schemas: Schemas,
    world: World,
}

#[derive(Clone, Debug)]
struct OpEntry {
    handle: OpHandle,
    node: NodeIndex,
    /// Whether the op's shape rule accepted its operands when it was added.
    is_typed: bool,
}

#[derive(Clone, Debug)]
struct VarEntry {
    handle: AnyVar,
    node: NodeIndex,
    /// The first writer. Passes ask for it too often to walk the edges each time.
    writer: Option<OpId>,
    /// The index of the type that its writer gave it.
    ty: Option<u32>,
}

#[derive(Clone, Debug)]
struct NameEntry {
    name: Arc<str>,
    is_temporary: bool,
    /// The index of the type that was declared for it.
    ty: Option<u32>,
    /// The name's handles, sorted by version, for each place that has any.
    versions: SmallVec<[(Place, SmallVec<[VarId; 4]>); 1]>,
}

impl NameEntry {
    fn find(&self, place: Place) -> Result<usize, usize> {
        self.versions.binary_search_by_key(&place, |(place, _)| *place)
    }

    fn on(&self, place: Place) -> &[VarId] {
        self.find(place).map_or(&[], |index| &self.versions[index].1)
    }
}

impl Graph {
    /// An empty graph over `places` places.
    pub fn new(places: usize) -> Self {
        Self {
            places,
            topology: DiGraph::default(),
            vars: Vec::new(),
            ops: Vec::new(),
            names: Vec::new(),
            name_indices: FxHashMap::default(),
            rules: None,
            types: Vec::new(),
            type_indices: FxHashMap::default(),
        }
    }

    /// An empty graph that runs each op's shape rule as the op is added, if its inputs have types.
    /// An op that its rule refuses gives its outputs no type, and [`verify`](Self::verify) reports it.
    pub fn typed(places: usize, schemas: Schemas, world: World) -> Self {
        let mut graph = Self::new(places);
        graph.start_typing(schemas, world);
        graph
    }

    pub(crate) fn start_typing(&mut self, schemas: Schemas, world: World) {
        self.rules = Some(ShapeRules { schemas, world });
    }

    /// A graph with the same places, names and declarations, but no handles.
    pub(crate) fn without_handles(&self) -> Self {
        let unused = |entry: &NameEntry| NameEntry {
            name: Arc::clone(&entry.name),
            versions: SmallVec::new(),
            ..*entry
        };
        Self {
            names: self.names.iter().map(unused).collect(),
            name_indices: self.name_indices.clone(),
            rules: self.rules.clone(),
            types: self.types.clone(),
            type_indices: self.type_indices.clone(),
            ..Self::new(self.places)
        }
    }

    /// The number of places.
    pub fn places(&self) -> usize {
        self.places
    }

    /// The handle of a version of a variable, added if it is new.
    pub fn add_var(&mut self, name: &str, version: u32, place: Place) -> VarId {
        let name = self.intern(name);
        self.add_version(name, version, place)
    }

    fn add_version(&mut self, name_index: u32, version: u32, place: Place) -> VarId {
        let entry = &self.names[name_index as usize];
        let known = entry.on(place);
        let position =
            match known.binary_search_by_key(&Some(version), |&id| self.var(id).map(VarHandle::version)) {
                Ok(position) => return known[position],
                Err(position) => position,
            };
        let id = self
            .push_var(AnyVar::Data(VarHandle { name: Arc::clone(&entry.name), version, place }, name_index));
        let entry = &mut self.names[name_index as usize];
        match entry.find(place) {
            Ok(index) => entry.versions[index].1.insert(position, id),
            Err(index) => entry.versions.insert(index, (place, smallvec::smallvec![id])),
        }
        id
    }

    /// The newest version of a variable, to read; version 0 is added if there is none.
    pub fn latest(&mut self, name: &str, place: Place) -> VarId {
        let name = self.intern(name);
        let newest = self.names[name as usize].on(place).last().copied();
        newest.unwrap_or_else(|| self.add_version(name, 0, place))
    }

    /// A new version of a variable, to write.
    pub fn next_version(&mut self, name: &str, place: Place) -> VarId {
        let name = self.intern(name);
        let newest = self.names[name as usize].on(place).last().and_then(|&id| self.var(id));
        self.add_version(name, newest.map_or(0, |var| var.version.saturating_add(1)), place)
    }

    /// Adds a [`DummyVarHandle`].
    pub fn add_dummy(&mut self) -> VarId {
        self.push_var(AnyVar::Dummy(DummyVarHandle))
    }

    /// Keeps a variable out of the scopes: the engine plans its memory, and only a fetch sees it.
    pub fn declare_temporary(&mut self, name: &str) {
        let index = self.intern(name);
        self.names[index as usize].is_temporary = true;
    }

    /// Gives a variable of the scopes its type, for all versions and places. The engine still
    /// checks each plan against the values that the scopes really hold.
    pub fn declare_type(&mut self, name: &str, ty: &VarType) {
        let index = self.intern(name);
        self.names[index as usize].ty = Some(self.intern_type(ty));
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
        Ok(self.push_op(handle, inputs, outputs))
    }

    /// Adds an op whose operands are of this graph, and whose condition is already a handle.
    pub(crate) fn push_op(&mut self, handle: OpHandle, inputs: &[VarId], outputs: &[VarId]) -> OpId {
        let id = self.push_untyped(handle, inputs, outputs);
        self.give_types(id);
        id
    }

    pub(crate) fn push_untyped(&mut self, mut handle: OpHandle, inputs: &[VarId], outputs: &[VarId]) -> OpId {
        let id = OpId(self.ops.len() as u32);
        let is_data = |var: &&VarId| self.var(**var).is_some();
        handle.operands = inputs.iter().filter(is_data).copied().collect();
        handle.input_count = handle.operands.len();
        handle.operands.extend(outputs.iter().filter(is_data).copied());
        handle.place = handle.place.or_else(|| Some(self.var(*handle.operands.first()?)?.place));

        let node = self.topology.add_node(Node::Op(id));
        for input in inputs.iter().chain(&handle.condition) {
            self.topology.add_edge(self.vars[input.index()].node, node, ());
        }
        for output in outputs {
            let entry = &mut self.vars[output.index()];
            entry.writer.get_or_insert(id);
            self.topology.add_edge(node, entry.node, ());
        }
        self.ops.push(OpEntry { handle, node, is_typed: false });
        id
    }

    /// Gives an op's outputs the types of these handles of the graph that this one was started from. The
    /// verifier still runs its shape rule.
    pub(crate) fn inherit_types(&mut self, id: OpId, old: &Self, outputs: &[VarId]) {
        for (position, output) in outputs.iter().enumerate() {
            let new = self.op(id).outputs()[position];
            self.vars[new.index()].ty = old.vars[output.index()].ty;
        }
    }

    /// A handle for what a handle of the graph that this one was started from holds. It keeps its version,
    /// unless that or a later one is taken.
    pub(crate) fn add_like(&mut self, old: &Self, var: VarId) -> VarId {
        let AnyVar::Data(VarHandle { version, place, .. }, name) = old.vars[var.index()].handle else {
            return self.add_dummy();
        };
        let newest = self.names[name as usize].on(place).last().and_then(|&id| self.var(id));
        self.add_version(
            name,
            newest.map_or(version, |newest| version.max(newest.version.saturating_add(1))),
            place,
        )
    }

    /// Makes an op write one more dummy, for a later op to wait for.
    pub(crate) fn add_dummy_after(&mut self, op: OpId) -> VarId {
        let dummy = self.add_dummy();
        self.vars[dummy.index()].writer = Some(op);
        self.topology.add_edge(self.ops[op.index()].node, self.vars[dummy.index()].node, ());
        dummy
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
        &self.ops[id.index()].handle
    }

    /// A var handle; `None` for a dummy.
    pub fn var(&self, id: VarId) -> Option<&VarHandle> {
        match &self.vars[id.index()].handle {
            AnyVar::Data(handle, _) => Some(handle),
            AnyVar::Dummy(DummyVarHandle) => None,
        }
    }

    /// A handle's type, if it is known before planning.
    pub fn type_of(&self, var: VarId) -> Option<&VarType> {
        match self.vars[var.index()] {
            VarEntry { writer: None, .. } => self.declared_type(var),
            VarEntry { ty, .. } => Some(&self.types[ty? as usize]),
        }
    }

    /// The handles of a variable on a place, oldest first.
    pub fn versions(&self, name: &str, place: Place) -> &[VarId] {
        self.entry(name).map_or(&[], |entry| entry.on(place))
    }

    /// The [`versions`](Self::versions) among which a handle stands; none for a dummy.
    pub fn versions_of(&self, var: VarId) -> &[VarId] {
        match &self.vars[var.index()].handle {
            AnyVar::Data(handle, name) => self.names[*name as usize].on(handle.place),
            AnyVar::Dummy(_) => &[],
        }
    }

    /// Whether the variable was declared temporary.
    pub fn is_temporary(&self, name: &str) -> bool {
        self.entry(name).is_some_and(|entry| entry.is_temporary)
    }

    /// Whether a handle is a version of a temporary.
    pub fn holds_temporary(&self, var: VarId) -> bool {
        matches!(self.vars[var.index()].handle, AnyVar::Data(_, name) if self.names[name as usize].is_temporary)
    }

    /// The op that writes a handle.
    pub fn writer(&self, var: VarId) -> Option<OpId> {
        self.vars[var.index()].writer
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

    /// Whether an op waits for a dummy, or completes one.
    pub fn has_dummies(&self, op: OpId) -> bool {
        self.reads(op).chain(self.writes(op)).any(|var| self.var(var).is_none())
    }

    /// How messages name an op: `op7 (matmul)`.
    pub fn describe_op(&self, id: OpId) -> String {
        format!("{id} ({})", self.op(id).op.title())
    }

    /// How messages name a var handle.
    pub fn describe_var(&self, id: VarId) -> String {
        match self.var(id) {
            Some(var) => format!("`{}` (version {} on {})", var.name, var.version, var.place),
            None => format!("dummy ^{}", id.0),
        }
    }

    pub(crate) fn declared_type(&self, var: VarId) -> Option<&VarType> {
        let AnyVar::Data(_, name) = self.vars[var.index()].handle else { return None };
        Some(&self.types[self.names[name as usize].ty? as usize])
    }

    /// Whether every op was added after the writers of all that it reads.
    pub(crate) fn is_in_order(&self) -> bool {
        self.ops().all(|op| self.reads(op).all(|var| self.writer(var).is_none_or(|writer| writer < op)))
    }

    pub(crate) fn data(&self, id: VarId) -> Result<&VarHandle> {
        self.var(id).context("a dummy holds no data")
    }

    pub(crate) fn ops_beside(&self, var: VarId, direction: Direction) -> impl Iterator<Item = OpId> {
        let nodes = self.topology.neighbors_directed(self.vars[var.index()].node, direction);
        nodes.filter_map(|node| if let Node::Op(op) = self.topology[node] { Some(op) } else { None })
    }

    fn vars_beside(&self, op: OpId, direction: Direction) -> impl Iterator<Item = VarId> {
        let nodes = self.topology.neighbors_directed(self.ops[op.index()].node, direction);
        nodes.filter_map(|node| if let Node::Var(var) = self.topology[node] { Some(var) } else { None })
    }

    pub(crate) fn temporaries(&self) -> impl Iterator<Item = &str> {
        self.names.iter().filter(|entry| entry.is_temporary).map(|entry| &*entry.name)
    }

    fn entry(&self, name: &str) -> Option<&NameEntry> {
        Some(&self.names[*self.name_indices.get(name)? as usize])
    }

    fn intern(&mut self, name: &str) -> u32 {
        self.name_indices.get(name).copied().unwrap_or_else(|| {
            let (name, index) = (Arc::from(name), self.names.len() as u32);
            self.name_indices.insert(Arc::clone(&name), index);
            self.names.push(NameEntry { name, is_temporary: false, ty: None, versions: SmallVec::new() });
            index
        })
    }

    fn intern_type(&mut self, ty: &VarType) -> u32 {
        self.type_indices.get(ty).copied().unwrap_or_else(|| {
            let index = self.types.len() as u32;
            self.type_indices.insert(ty.clone(), index);
            self.types.push(ty.clone());
            index
        })
    }

    fn push_var(&mut self, var: AnyVar) -> VarId {
        let id = VarId(self.vars.len() as u32);
        self.vars.push(VarEntry {
            handle: var,
            node: self.topology.add_node(Node::Var(id)),
            writer: None,
            ty: None,
        });
        id
    }
}
