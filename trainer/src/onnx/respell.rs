//! Freeing a graph from the batch size that its exporter wrote into shapes.

use std::collections::HashMap;

use super::export::Builder;
use super::proto::Graph;

/// Gives each `Reshape` that makes one of these values the shape that goes with it.
pub fn respell(graph: &mut Graph, shapes: &HashMap<String, Vec<i64>>) {
    let mut builder = Builder::new(graph, "batch");
    for node in &mut graph.nodes {
        let shape = node.outputs.first().and_then(|name| shapes.get(name));
        if let (Some(shape), [_, target]) = (shape, &mut node.inputs[..]) {
            *target = builder.ints(shape);
        }
    }
    graph.nodes.splice(..0, builder.nodes);
}
