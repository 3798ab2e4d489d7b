//! Telling whether a classifier's output is probabilities already.
//!
//! The losses take logits, so such an output must not go through a second sigmoid or softmax. The graph is
//! followed from each op that makes probabilities, for as long as the values must stay between 0 and 1.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use oarlock_engine::DType;

use crate::proto::{Graph, Node, Tensor};
use crate::reading::Closing;
use crate::tensor::dtype_of;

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

/// A value that is made of probabilities, and so is not negative.
#[derive(Clone, Copy)]
struct Bounded {
    by: Squashed,
    most: f32,
}

/// The op from which a value has its bounds.
#[derive(Clone, Copy, PartialEq)]
enum Squashed {
    Sigmoid,
    Softmax,
    /// One less such a value, beside which that value is a distribution.
    Complement,
}

/// How to get the logits of a model with this many `outputs` a row. `None` if it gives them itself.
pub fn find(graph: &Graph, outputs: usize) -> Result<Option<Closing>> {
    let (makers, output) = (graph.makers(), graph.first_output());
    // Shares that add up to 1 may round to a little more.
    let found = bounded_values(graph, &makers).remove(output).filter(|found| found.most <= 1.0 + 1e-6);
    let Some(Bounded { by, .. }) = found else { return Ok(None) };
    ensure!(
        outputs == 1 || by != Squashed::Sigmoid,
        "the model ends in a Sigmoid for each of {outputs} outputs, but a row has one class: export it without \
         the sigmoid, to train with cross-entropy"
    );
    let mut last = makers[output];
    while is_move(last) {
        last = makers[last.input[0].as_str()];
    }
    let can_undo = last.op_type == if outputs == 1 { "Sigmoid" } else { "Softmax" };
    Ok(Some(if can_undo { Closing::Undone(last.output[0].clone()) } else { Closing::Inverted }))
}

fn is_move(node: &Node) -> bool {
    let keeps_floats = node.op_type == "Cast" && !node.differentiable_inputs().is_empty();
    MOVES.contains(&node.op_type.as_str()) || keeps_floats
}

fn bounded_values<'a>(graph: &'a Graph, makers: &HashMap<&str, &Node>) -> HashMap<&'a str, Bounded> {
    let (mut found, numbers) = (HashMap::<_, Bounded>::new(), scalars(graph));
    for node in &graph.node {
        let bounded = |name: &String| found.get(name.as_str()).copied();
        let input = |at: usize| node.input.get(at).and_then(bounded);
        let number = |at: usize| numbers.get(node.input.get(at)?.as_str()).copied().filter(|&it| it >= 0.0);
        let source = node.input.first().and_then(|name| makers.get(name.as_str()));
        let combined = |combine: fn(f32, f32) -> f32| {
            let most = |at| input(at).map(|it| it.most).or(number(at));
            let mosts = (0..node.input.len()).map(most).collect::<Option<Vec<_>>>()?;
            Some(Bounded { most: mosts.into_iter().reduce(combine)?, ..input(0).or(input(1))? })
        };
        let is_made_of = |inputs: &[String], by| inputs.iter().filter_map(bounded).any(|it| it.by == by);
        let is_one_plus_exp = |at: usize| {
            let sum = node.input.get(at).and_then(|name| makers.get(name.as_str()));
            sum.is_some_and(|sum| {
                let has_one = sum.input.iter().any(|name| numbers.get(name.as_str()) == Some(&1.0));
                let mut terms = sum.input.iter().filter_map(|name| makers.get(name.as_str()));
                sum.op_type == "Add" && has_one && terms.any(|term| term.op_type == "Exp")
            })
        };
        let whole = |by| Some(Bounded { by, most: 1.0 });
        let result = match node.op_type.as_str() {
            "Sigmoid" => whole(Squashed::Sigmoid),
            // A sigmoid that is written out, as `1 / (1 + exp(-z))`.
            "Reciprocal" if is_one_plus_exp(0) => whole(Squashed::Sigmoid),
            "Div" if number(0) == Some(1.0) && is_one_plus_exp(1) => whole(Squashed::Sigmoid),
            "Softmax" => whole(Squashed::Softmax),
            "Exp" if source.is_some_and(|it| it.op_type == "LogSoftmax") => whole(Squashed::Softmax),
            "Sub" if number(0) == Some(1.0) => {
                input(1).filter(|it| it.most <= 1.0).and(whole(Squashed::Complement))
            }
            "Add" | "Sum" => combined(|a, b| a + b),
            "Mul" => combined(|a, b| a * b),
            "Div" if input(1).is_none() => combined(|a, b| a / b),
            "Concat" if is_made_of(&node.input, Squashed::Complement) => {
                combined(f32::max).map(|it| Bounded { by: Squashed::Softmax, ..it })
            }
            "Concat" | "Max" | "Min" => combined(f32::max),
            "Clip" | "ReduceMax" | "ReduceMean" | "ReduceMin" => input(0),
            "AveragePool" | "GlobalAveragePool" | "GlobalMaxPool" | "MaxPool" => input(0),
            "GatherElements" | "GatherND" | "TopK" => input(0),
            "CumProd" | "ReduceProd" => input(0).filter(|it| it.most <= 1.0),
            // A mixture of experts weighs their probabilities by a softmax.
            "ReduceSum"
                if source
                    .is_some_and(|it| it.op_type == "Mul" && is_made_of(&it.input, Squashed::Softmax)) =>
            {
                input(0)
            }
            _ if is_move(node) => input(0),
            _ => None,
        };
        found.extend(node.output.iter().filter_map(|name| Some((name.as_str(), result?))));
    }
    found
}

/// The constants of one number, also after a cast.
pub fn scalars(graph: &Graph) -> HashMap<&str, f32> {
    let single = |tensor: &Tensor| match (dtype_of(tensor.data_type).ok()?, &tensor.raw_data[..]) {
        (DType::F32, &[a, b, c, d]) => Some(f32::from_le_bytes([a, b, c, d])),
        (DType::I64, bytes) => Some(i64::from_le_bytes(bytes.try_into().ok()?) as f32),
        _ => None,
    };
    let mut numbers: HashMap<_, _> =
        graph.initializer.iter().filter_map(|tensor| Some((tensor.name.as_str(), single(tensor)?))).collect();
    for node in &graph.node {
        let number = match (node.op_type.as_str(), &node.attribute[..]) {
            ("Constant", [value]) => {
                value.f.or(value.i.map(|whole| whole as f32)).or_else(|| value.t.as_deref().and_then(single))
            }
            ("Cast" | "CastLike", _) => node.input.first().and_then(|name| numbers.get(&**name).copied()),
            _ => None,
        };
        numbers.extend(node.output.first().map(String::as_str).zip(number));
    }
    numbers
}
