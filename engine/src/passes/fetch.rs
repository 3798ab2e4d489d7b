//! Adds a fetch op for the newest version of each wanted variable, on every place that has it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_ir::{Graph, Place, Schemas};
use oarlock_ops::FetchOpHandle;

use crate::Executable;
use crate::scope::Scopes;

pub(crate) fn add_fetches(
    executable: &Executable,
    names: &[&str],
    schemas: &Schemas,
    scopes: &Scopes,
) -> Result<Arc<Graph>> {
    if names.is_empty() {
        return Ok(Arc::clone(executable.shared_graph()));
    }
    let mut graph = executable.graph().clone();
    for &wanted in names {
        let name = executable.resolve(wanted);
        let mut is_found = false;
        for place in Place::all(graph.places()) {
            let written =
                graph.versions(name, place).iter().rev().copied().find(|&var| graph.writer(var).is_some());
            let is_in_scope = !graph.is_temporary(name) && scopes.visible(place, name).is_some();
            let initial = |graph: &mut Graph| {
                graph.versions(name, place).first().copied().unwrap_or_else(|| graph.latest(name, place))
            };
            if let Some(var) = written.or_else(|| is_in_scope.then(|| initial(&mut graph))) {
                graph.add_op(FetchOpHandle::new(), &[var], &[])?;
                is_found = true;
            }
        }
        ensure!(is_found, "cannot fetch `{wanted}`: neither the graph nor the scopes have such a variable");
    }
    graph.verify(schemas)?;
    Ok(Arc::new(graph))
}
