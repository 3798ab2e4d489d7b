//! Putting other nodes in the place of some of a graph's. The graph need not have passed the survey.

use std::collections::HashMap;

use crate::builder::Builder;
use crate::closing::scalars;
use crate::proto::{Graph, Node};
use crate::tensor::FLOAT32;

/// A graph as it was, and the changes that are to be made to it. Branches are left alone.
pub struct Editor<'a> {
    pub graph: &'a Graph,
    /// Collects the nodes for the next [`replace`](Self::replace).
    pub builder: Builder,
    makers: HashMap<&'a str, &'a Node>,
    scalars: HashMap<&'a str, f32>,
    /// By the first output of the node that they replace.
    replacements: HashMap<String, Vec<Node>>,
}

/// Makes the changes that `plan` asks for, and then drops the nodes that no output needs.
pub fn edit(graph: &mut Graph, prefix: &str, plan: impl FnOnce(&mut Editor<'_>)) {
    let (builder, makers, scalars) = (Builder::new(graph, prefix), graph.makers(), scalars(graph));
    let mut editor = Editor { graph, builder, makers, scalars, replacements: HashMap::new() };
    plan(&mut editor);
    let mut replacements = editor.replacements;
    if replacements.is_empty() {
        return;
    }
    // What the file says of a changed value's type may hold no more.
    graph.value_info.retain(|value| !replacements.contains_key(&value.name));
    let replaced =
        |node: Node| node.output.first().and_then(|name| replacements.remove(name)).unwrap_or(vec![node]);
    graph.node = std::mem::take(&mut graph.node).into_iter().flat_map(replaced).collect();
    let needed = graph.needed_for(graph.output.iter().map(|output| output.name.as_str()));
    let is_needed =
        |node: &Node| node.output.iter().any(|name| !name.is_empty() && needed.contains(name.as_str()));
    let mut kept = graph.node.iter().map(is_needed).collect::<Vec<_>>().into_iter();
    graph.node.retain(|_| kept.next() == Some(true));
}

impl<'a> Editor<'a> {
    /// The node that makes a value, if it is of this op.
    pub fn maker(&self, value: &str, op: &str) -> Option<&'a Node> {
        self.makers.get(value).copied().filter(|maker| maker.op_type == op)
    }

    /// The node that makes one of a node's inputs, if it is of this op.
    pub fn source(&self, node: &Node, input: usize, op: &str) -> Option<&'a Node> {
        self.maker(node.input.get(input)?, op)
    }

    /// A node's input, if it is a constant of one number.
    pub fn scalar(&self, node: &Node, input: usize) -> Option<f32> {
        self.scalars.get(node.input.get(input)?.as_str()).copied()
    }

    /// Whether the file shows that a value is `float32`.
    pub fn is_float(&self, value: &str) -> bool {
        let declared = self.graph.value_info.iter().find(|info| info.name == value);
        let declared = declared.and_then(|info| Some(info.tensor_type()?.elem_type));
        let cast = || self.maker(value, "Cast")?.attribute("to")?.i().try_into().ok();
        let constant = || Some(self.maker(value, "Constant")?.attribute("value")?.t.as_ref()?.data_type);
        declared.or_else(cast).or_else(constant) == Some(FLOAT32)
    }

    /// Has the builder's nodes stand for `node`. They get its notes, and the last one its output.
    pub fn replace(&mut self, node: &Node) {
        let mut nodes = std::mem::take(&mut self.builder.nodes);
        nodes.iter_mut().for_each(|new| new.metadata_props.clone_from(&node.metadata_props));
        if let (Some(last), Some(output)) = (nodes.last_mut(), node.output.first()) {
            last.output = vec![output.clone()];
            self.replacements.insert(output.clone(), nodes);
        }
    }
}
