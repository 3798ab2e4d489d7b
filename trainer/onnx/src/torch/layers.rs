//! What the exporters do to pooling, norms of images and recurrent layers.

use super::record::{Frame, Record};
use crate::proto::Node;

/// The option of the node's layer that the exporter has dropped, if there is one.
pub fn dropped_option(node: &Node) -> Option<&'static str> {
    let record = Record::of(node)?;
    let arguments = record.positional();
    match (record.function(), node.op_type.as_str()) {
        // The divisor follows the two flags, and nothing else does.
        ("avg_pool2d", "AveragePool") => match arguments[..] {
            [.., "True" | "False", divisor] if divisor.parse::<i64>().is_ok() => {
                Some("the exporter drops a pooling's divisor_override (multiply the mean instead)")
            }
            _ => None,
        },
        ("instance_norm", "InstanceNormalization" | "BatchNormalization") => arguments
            .get(3)
            .is_some_and(|mean| *mean != "None")
            .then_some("instance norm with track_running_stats=True is not supported"),
        ("lstm", "LSTM") => record
            .operands()
            .any(|name| name.contains("weight_hr_l"))
            .then_some("the exporter drops an LSTM's proj_size"),
        _ => None,
    }
}

/// Whether the node reads this value as a weight that the exporter has put together from the module's own:
/// a recurrent layer's, with its gates in ONNX's order and its directions stacked.
pub fn reads_gates(node: &Node, value: &str) -> bool {
    let mut positions = (0..node.input.len()).filter(|&position| node.input[position] == value);
    matches!(node.op_type.as_str(), "GRU" | "LSTM" | "RNN")
        && positions.all(|position| matches!(position, 1..=3))
}

/// Whether the node is the scale or shift of a group norm, whose parameters the exporter only reshapes.
pub fn ends_group_norm(node: &Node) -> bool {
    Record::of(node).is_some_and(|record| record.function() == "group_norm")
}

/// Adaptive max pooling to one element is exported as `amax`, which would share the gradient of a tie.
pub fn is_adaptive_max(node: &Node) -> bool {
    Frame::of(node).is_some_and(|frame| frame.code.contains("adaptive_max_pool"))
}
