//! A graph that has been verified for one runtime, with what is needed to feed it and fetch from it.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{Attributes, Graph, Layout, Role, Schemas, VarType};
use oarlock_ops::comm::FeedType;
use rustc_hash::{FxHashMap, FxHashSet};

/// What a graph does not say about the variables of the program that it came from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Naming {
    /// Other names of graph variables.
    pub aliases: FxHashMap<String, String>,
    /// Gradients of which each place holds only its own rows' part.
    pub partial: FxHashSet<String>,
    /// Whether the graph runs as if this rank were the only one.
    pub is_within_rank: bool,
    /// Whether the graph came from a program, and so may be optimised. One built by hand runs as it is.
    pub is_compiled: bool,
}

#[derive(Debug)]
struct Loaded {
    runtime: u64,
    graph: Arc<Graph>,
    inputs: Vec<(Arc<str>, VarType)>,
    naming: Naming,
}

/// A verified graph that one [`Runtime`](crate::Runtime) can run. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Executable(Arc<Loaded>);

impl Executable {
    pub(crate) fn new(runtime: u64, graph: Graph, schemas: &Schemas, naming: Naming) -> Result<Self> {
        graph.verify(schemas)?;
        let inputs = declared_inputs(&graph, schemas)?;
        Ok(Self(Arc::new(Loaded { runtime, graph: Arc::new(graph), inputs, naming })))
    }

    /// The graph over all places.
    pub fn graph(&self) -> &Graph {
        &self.0.graph
    }

    pub(crate) fn shared_graph(&self) -> &Arc<Graph> {
        &self.0.graph
    }

    pub(crate) fn runtime(&self) -> u64 {
        self.0.runtime
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn inputs(&self) -> &[(Arc<str>, VarType)] {
        &self.0.inputs
    }

    /// The graph's name for a variable.
    pub(crate) fn resolve<'a>(&'a self, name: &'a str) -> &'a str {
        self.0.naming.aliases.get(name).map_or(name, String::as_str)
    }

    pub(crate) fn naming(&self) -> &Naming {
        &self.0.naming
    }

    pub(crate) fn is_within_rank(&self) -> bool {
        self.0.naming.is_within_rank
    }

    pub(crate) fn is_partial(&self, name: &str) -> bool {
        self.0.naming.partial.contains(name)
    }
}

fn declared_inputs(graph: &Graph, schemas: &Schemas) -> Result<Vec<(Arc<str>, VarType)>> {
    let mut inputs: Vec<(Arc<str>, VarType)> = Vec::new();
    let mut fed_places = FxHashMap::<&str, FxHashSet<_>>::default();
    for id in graph.ops() {
        let handle = graph.op(id);
        let (Role::Feed, &[output]) = (schemas.get(handle.op().kind())?.role(), handle.outputs()) else {
            continue;
        };
        let Some(var) = graph.var(output) else { continue };
        let (name, ty) = (var.name(), &FeedType::of(handle.op()).with_context(|| graph.describe_op(id))?.ty);
        ensure!(
            ty.has_rows() || ty.layout() == Layout::Fixed,
            "{}: {ty} cannot be fed",
            graph.describe_op(id)
        );
        match inputs.iter().find(|input| *input.0 == *name) {
            None => inputs.push((name.into(), ty.clone())),
            Some((_, other)) if other == ty => {}
            Some((_, other)) => {
                bail!("{}: `{name}` is fed both as {ty} and as {other}", graph.describe_op(id))
            }
        }
        fed_places.entry(name).or_default().insert(var.place());
    }
    for (name, _) in inputs.iter().filter(|input| input.1.has_rows()) {
        let is_everywhere = fed_places[&**name].len() == graph.places();
        ensure!(
            is_everywhere,
            "`{name}` has rows, so every place needs a feed op for it, or rows would be lost"
        );
    }
    Ok(inputs)
}
