//! `dynamo=False` writes `x[i, j]` as a gather from the flattened axes at `j + i * width`. A negative `j` would
//! then land in the line before, where PyTorch counts it from the end of its own line.

use crate::editor::Editor;
use crate::limits::RANK;

pub fn rewrite(editor: &mut Editor) {
    for gather in editor.graph.node.iter().filter(|node| node.op_type == "Gather") {
        let flattened = editor.source(gather, 0, "Flatten").and_then(|node| node.attribute("axis"));
        let indices = flattened.map_or(0, |axis| axis.i().clamp(0, RANK as i64));
        // Each further index adds one sum, around that of the later indices.
        let mut next = editor.source(gather, 1, "Add");
        for _ in 1..indices {
            let Some(sum) = next else { break };
            let Some(width) = editor.source(sum, 1, "Mul").and_then(|product| product.input.get(1)) else {
                break;
            };
            let (builder, within) = (&mut editor.builder, sum.input[0].as_str());
            let zero = builder.ints(&[0]);
            let (is_negative, wrapped) =
                (builder.op("Less", &[within, &zero]), builder.op("Add", &[within, width]));
            let from_start = builder.op("Where", &[&is_negative, &wrapped, within]);
            builder.op("Add", &[&from_start, &sum.input[1]]);
            editor.replace(sum);
            next = editor.source(sum, 0, "Add");
        }
    }
}
