//! Makes a program's graph one for scoring: nothing is random, and no row depends on its batch.

use anyhow::Result;
use oarlock_ir::{Edit, Graph, Op, Property, Rewriter, Schemas};

use super::properties::{has, ops_with};

pub(crate) fn for_evaluation(graph: Graph, schemas: &Schemas) -> Result<Graph> {
    let is_absent = |property| ops_with(&graph, property, schemas).next().is_none();
    if is_absent(Property::Random) && is_absent(Property::RunningStatistics) {
        return Ok(graph);
    }
    Rewriter::new(&graph)?.run(|rewriter, handle| {
        let (op, kept_inputs) = if has(handle, Property::Random, schemas) {
            // The op is not dropped, as its result may be fetched by name. The planner elides the copy.
            (Op::new("identity"), 1)
        } else if has(handle, Property::RunningStatistics, schemas) {
            (handle.op().clone(), 2)
        } else {
            return Ok(Edit::Keep);
        };
        let mut inputs = rewriter.translate(handle.inputs())?;
        inputs.truncate(kept_inputs);
        Ok(Edit::Replace { op, inputs })
    })
}
