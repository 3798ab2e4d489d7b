//! Which of a graph's outputs is trained, which is predicted, and which are served.

use std::collections::HashSet;

use anyhow::Result;
use oarlock_messages::{ensure_usage, listed};

use crate::builder::Builder;
use crate::graph::shown;
use crate::proto::{Graph, Node};

/// An output of this name is the model's loss.
pub const LOSS: &str = "loss";

/// Makes the loss the first output, which is the one that is trained. False if there is no loss.
pub fn put_loss_first(graph: &mut Graph) -> bool {
    let position = graph.output.iter().position(|output| output.name == LOSS);
    position.inspect(|&position| graph.output[..=position].rotate_right(1)).is_some()
}

/// Leaves the graph only this output.
pub fn keep_only(graph: &mut Graph, name: &str) -> Result<()> {
    let names = || graph.output.iter().map(|output| &output.name);
    ensure_usage!(
        names().any(|own| own == name),
        "--output: the model has no output {}; it has {}",
        shown(name),
        listed(names())
    );
    graph.output.retain(|output| output.name == name);
    release_shapes(graph);
    Ok(())
}

/// Takes out the loss, and all that only it reads, unless it is the only output. A server has no labels.
pub fn drop_loss(graph: &mut Graph) {
    if graph.output.iter().all(|output| output.name == LOSS) {
        return;
    }
    graph.output.retain(|output| output.name != LOSS);
    release_shapes(graph);
    let needed = graph.needed_for(graph.output.iter().map(|output| output.name.as_str()));
    let needed: HashSet<String> = needed.into_iter().map(str::to_owned).collect();
    graph.node.retain(|node| node.output.iter().any(|name| needed.contains(name)));
    graph.initializer.retain(|tensor| needed.contains(&tensor.name));
    graph.input.retain(|input| needed.contains(&input.name));
    graph.value_info.retain(|value| needed.contains(&value.name));
}

/// Frees the outputs of the inputs of which they read only the shape. PyTorch's exporter takes the batch size from
/// any input, which may well be a label.
fn release_shapes(graph: &mut Graph) {
    let outputs = graph.output.iter().map(|output| output.name.as_str());
    let read =
        graph.reached_from(outputs, |node| if node.op_type == "Shape" { Vec::new() } else { node.reads() });
    let (kept, unread): (Vec<_>, Vec<_>) =
        graph.fed_inputs().into_iter().partition(|it| read.contains(&*it.name));
    let Some(kept) = kept.first().filter(|_| !unread.is_empty()) else { return };
    let mut builder = Builder::new(graph, "shape");
    let (shape, first) = (builder.op("Shape", &[&kept.name]), builder.ints(&[0]));
    let rows = builder.op("Gather", &[&shape, &first]);
    let mut replace = |node: &Node| {
        let input =
            unread.iter().find(|it| node.op_type == "Shape" && node.input.first() == Some(&it.name))?;
        let dims = input.dims()?;
        let bound = |name: &str, absent: usize| match node.attribute(name).map(|attribute| attribute.i()) {
            Some(at) => {
                (if at < 0 { at + dims.len() as i64 } else { at }).clamp(0, dims.len() as i64) as usize
            }
            None => absent,
        };
        let axes = bound("start", 0)..bound("end", dims.len());
        let sizes = axes.clone().filter(|&axis| axis > 0).map(|axis| Some(dims[axis].fixed()? as i64));
        let sizes = sizes.collect::<Option<Vec<_>>>()?;
        let mut parts: Vec<String> = axes.contains(&0).then(|| rows.clone()).into_iter().collect();
        parts.extend((!sizes.is_empty()).then(|| builder.ints(&sizes)));
        let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
        (!parts.is_empty()).then(|| builder.op_with("Concat", &parts, "axis", 0))
    };
    let replacements: Vec<Option<String>> = graph.node.iter().map(&mut replace).collect();
    for (node, replacement) in graph.node.iter_mut().zip(replacements) {
        if let Some(replacement) = replacement {
            (node.op_type, node.input, node.attribute) =
                ("Identity".to_owned(), vec![replacement], Vec::new());
        }
    }
    graph.node.splice(..0, builder.nodes);
}
