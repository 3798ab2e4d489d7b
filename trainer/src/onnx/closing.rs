//! Telling whether a classifier's output is probabilities already.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::proto::{Graph, Node, Tensor};
use super::reading::Closing;
use super::tensor::{FLOAT32, INT64};

/// Ops whose result is made of elements of their first input.
const MOVES: [&str; 11] = [
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "SequenceAt",
    "Slice",
    "Split",
    "SplitToSequence",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

/// The squashing op from which a value has its range of 0 to 1.
#[derive(Clone, Copy, PartialEq)]
enum Squashed {
    Sigmoid,
    Softmax,
    /// One less such a value, beside which that value is a distribution.
    Complement,
}

/// How to get the logits of a model with this many `outputs` a row. `None` if it gives them itself.
pub fn find(graph: &Graph, outputs: usize) -> Result<Option<Closing>> {
    let (makers, output) = (graph.makers(), graph.outputs[0].name.as_str());
    let Some(&kind) = probabilities(graph, &makers).get(output) else { return Ok(None) };
    ensure!(
        outputs == 1 || kind != Squashed::Sigmoid,
        "the model ends in a Sigmoid for each of {outputs} outputs, but a row has one class: export it without \
         the sigmoid, to train with cross-entropy"
    );
    let mut last = makers[output];
    while is_move(last) {
        last = makers[last.inputs[0].as_str()];
    }
    let can_undo = last.op == if outputs == 1 { "Sigmoid" } else { "Softmax" };
    Ok(Some(if can_undo { Closing::Undone(last.outputs[0].clone()) } else { Closing::Inverted }))
}

fn is_move(node: &Node) -> bool {
    let keeps_floats = node.op == "Cast" && !node.differentiable_inputs().is_empty();
    MOVES.contains(&node.op.as_str()) || keeps_floats
}

/// The values that are probabilities by the way they are made.
fn probabilities<'a>(graph: &'a Graph, makers: &HashMap<&str, &Node>) -> HashMap<&'a str, Squashed> {
    let mut found = HashMap::new();
    let numbers = scalars(graph);
    for node in &graph.nodes {
        let kinds: Vec<_> = node.inputs.iter().map(|name| found.get(name.as_str()).copied()).collect();
        let (first, all) = (kinds.first().copied().flatten(), kinds.iter().all(Option::is_some));
        let is_made_by = |op: &str| {
            node.inputs.first().and_then(|name| makers.get(name.as_str())).is_some_and(|it| it.op == op)
        };
        let number = |at: usize| node.inputs.get(at).and_then(|name| numbers.get(name.as_str()).copied());
        let kind = match node.op.as_str() {
            "Sigmoid" => Some(Squashed::Sigmoid),
            "Softmax" => Some(Squashed::Softmax),
            "Exp" if is_made_by("LogSoftmax") => Some(Squashed::Softmax),
            "Sub" if number(0) == Some(1.0) => kinds.get(1).copied().flatten().map(|_| Squashed::Complement),
            "Clip" | "ReduceMax" | "ReduceMean" | "ReduceMin" | "ReduceProd" => first,
            "Max" | "Min" if all || number(1).is_some_and(|bound| (0.0..=1.0).contains(&bound)) => first,
            "Concat" if all && kinds.contains(&Some(Squashed::Complement)) => Some(Squashed::Softmax),
            "Concat" | "Mul" if all => first,
            _ if is_move(node) => first,
            _ => None,
        };
        found.extend(node.outputs.iter().filter_map(|name| Some((name.as_str(), kind?))));
    }
    found
}

/// The constants of one number, also after a cast.
fn scalars(graph: &Graph) -> HashMap<&str, f32> {
    let single = |tensor: &Tensor| match (tensor.dtype, &tensor.raw[..]) {
        (FLOAT32, &[a, b, c, d]) => Some(f32::from_le_bytes([a, b, c, d])),
        (INT64, bytes) => Some(i64::from_le_bytes(bytes.try_into().ok()?) as f32),
        _ => None,
    };
    let mut numbers: HashMap<_, _> = graph
        .initializers
        .iter()
        .filter_map(|tensor| Some((tensor.name.as_str(), single(tensor)?)))
        .collect();
    for node in &graph.nodes {
        let number = match (node.op.as_str(), &node.attributes[..]) {
            ("Constant", [value]) => value.float.or_else(|| value.tensor.as_deref().and_then(single)),
            ("Cast" | "CastLike", _) => node.inputs.first().and_then(|name| numbers.get(&**name).copied()),
            _ => None,
        };
        numbers.extend(node.outputs.first().map(String::as_str).zip(number));
    }
    numbers
}
