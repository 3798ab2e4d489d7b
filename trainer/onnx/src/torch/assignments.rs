//! Assignments that the exporters write in a way that cannot be trained, or that is wrong.

use std::collections::HashSet;

use crate::editor::Editor;
use crate::proto::{Attribute, AttributeType, Graph, Node};

/// From this opset on, a scatter can add.
const SCATTERS_ADD: i64 = 16;

pub fn rewrite(editor: &mut Editor, opset: i64) {
    let graph = editor.graph;
    let varying = varying_values(graph);
    for node in &graph.node {
        if let Some(scatter) = accumulated(editor, node).filter(|_| opset >= SCATTERS_ADD) {
            editor.builder.nodes.push(adding(scatter));
            editor.replace(scatter);
        }
        let rewritten = match node.op_type.as_str() {
            "ScatterND" => by_mask(editor, node, &varying),
            "ScatterElements" if opset >= SCATTERS_ADD => index_add(editor, node),
            _ => None,
        };
        rewritten.into_iter().for_each(|()| editor.replace(node));
    }
}

/// Those that depend on an input's values.
fn varying_values(graph: &Graph) -> HashSet<&str> {
    let mut varying: HashSet<_> = graph.fed_inputs().into_iter().map(|input| input.name.as_str()).collect();
    for node in graph.node.iter().filter(|node| !matches!(node.op_type.as_str(), "Shape" | "Size")) {
        if node.op_type.starts_with("Random")
            || node.op_type == "Bernoulli"
            || node.reads().iter().any(|name| varying.contains(name))
        {
            varying.extend(node.output.iter().map(String::as_str));
        }
    }
    varying
}

/// `x[mask] = value` lists the mask's true entries, and repeats the value for each. That is a `Where`.
///
/// A value that has an entry for each of them would need that list too, and so is still refused. A constant mask
/// is left alone, as its list is known.
fn by_mask(editor: &mut Editor, scatter: &Node, varying: &HashSet<&str>) -> Option<()> {
    let list = editor.source(editor.source(scatter, 1, "Transpose")?, 0, "NonZero")?;
    let mask = list.input.first()?;
    let repeated = editor.source(editor.source(scatter, 2, "Reshape")?, 0, "Expand")?;
    let sizes = editor.source(repeated, 1, "Concat").unwrap_or(repeated);
    editor.source(sizes, usize::from(sizes.op_type == "Expand"), "ReduceSum")?;
    let (x, value) = (&scatter.input[0], &repeated.input[0]);
    let adds = match scatter.attribute("reduction").map_or(&b"none"[..], |reduction| reduction.s()) {
        b"none" => false,
        b"add" => true,
        _ => return None,
    };
    let is_data = editor.source(list, 0, "Expand").is_some() || varying.contains(mask.as_str());
    is_data.then(|| {
        let value = if adds { editor.builder.op("Add", &[x, value]) } else { value.clone() };
        editor.builder.op("Where", &[mask, &value, x]);
    })
}

/// `dynamo=False` writes `x.index_add(...)` as `x` plus a scatter into zeros, which keeps only one of the
/// updates for an index that repeats.
fn index_add(editor: &mut Editor, scatter: &Node) -> Option<()> {
    let whole = editor.source(editor.source(scatter, 0, "ConstantOfShape")?, 0, "Shape")?;
    let indexed = editor.source(editor.source(scatter, 1, "Expand")?, 1, "Shape")?;
    let part = editor.source(editor.source(editor.source(scatter, 2, "Expand")?, 1, "Shape")?, 0, "Slice")?;
    let fits = part.input.first() == whole.input.first() && indexed.input.first() == scatter.input.get(2);
    (fits && scatter.attribute("reduction").is_none()).then(|| editor.builder.nodes.push(adding(scatter)))
}

/// The scatter into zeros, if this sum is how `dynamo=False` writes `x.index_put(..., accumulate=True)`. It
/// has the same fault. A scatter of one number is left alone: that is how a mask is made.
fn accumulated<'a>(editor: &Editor<'a>, sum: &Node) -> Option<&'a Node> {
    let scatter = editor.source(sum, 1, "ScatterND").filter(|_| sum.op_type == "Add")?;
    let whole = editor.source(editor.source(scatter, 0, "ConstantOfShape")?, 0, "Shape")?;
    let is_mask = editor
        .source(editor.source(scatter, 2, "Reshape")?, 0, "Expand")
        .is_some_and(|repeated| editor.scalar(repeated, 0).is_some());
    let fits = whole.input.first() == sum.input.first() && scatter.attribute("reduction").is_none();
    (fits && !is_mask).then_some(scatter)
}

fn adding(scatter: &Node) -> Node {
    let (name, r#type) = ("reduction".to_owned(), AttributeType::String.into());
    let mut adding = scatter.clone();
    adding.attribute.push(Attribute { name, r#type, s: Some("add".into()), ..Attribute::default() });
    adding
}
