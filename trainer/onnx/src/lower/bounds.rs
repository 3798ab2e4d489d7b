//! The values that a node's indices may take, so that data can be checked before it is run.

use oarlock_engine::DType;

use super::lowering::Lowering;
use super::value::Value;
use crate::graph::shown;
use crate::proto::Node;
use crate::reading::Rule;

/// What a node allows in one of its inputs.
pub struct Bounds {
    /// The position of that input.
    pub input: usize,
    /// For each of its elements in turn, and then again from the first, the entries that it chooses among.
    lens: Vec<usize>,
    /// Whether a negative index counts from the end.
    wraps: bool,
    /// An index that is allowed although it chooses nothing.
    ignored: Option<i64>,
    /// What a message calls an index, and its words before and after the number of entries.
    words: (&'static str, String, &'static str),
}

impl Bounds {
    /// The position of the first index that is out of range, and why it is.
    pub fn first_outside(&self, indices: &[i64]) -> Option<(usize, String)> {
        let is_outside = |(&index, &len): (&i64, &usize)| {
            let least = if self.wraps { -(len as i64) } else { 0 };
            !(least..len as i64).contains(&index) && Some(index) != self.ignored
        };
        let at = indices.iter().zip(self.lens.iter().cycle()).position(is_outside)?;
        let ((noun, owner, entries), len) = (&self.words, self.lens[at % self.lens.len()]);
        Some((at, format!("the {noun} {} is out of range: {owner} {len} {entries}", indices[at])))
    }
}

impl Lowering<'_> {
    /// For a node that has been lowered. `None` if it takes no indices.
    pub fn bounds(&self, node: &Node) -> Option<Bounds> {
        let value = |at: usize| self.value(node.input.get(at)?);
        let rule = node.output.first().and_then(|name| self.reading.rules.get(name));
        let is_embedding = matches!(rule, Some(Rule::Embedding { .. }));
        // A node that the trained output does not need was never lowered, and may make no sense.
        self.value(node.output.first()?)?;
        let (x, setting) = (value(0)?, |name| node.attribute(name).map_or(0, |attribute| attribute.i()));
        let (input, axes) = match node.op_type.as_str() {
            "Gather" | "GatherElements" | "ScatterElements" => {
                x.axis(setting("axis")).ok().map(|axis| (1, axis..axis + 1))?
            }
            "GatherND" | "ScatterND" => {
                let shared = usize::try_from(setting("batch_dims")).ok()?;
                (1, shared..shared + value(1)?.shape().last()?)
            }
            "OneHot" | "Equal" if rule == Some(&Rule::FromStart) => (0, 0..0),
            _ if node.is_loss() && !value(1)?.dtype().is_float() => (1, 1..2),
            _ => return None,
        };
        // A mask stands in for the positions that it selects.
        value(input).filter(|indices| indices.dtype() != DType::Bool)?;
        // Where rows meet, an axis may have the size of a trial's batch.
        if self.whole_rows.is_some() && (!is_embedding || x.has_rows()) {
            return None;
        }
        let lens = match node.op_type.as_str() {
            "OneHot" => vec![value(1).and_then(Value::single)?.float().ok()? as usize],
            "Equal" => vec![*value(1)?.shape().last()?],
            _ => x.shape().get(axes.clone())?.to_vec(),
        };
        let is_flattened = axes.len() == 1 && x.rows().axis() == Some(axes.start);
        let words = match is_embedding && !x.has_rows() && axes.start == 0 {
            true => ("id", format!("the embedding {} has", shown(&node.input[0])), "rows"),
            false if node.is_loss() => ("label", "the loss has".to_owned(), "classes"),
            false => ("id", format!("{} chooses among", node.describe()), "entries"),
        };
        let from_start = is_embedding || is_flattened || node.is_loss() || rule == Some(&Rule::FromStart);
        let ignored = node.attribute("ignore_index").map(|index| index.i());
        Some(Bounds { input, lens, wraps: !from_start, ignored, words })
    }
}
