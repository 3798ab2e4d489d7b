//! Made-up ops, and graphs of them from text.

use anyhow::ensure;

use crate::{DType, Graph, OpSchema, Output, Schemas, VarType, World};

pub fn floats(dims: &[usize]) -> VarType {
    VarType::fixed(DType::F32, dims)
}

/// `same` takes values of one type and gives another. `total` sums rows, and `first` takes one of them.
pub fn schemas() -> Schemas {
    let same = OpSchema::new("same", |cx| {
        let types = cx.inputs();
        ensure!(types.iter().all(|ty| *ty == types[0]), "the types differ");
        Ok(vec![Output::New(types[0].clone())])
    });
    let scalar = |kind| OpSchema::new(kind, |_| Ok(vec![Output::New(floats(&[]))]));
    let mut schemas = Schemas::default();
    for schema in [same, scalar("total").sums_rows(), scalar("first"), scalar("guarded").conditional()] {
        schemas.add(schema).unwrap();
    }
    schemas
}

/// These lines as a graph over two places, in which the variables with one-letter names from `a` to `e`
/// are temporaries.
pub fn parse(lines: &str) -> Graph {
    let mut graph: Graph = format!("oarlock-graph 1\nplaces 2\n{lines}").parse().unwrap();
    ["a", "b", "c", "d", "e"].iter().for_each(|name| graph.declare_temporary(name));
    graph
}

/// Like `parse`, and typed: `x` is `f32[2]` and `y` is `f32[3]`.
pub fn parse_typed(lines: &str) -> Graph {
    let mut graph = parse(lines);
    graph.declare_type("x", &floats(&[2]));
    graph.declare_type("y", &floats(&[3]));
    graph.to_typed(schemas(), World::ALONE).unwrap()
}

/// The lines of a graph's ops, with their types.
pub fn op_lines(graph: &Graph) -> Vec<String> {
    format!("{graph:#}").lines().filter(|line| line.contains("=>")).map(str::to_owned).collect()
}
