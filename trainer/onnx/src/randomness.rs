//! What a graph's random numbers become outside training: their means.
//!
//! The mean of a mask is not the mask of the mean. So a mask that is made by comparing uniform numbers with a
//! constant is first rewritten as a `Bernoulli`, whose mean is its probability. A hand-written dropout or
//! stochastic depth then does nothing in evaluation, as it does in its module.

use std::collections::HashMap;

use oarlock_engine::DType;

use crate::builder::Builder;
use crate::editor::{Editor, edit};
use crate::proto::{Graph, Node};
use crate::tensor::{FLOAT32, code_of};

/// Ops that can take a mask of floats as well as one of flags.
const MOVES: [&str; 7] = ["Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"];
/// How many nodes may lie between a mask and its use.
const LONGEST_WAY: usize = 8;

/// For each value, the nodes that read more of it than its shape or dtype.
type Readers<'a> = HashMap<&'a str, Vec<&'a Node>>;

fn readers(graph: &Graph) -> Readers<'_> {
    let mut readers = Readers::new();
    for node in graph.node.iter().filter(|node| !matches!(node.op_type.as_str(), "Shape" | "Size")) {
        let count = if node.op_type == "CastLike" { 1 } else { usize::MAX };
        node.reads().into_iter().take(count).for_each(|name| readers.entry(name).or_default().push(node));
    }
    readers
}

fn is_random(node: &Node) -> bool {
    node.op_type == "Bernoulli" || node.op_type.starts_with("Random")
}

/// Rewrites the masks so that their means are right. Training draws the same masks as before.
pub fn name_masks(graph: &mut Graph) {
    if !graph.node.iter().any(is_random) {
        return;
    }
    edit(graph, "mask", |editor| {
        let (graph, readers) = (editor.graph, readers(editor.graph));
        for node in graph.node.iter().filter(|node| node.op_type.starts_with("RandomUniform")) {
            name_mask(editor, &readers, node);
        }
    });
    edit(graph, "alpha", |editor| {
        for node in editor.graph.node.iter().filter(|node| node.op_type == "Add") {
            skip_alpha_dropout(editor, node);
        }
    });
    edit(graph, "flag", |editor| {
        let readers = readers(editor.graph);
        for node in editor.graph.node.iter().filter(|node| node.op_type == "Cast" && !casts_to_float(node)) {
            let copied = |&node: &&Node| {
                editor
                    .source(node, 0, "Identity")
                    .or(editor.source(node, 0, "Cast").filter(|it| casts_to_float(it)))
            };
            let mut way = std::iter::successors(Some(node), copied).take(LONGEST_WAY);
            if let (true, Some(to)) =
                (way.any(|node| editor.source(node, 0, "Bernoulli").is_some()), node.attribute("to"))
            {
                let mut uses = Vec::new();
                if to.i() == i64::from(code_of(DType::Bool))
                    && follow(editor, &readers, node, LONGEST_WAY, &mut uses).is_some()
                {
                    editor.builder.op("Identity", &[&node.input[0]]);
                    editor.replace(node);
                    use_as_factor(editor, uses);
                    continue;
                }
                // As a flag, any probability above 0 would be true. The likelier outcome is nearer the mark.
                let rounded = editor.builder.op("Round", &[&node.input[0]]);
                editor.builder.op_with("Cast", &[&rounded], "to", to.i());
                editor.replace(node);
            }
        }
    });
}

/// `nn.AlphaDropout` is `x * (mask * a) + ((mask - 1) * b + c)`, whose mean is not `x`. So it is left out
/// wherever the mask holds a probability, and no outcome.
fn skip_alpha_dropout(editor: &mut Editor, sum: &Node) -> Option<()> {
    let product = editor.source(sum, 0, "Mul")?;
    let factor = editor.source(product, 1, "Mul")?;
    let lowered = editor.source(editor.source(editor.source(sum, 1, "Add")?, 0, "Mul")?, 0, "Add")?;
    editor.source(editor.source(factor, 0, "Identity")?, 0, "Bernoulli")?;
    let (x, mask) = (&product.input[0], &factor.input[0]);
    (lowered.input.first() == Some(mask) && editor.scalar(lowered, 1) == Some(-1.0)).then(|| {
        let builder = &mut editor.builder;
        let (dropped, outcome) =
            (builder.op("Add", &[&sum.input[0], &sum.input[1]]), builder.op("Round", &[mask]));
        let is_drawn = builder.op("Equal", &[&outcome, mask]);
        builder.op("Where", &[&is_drawn, &dropped, x]);
        editor.replace(sum);
    })
}

fn casts_to_float(node: &Node) -> bool {
    node.attribute("to").is_some_and(|to| to.i() == i64::from(FLOAT32))
}

fn name_mask<'a>(editor: &mut Editor<'a>, readers: &Readers<'a>, uniform: &Node) -> Option<()> {
    let only_reader = |node: &Node| match readers.get(node.output.first()?.as_str())?[..] {
        [reader] => Some(reader),
        _ => None,
    };
    let (test, numbers) = (only_reader(uniform)?, uniform.output.first()?);
    let is_first = test.input.first() == Some(numbers);
    let bound = editor.scalar(test, usize::from(is_first))?;
    let (low, high) = (setting(uniform, "low", 0.0), setting(uniform, "high", 1.0));
    let below = ((bound - low) / (high - low)).clamp(0.0, 1.0);
    let (mask, chance) = match (test.op_type.as_str(), is_first) {
        ("Less" | "LessOrEqual", true) | ("Greater" | "GreaterOrEqual", false) => (test, below),
        ("Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual", _) => (test, 1.0 - below),
        ("Add", _) if (low, high) == (0.0, 1.0) && (0.0..=1.0).contains(&bound) => {
            (only_reader(test).filter(|node| node.op_type == "Floor")?, bound)
        }
        _ => return None,
    };
    let mut uses = Vec::new();
    if mask.op_type != "Floor" {
        follow(editor, readers, mask, LONGEST_WAY, &mut uses)?;
    }
    let chances = filled(&mut editor.builder, uniform, chance)?;
    editor.builder.op("Bernoulli", &[&chances]);
    editor.replace(mask);
    use_as_factor(editor, uses);
    Some(())
}

/// Rewrites the nodes that [`follow`] has collected, for a mask that now holds floats.
fn use_as_factor(editor: &mut Editor, uses: Vec<&Node>) {
    for node in uses {
        let is_zero = [1, 2].map(|branch| editor.scalar(node, branch) == Some(0.0));
        let (builder, flags) = (&mut editor.builder, node.input[0].as_str());
        let opposite = |builder: &mut Builder| {
            let one = builder.constant(&[], &[1.0]);
            builder.op("Sub", &[&one, flags])
        };
        match (node.op_type.as_str(), is_zero) {
            ("Not", _) => _ = opposite(builder),
            ("Where", [true, _]) => {
                let kept = opposite(builder);
                builder.op("Mul", &[&node.input[2], &kept]);
            }
            ("Where", _) => _ = builder.op("Mul", &[&node.input[1], flags]),
            ("Cast" | "CastLike", _) => _ = builder.op("Identity", &[flags]),
            _ => builder.nodes.push(node.clone()),
        }
        editor.replace(node);
    }
}

/// Collects the nodes that a mask goes through. `None` unless every way ends in a factor for floats.
fn follow<'a>(
    editor: &Editor<'a>,
    readers: &Readers<'a>,
    mask: &Node,
    room: usize,
    uses: &mut Vec<&'a Node>,
) -> Option<()> {
    let flags =
        mask.output.first().filter(|&name| editor.graph.output.iter().all(|output| output.name != *name))?;
    for &node in readers.get(flags.as_str())? {
        let (output, op) = (node.output.first()?, node.op_type.as_str());
        let zeroes = |branch| {
            editor.scalar(node, branch) == Some(0.0)
                && (editor.is_float(output) || editor.is_float(&node.input[branch]))
        };
        let ends = match op {
            "Cast" | "CastLike" => editor.is_float(output),
            "Where" => node.input.len() == 3 && (zeroes(1) || zeroes(2)),
            _ => false,
        };
        let keeps_flags =
            op == "Cast" && node.attribute("to").is_some_and(|to| to.i() == i64::from(code_of(DType::Bool)));
        if node.input.first() != Some(flags) || node.input[1..].contains(flags) {
            return None;
        } else if !ends {
            (MOVES.contains(&op) || op == "Not" || keeps_flags).then_some(())?;
            follow(editor, readers, node, room.checked_sub(1)?, uses)?;
        }
        uses.push(node);
    }
    Some(())
}

fn setting(node: &Node, name: &str, default: f32) -> f32 {
    node.attribute(name).map_or(default, |attribute| attribute.f())
}

/// A value that has the shape of the random node's, and this number everywhere.
fn filled(builder: &mut Builder, random: &Node, number: f32) -> Option<String> {
    let shape = match random.input.first() {
        Some(like) => builder.op("Shape", &[like]),
        None => builder.ints(&random.attribute("shape")?.ints),
    };
    let number = builder.constant(&[], &[number]);
    Some(builder.op("Expand", &[&number, &shape]))
}

/// Puts their means in the place of the random numbers, as evaluation does.
pub fn take_means(graph: &mut Graph) {
    if !graph.node.iter().any(is_random) {
        return;
    }
    edit(graph, "mean", |editor| {
        for node in editor.graph.node.iter().filter(|node| is_random(node)) {
            let middle = f32::midpoint(setting(node, "low", 0.0), setting(node, "high", 1.0));
            match node.op_type.as_str() {
                "Bernoulli" => node.input.first().map(|chances| editor.builder.op("Identity", &[chances])),
                "RandomNormal" | "RandomNormalLike" => {
                    filled(&mut editor.builder, node, setting(node, "mean", 0.0))
                }
                _ => filled(&mut editor.builder, node, middle),
            };
            editor.replace(node);
        }
    });
}
