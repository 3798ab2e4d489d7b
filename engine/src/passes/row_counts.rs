//! Tells the ops that need it where their place's rows lie in the batch. Only a run knows how many rows the
//! other ranks have, so the places exchange their counts.

use anyhow::Result;
use oarlock_ir::{Edit, Graph, Op, Place, Property, Rewriter, Schemas, World};
use oarlock_ops::AllGatherOpHandle;

use super::properties::{has, ops_with};

pub(crate) fn supply_row_counts(graph: Graph, schemas: &Schemas, world: World) -> Result<Graph> {
    if ops_with(&graph, Property::RowPosition, schemas).next().is_none() {
        return Ok(graph);
    }
    let (places, mut rewriter) = (graph.places(), Rewriter::new(&graph)?);
    let new = rewriter.graph();
    let [own, counts] = ["batch@OWN_ROWS", "batch@ROW_COUNTS"].map(|name| {
        new.declare_temporary(name);
        Place::all(places).map(|place| new.next_version(name, place)).collect::<Vec<_>>()
    });
    for &count in &own {
        new.add_op(Op::new("count_rows"), &[], &[count])?;
    }
    new.add_op(AllGatherOpHandle::new(), &own, &counts)?;
    rewriter.run(|rewriter, handle| {
        if !has(handle, Property::RowPosition, schemas) {
            return Ok(Edit::Keep);
        }
        let (place, mut inputs) = (handle.place().0, rewriter.translate(handle.inputs())?);
        inputs.push(counts[place]);
        Ok(Edit::Replace {
            op: handle.op().clone().with("member", (world.rank() * places + place) as i64),
            inputs,
        })
    })
}
