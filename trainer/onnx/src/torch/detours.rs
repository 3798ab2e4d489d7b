//! Plain functions that the exporters write by way of a dtype or an op that is not supported.

use oarlock_engine::DType;

use super::record::Record;
use crate::editor::Editor;
use crate::proto::{DataType, Node};

pub fn rewrite(editor: &mut Editor) {
    for node in &editor.graph.node {
        match node.op_type.as_str() {
            "IsInf" => infinity_test(editor, node),
            "Cast" => narrow_range(editor, node),
            "SequenceAt" => stacked_part(editor, node),
            _ => None,
        };
    }
}

fn casts_to(cast: &Node, dtypes: &[DataType]) -> bool {
    cast.attribute("to").is_some_and(|to| dtypes.iter().any(|&dtype| dtype as i64 == to.i()))
}

/// `dynamo=False` widens a value to float64 only to ask whether it is infinite.
fn infinity_test(editor: &mut Editor, test: &Node) -> Option<()> {
    let x =
        editor.source(test, 0, "Cast").filter(|cast| casts_to(cast, &[DataType::Double]))?.input.first()?;
    let input = vec![editor.builder.cast(x, DType::F32)];
    editor.builder.nodes.push(Node { input, ..test.clone() });
    editor.replace(test);
    Some(())
}

/// `eye` compares two ranges of the narrowest dtype that holds them.
fn narrow_range(editor: &mut Editor, cast: &Node) -> Option<()> {
    editor
        .source(cast, 0, "Range")
        .filter(|_| casts_to(cast, &[DataType::Uint8, DataType::Int8, DataType::Int16]))?;
    let output = cast.output.first()?;
    // Arithmetic would wrap around in the narrow dtype.
    let readers = |name: &'_ String| {
        editor.graph.node.iter().filter(|node| node.input.contains(name)).collect::<Vec<_>>()
    };
    let compares = |node: &&Node| node.op_type == "Equal";
    let leads_to_comparisons = |node: &&Node| {
        compares(node)
            || (node.op_type == "Unsqueeze" && node.output.iter().flat_map(readers).all(|it| compares(&it)))
    };
    let own = readers(output);
    own.iter().all(leads_to_comparisons).then(|| {
        editor.builder.cast(&cast.input[0], DType::I64);
        editor.replace(cast);
        // These are written again, so that the file no longer declares their old dtype.
        for reshaped in own.into_iter().filter(|node| !compares(node)) {
            editor.builder.nodes.push(reshaped.clone());
            editor.replace(reshaped);
        }
    })
}

/// `hstack` and `vstack` map a graph over their parts, which gives each at least one or two axes.
fn stacked_part(editor: &mut Editor, pick: &Node) -> Option<()> {
    let map = editor.source(pick, 0, "SequenceMap")?;
    let rank = match Record::of(map)?.function() {
        "atleast_1d" => 1,
        "atleast_2d" => 2,
        _ => return None,
    };
    let position = editor.scalar(pick, 1).filter(|&position| position >= 0.0)?;
    let part = editor.source(map, 0, "SequenceConstruct")?.input.get(position as usize)?;
    let ones = editor.builder.ints(&[1; 2][..rank]);
    editor.builder.op("Expand", &[part, &ones]);
    // The map's notes tell which of the parts were detached.
    editor.replace(&Node { metadata_props: map.metadata_props.clone(), ..pick.clone() });
    Some(())
}
