//! The `dynamo` exporter's note on a node: the call in PyTorch's own graph that it stands for.

use crate::graph::lookup;
use crate::proto::{Graph, Node};

pub const CALL: &str = "pkg.torch.onnx.fx_node";
const STACK: &str = "pkg.torch.onnx.stack_trace";

/// `%sum_1 : [num_users=1] = call_function[target=torch.ops.aten.sum.default](args = (%x, [1]), kwargs = {})`
///
/// A call that takes several nodes is noted on each.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// The name of the result: `sum_1`.
    pub name: &'a str,
    /// The function and its overload: `sum.default`.
    pub target: &'a str,
    arguments: &'a str,
}

impl<'a> Record<'a> {
    pub fn of(node: &'a Node) -> Option<Self> {
        let (name, rest) = lookup(&node.metadata_props, CALL)?.strip_prefix('%')?.split_once(' ')?;
        let (target, arguments) = rest.split_once("target=")?.1.split_once("](args = ")?;
        Some(Self { name, target: target.trim_start_matches("torch.ops.aten."), arguments })
    }

    /// Without the overload: `sum`.
    pub fn function(self) -> &'a str {
        self.target.split('.').next().unwrap_or_default()
    }

    /// The positional arguments as they are written, with lists flattened.
    pub fn positional(self) -> Vec<&'a str> {
        let list = self.arguments.split("kwargs =").next().unwrap_or_default();
        let bare = |text: &'a str| text.trim_matches(['(', ')', '[', ']', ' ']);
        list.split(',').map(bare).filter(|text| !text.is_empty()).collect()
    }

    /// The names of the values that the call reads.
    pub fn operands(self) -> impl Iterator<Item = &'a str> {
        let name = |text: &'a str| text.split(|c: char| !c.is_alphanumeric() && c != '_').next();
        self.arguments.split('%').skip(1).filter_map(name)
    }
}

/// A frame of the Python code that made a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame<'a> {
    /// The file and the line's number.
    pub place: &'a str,
    pub code: &'a str,
}

impl<'a> Frame<'a> {
    /// From the outermost on.
    pub fn all(node: &'a Node) -> impl Iterator<Item = Self> {
        let frames = lookup(&node.metadata_props, STACK).unwrap_or_default().split("File \"");
        let frames = frames.filter_map(|frame| frame.split_once('\n'));
        frames.map(|(place, code)| Self { place, code: code.split('#').next().unwrap_or_default().trim() })
    }

    /// The innermost.
    pub fn of(node: &'a Node) -> Option<Self> {
        Self::all(node).last()
    }
}

/// Takes the folders of the exporting machine out of the nodes' notes, as runs and their exports get shared.
pub fn drop_paths(graph: &mut Graph) {
    graph.visit_nodes(&mut |node| {
        if str::from_utf8(&node.doc_string).is_ok_and(|text| text.contains(".py")) {
            node.doc_string.clear();
        }
        for entry in node.metadata_props.iter_mut().filter(|entry| entry.key == STACK) {
            let without_folder = |line: &str| match line.trim_start().strip_prefix("File \"") {
                Some(place) => format!("File \"{}", place.rsplit(['/', '\\']).next().unwrap_or_default()),
                None => line.to_owned(),
            };
            entry.value = entry.value.lines().map(without_folder).collect::<Vec<_>>().join("\n");
        }
    });
}

/// A value's name without its number, which leaves the function that made it: `permute` of `permute_3`.
pub fn stem(name: &str) -> &str {
    match name.rsplit_once('_') {
        Some((stem, number)) if number.parse::<u32>().is_ok() => stem,
        _ => name,
    }
}

/// Whether the value was made by a function that only moves elements, and repeats none.
pub fn is_rearranged(name: &str) -> bool {
    const FUNCTIONS: &str = "_to_copy _unsafe_view alias clone contiguous flatten lift_fresh_copy numpy_t \
        permute reshape select slice squeeze t to transpose type_as unsqueeze view";
    FUNCTIONS.split(' ').any(|function| function == stem(name))
}

pub fn is_detached(name: &str) -> bool {
    matches!(stem(name), "detach" | "detach_" | "detach_copy")
}
