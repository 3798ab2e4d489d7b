//! Makes a compiled graph faster, just before it is planned. On a CPU that changes no bit of its results.
//!
//! This comes so late because it depends on the fetches, which must stay whole; on the rows and threads;
//! and on which values the places share at that moment. In their order:
//!
//! 1. `products` read views through strides, and take on the bias and the ReLU that follow them;
//! 2. with `sharing`, what every place would do alike is done once, and a `joint` product makes a weight's
//!    gradient for all places;
//! 3. ops that go row by row are put into `groups`, each of which becomes one fused op. On a GPU,
//!    `tiles` forms the groups.

mod equal;
mod groups;
mod joint;
mod live;
mod products;
mod sharing;
mod tiles;
mod views;

use std::sync::Arc;

use anyhow::Result;
use oarlock_ir::{Graph, VarHandle};

use self::live::{Live, Machine};
use crate::plan::Planner;
use crate::scope::Scopes;
use crate::storage::Storage;

/// The values that a graph was optimised for. The optimised graph may not read them all.
#[derive(Default)]
pub(crate) struct Assumed(Vec<(VarHandle, Arc<Storage>)>);

impl Assumed {
    /// `None` if a variable has another type than its program gave it.
    fn of(graph: &Graph, scopes: &Scopes) -> Option<Self> {
        let mut found = Vec::new();
        for id in graph.vars().filter(|&id| graph.writer(id).is_none()) {
            let Some((var, storage)) =
                graph.var(id).and_then(|var| Some((var, scopes.visible(var.place(), var.name())?)))
            else {
                continue;
            };
            if graph.type_of(id).is_some_and(|ty| ty != storage.var_type()) {
                return None;
            }
            found.push((var.clone(), Arc::clone(storage)));
        }
        Some(Self(found))
    }

    pub fn holds(&self, scopes: &Scopes) -> bool {
        let is_still = |var: &VarHandle, old| {
            scopes.visible(var.place(), var.name()).is_some_and(|new| Arc::ptr_eq(new, old))
        };
        self.0.iter().all(|(var, storage)| is_still(var, storage))
    }
}

/// The graph to plan. Afterwards, the places share only those values that it keeps alike.
pub(crate) fn for_plan(
    mut graph: Arc<Graph>,
    is_compiled: bool,
    planner: &Planner,
    shares: &[usize],
    scopes: &mut Scopes,
) -> Result<(Arc<Graph>, Assumed)> {
    let machine = Machine::new(planner, shares, scopes);
    let is_optimised =
        is_compiled && (machine.is_cpu || machine.fuses) && Assumed::of(&graph, scopes).is_some();
    if !is_optimised || !machine.is_cpu {
        scopes.separate(&equal::written_replicas(&graph, scopes))?;
    }
    if !is_optimised {
        return Ok((graph, Assumed::default()));
    }
    let original = Arc::clone(&graph);
    if machine.fuses {
        graph = products::simplify(&Live::new(&graph, machine))?.map_or(graph, Arc::new);
    }
    if scopes.are_one_device() {
        graph = sharing::share(&Live::new(&graph, machine), scopes)?.map_or(graph, Arc::new);
    }
    if machine.fuses {
        graph = fuse(&Live::new(&graph, machine))?.map_or(graph, Arc::new);
    }
    Ok((graph, Assumed::of(&original, scopes).unwrap_or_default()))
}

fn fuse(live: &Live<'_>) -> Result<Option<Graph>> {
    if live.machine.is_cpu { groups::fuse(live) } else { tiles::fuse(live) }
}

/// The graph after fusion alone, which any runtime on the same kind of device can load.
pub(crate) fn fused_on_each_place(
    graph: &Graph,
    planner: &Planner,
    shares: &[usize],
    scopes: &Scopes,
) -> Result<Graph> {
    let (mut graph, machine) = (graph.clone(), Machine::new(planner, shares, scopes));
    if machine.fuses {
        for pass in [products::simplify, fuse] {
            graph = pass(&Live::new(&graph, machine))?.unwrap_or(graph);
        }
    }
    Ok(graph)
}
