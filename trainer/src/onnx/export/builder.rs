//! Adding nodes to a graph.

use std::collections::HashSet;

use crate::onnx::graph::fresh;
use crate::onnx::proto::{
    Attribute, Dimension, Graph, Node, Shape, Size, Tensor, TensorType, Type, ValueInfo, kind,
};
use crate::onnx::tensor::FLOAT32;

pub const BATCH: &str = "batch";

pub struct Builder {
    pub nodes: Vec<Node>,
    taken: HashSet<String>,
    prefix: String,
}

impl Builder {
    /// Names what it makes after `prefix`, and unlike anything in `graph`.
    pub fn new(graph: &Graph, prefix: &str) -> Self {
        let mut taken = graph.names();
        taken.extend(graph.nodes.iter().map(|node| node.name.clone()));
        Self { nodes: Vec::new(), taken, prefix: prefix.to_owned() }
    }

    /// Gives the name of the node's output.
    pub fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        let name = fresh(&mut self.taken, &format!("{}/{op}", self.prefix));
        let inputs = inputs.iter().map(|&input| input.to_owned()).collect();
        self.nodes.push(Node {
            op: op.to_owned(),
            inputs,
            outputs: vec![name.clone()],
            name: name.clone(),
            ..Node::default()
        });
        name
    }

    pub fn op_with(&mut self, op: &str, inputs: &[&str], attribute: Attribute) -> String {
        let name = self.op(op, inputs);
        self.nodes.last_mut().into_iter().for_each(|node| node.attributes = vec![attribute.clone()]);
        name
    }

    pub fn ints(&mut self, values: &[i64]) -> String {
        let (name, ints) = ("value_ints".to_owned(), values.to_vec());
        self.op_with("Constant", &[], Attribute { name, kind: kind::INTS, ints, ..Attribute::default() })
    }

    /// A node rather than an initializer, which would train if the model were imported.
    pub fn constant(&mut self, shape: &[usize], values: &[f32]) -> String {
        let tensor = Some(Box::new(Tensor::floats("", shape, values)));
        self.op_with(
            "Constant",
            &[],
            Attribute { name: "value".to_owned(), kind: kind::TENSOR, tensor, ..Attribute::default() },
        )
    }
}

pub fn int(name: &str, value: i64) -> Attribute {
    Attribute { name: name.to_owned(), kind: kind::INT, int: Some(value), ..Attribute::default() }
}

/// An `f32` value with these dimensions for each row.
pub fn rows(name: &str, dims: &[usize]) -> ValueInfo {
    let sizes =
        [Size::Named(BATCH.to_owned())].into_iter().chain(dims.iter().map(|&size| Size::Fixed(size as i64)));
    let dims = sizes.map(|size| Dimension { size: Some(size), ..Dimension::default() }).collect();
    let tensor = Some(TensorType { dtype: FLOAT32, shape: Some(Shape { dims }) });
    ValueInfo { name: name.to_owned(), ty: Some(Type { tensor, ..Type::default() }), ..ValueInfo::default() }
}
