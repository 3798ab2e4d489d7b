//! Finds ops by what their schemas declare.

use oarlock_ir::{Graph, OpHandle, Property, Schemas};

/// An op that is not registered has no property, and is the verifier's to report.
pub(super) fn has(handle: &OpHandle, property: Property, schemas: &Schemas) -> bool {
    schemas.declares(handle.op(), property)
}

/// The first place's ops that have a property. Every other place has the same.
pub(super) fn ops_with<'a>(
    graph: &'a Graph,
    property: Property,
    schemas: &'a Schemas,
) -> impl Iterator<Item = &'a OpHandle> {
    graph
        .ops()
        .map(|id| graph.op(id))
        .filter(move |handle| handle.place().0 == 0 && has(handle, property, schemas))
}
