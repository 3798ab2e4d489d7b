//! The schema of a standard op that has no attributes.

use anyhow::Result;
use oarlock_ir::{OpSchema, Output, ShapeContext};

/// Unlike [`OpSchema::new`], this makes any attribute an error.
pub(crate) fn plain(
    kind: &str,
    shape_rule: impl Fn(&ShapeContext<'_>) -> Result<Vec<Output>> + Send + Sync + 'static,
) -> OpSchema {
    OpSchema::typed(kind, move |cx, ()| shape_rule(cx))
}
