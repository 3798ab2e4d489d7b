//! Making nodes for a graph, under names that it does not have yet.

use std::collections::HashSet;

use oarlock_engine::DType;

use crate::graph::fresh;
use crate::proto::{Attribute, AttributeType, Graph, Node, Tensor};
use crate::tensor::code_of;

/// A list of new nodes. Each method adds one, and gives the name of its output.
pub struct Builder {
    pub(crate) nodes: Vec<Node>,
    taken: HashSet<String>,
    prefix: String,
}

impl Builder {
    /// Names what it makes after `prefix`, and unlike anything in `graph`.
    pub(crate) fn new(graph: &Graph, prefix: &str) -> Self {
        let mut taken = graph.names();
        taken.extend(graph.node.iter().map(|node| node.name.clone()));
        Self { nodes: Vec::new(), taken, prefix: prefix.to_owned() }
    }

    pub(crate) fn fresh_name(&mut self, stem: &str) -> String {
        fresh(&mut self.taken, &format!("{}/{stem}", self.prefix))
    }

    fn add(&mut self, op: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let name = self.fresh_name(op);
        self.nodes.push(Node {
            op_type: op.to_owned(),
            input: inputs.iter().map(|&input| input.to_owned()).collect(),
            output: vec![name.clone()],
            name: name.clone(),
            attribute: attributes,
            ..Node::default()
        });
        name
    }

    /// An op without attributes.
    pub fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        self.add(op, inputs, Vec::new())
    }

    /// An op with one attribute, which is a whole number.
    pub fn op_with(&mut self, op: &str, inputs: &[&str], attribute: &str, value: i64) -> String {
        self.add(op, inputs, vec![Attribute { i: Some(value), ..named(attribute, AttributeType::Int) }])
    }

    /// `value` as another dtype.
    pub fn cast(&mut self, value: &str, dtype: DType) -> String {
        self.op_with("Cast", &[value], "to", code_of(dtype).into())
    }

    /// A constant vector of `int64`.
    pub fn ints(&mut self, values: &[i64]) -> String {
        self.add(
            "Constant",
            &[],
            vec![Attribute { ints: values.to_vec(), ..named("value_ints", AttributeType::Ints) }],
        )
    }

    /// A constant of `float32`. It is a node, since an initializer would train if the model were imported.
    pub fn constant(&mut self, shape: &[usize], values: &[f32]) -> String {
        let tensor = Some(Box::new(Tensor::floats("", shape, values)));
        self.add("Constant", &[], vec![Attribute { t: tensor, ..named("value", AttributeType::Tensor) }])
    }
}

fn named(name: &str, kind: AttributeType) -> Attribute {
    Attribute { name: name.to_owned(), r#type: kind.into(), ..Attribute::default() }
}
