//! `nn.EmbeddingBag`, which both exporters write as a loop over the bags.
//!
//! With ids of the shape `[batch, length]`, the bags' offsets are a `Range`. The loop is then a lookup and a
//! reduction, and is rewritten as those.

use oarlock_engine::DType;

use super::record::Record;
use crate::editor::Editor;
use crate::proto::{Attribute, AttributeType, Node};

/// From this opset on, every reduction takes its axes as an input.
const AXES_AS_INPUT: i64 = 18;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Sum,
    Mean,
    Max,
}

/// The names are those of values in the graph.
struct Bags<'a> {
    table: &'a str,
    /// All bags' ids, end to end.
    ids: &'a str,
    /// A factor for each id.
    factors: Option<&'a str>,
    /// The `Range` of the bags' offsets.
    offsets: &'a Node,
    mode: Mode,
    /// The id that does not count.
    padding: Option<i64>,
}

pub fn is_bag(record: Record) -> bool {
    matches!(record.function(), "embedding_bag" | "_embedding_bag" | "_embedding_bag_forward_only")
}

pub fn rewrite(editor: &mut Editor, opset: i64) {
    for node in &editor.graph.node {
        let bags = match node.op_type.as_str() {
            "ConcatFromSequence" => of_dynamo(editor, node),
            "Loop" => of_script(editor, node),
            _ => None,
        };
        if let Some(bags) =
            bags.filter(|bags| editor.scalar(bags.offsets, 0) == Some(0.0) && bags.offsets.input.len() == 3)
        {
            bags.build(editor, opset);
            editor.replace(node);
        }
    }
}

fn of_dynamo<'a>(editor: &Editor<'a>, last: &'a Node) -> Option<Bags<'a>> {
    let record = Record::of(last).filter(|&record| is_bag(record))?;
    let arguments = record.positional();
    let argument = |at: usize| arguments.get(at).copied();
    let own = |op: &'static str| {
        editor.graph.node.iter().filter(move |node| {
            node.op_type == op && Record::of(node).is_some_and(|it| it.name == record.name)
        })
    };
    let lookup = own("Gather").next()?;
    let [table, ids] = &lookup.input[..] else { return None };
    let factors = match argument(6) {
        None | Some("None") => None,
        Some(_) => Some(
            own("Mul").find(|product| product.input.first() == lookup.output.first())?.input.get(1)?.as_str(),
        ),
    };
    let mode =
        *[Mode::Sum, Mode::Mean, Mode::Max].get(argument(4).map_or(Ok(0), str::parse::<usize>).ok()?)?;
    let padding = argument(8).and_then(|id| id.parse().ok()).filter(|&id: &i64| id >= 0);
    // The optimizer merges equal ranges, but then shows plainly what the loop counts.
    let counted = || {
        let goes_on = editor.source(editor.source(last, 0, "Loop")?, 1, "Less")?;
        editor.source(editor.source(goes_on, 1, "Size")?, 0, "Range")
    };
    let offsets = editor.maker(argument(2)?.strip_prefix('%')?, "Range").or_else(counted)?;
    (argument(7) != Some("True")).then_some(Bags { table, ids, factors, offsets, mode, padding })
}

fn of_script<'a>(editor: &Editor<'a>, looped: &'a Node) -> Option<Bags<'a>> {
    let body = looped.attribute("body")?.g.as_deref()?;
    let nodes: Vec<_> =
        body.node.iter().filter(|node| !matches!(node.op_type.as_str(), "Constant" | "Cast")).collect();
    let ops: Vec<_> = nodes.iter().map(|node| node.op_type.as_str()).collect();
    let input = |node: usize| nodes[node].input.first().map(String::as_str);
    let (factors, reduction) =
        match ops.strip_prefix(&["Gather", "Gather", "Unsqueeze", "Unsqueeze", "Slice", "Gather"])? {
            [reduction] => (None, *reduction),
            ["Slice", "Unsqueeze", "Mul", reduction] => (Some(input(6)?), *reduction),
            _ => return None,
        };
    let mode = match reduction {
        "ReduceSum" => Mode::Sum,
        "ReduceMean" => Mode::Mean,
        "ReduceMax" => Mode::Max,
        _ => return None,
    };
    let offsets = editor.source(editor.maker(input(0)?, "Concat")?, 0, "Range")?;
    Some(Bags { table: input(5)?, ids: input(4)?, factors, offsets, mode, padding: None })
}

impl Bags<'_> {
    fn build(&self, editor: &mut Editor, opset: i64) {
        let builder = &mut editor.builder;
        let (one, count) = (builder.ints(&[1]), builder.op("Shape", &[&self.offsets.output[0]]));
        let length = builder.op("Reshape", &[&self.offsets.input[2], &one]);
        let length = builder.cast(&length, DType::I64);
        let [shape, columns] = [vec![&*count, &length], vec![&*count, &length, &one]]
            .map(|sizes| builder.op_with("Concat", &sizes, "axis", 0));
        let ids = builder.op("Reshape", &[self.ids, &shape]);
        let mut rows = builder.op("Gather", &[self.table, &ids]);
        if let Some(factors) = self.factors {
            let factors = builder.op("Reshape", &[factors, &columns]);
            rows = builder.op("Mul", &[&rows, &factors]);
        }
        let mut counted = builder.cast(&length, DType::F32);
        if let Some(padding) = self.padding {
            let (ids, padding) = (builder.op("Reshape", &[self.ids, &columns]), builder.ints(&[padding]));
            let ids = builder.cast(&ids, DType::I64);
            let is_padding = builder.op("Equal", &[&ids, &padding]);
            let neutral =
                builder.constant(&[], &[if self.mode == Mode::Max { f32::NEG_INFINITY } else { 0.0 }]);
            rows = builder.op("Where", &[&is_padding, &neutral, &rows]);
            let counts = builder.op("Not", &[&is_padding]);
            let counts = builder.cast(&counts, DType::F32);
            counted = builder.op_with("ReduceSum", &[&counts, &one], "keepdims", 0);
        }
        if self.mode != Mode::Max {
            let sum = builder.op_with("ReduceSum", &[&rows, &one], "keepdims", 0);
            if self.mode == Mode::Mean {
                let least = builder.constant(&[], &[1.0]);
                let divisor = builder.op("Max", &[&counted, &least]);
                builder.op("Div", &[&sum, &divisor]);
            }
            return;
        }
        let largest = builder.op_with(
            "ReduceMax",
            &[&*rows, &one][..1 + usize::from(opset >= AXES_AS_INPUT)],
            "keepdims",
            0,
        );
        if let Some(node) = builder.nodes.last_mut().filter(|_| opset < AXES_AS_INPUT) {
            node.attribute.push(Attribute {
                name: "axes".to_owned(),
                r#type: AttributeType::Ints.into(),
                ints: vec![1],
                ..Attribute::default()
            });
        }
        // A bag of padding alone gives zeros.
        let (has_ids, zero) = (builder.cast(&counted, DType::Bool), builder.constant(&[], &[0.0]));
        builder.op("Where", &[&has_ids, &largest, &zero]);
    }
}
