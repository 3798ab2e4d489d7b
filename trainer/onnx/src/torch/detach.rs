//! Where the module stops a gradient: `detach()`, and blocks under `torch.no_grad()`.

use std::collections::HashSet;

use super::record::{Frame, Record, is_detached, stem};
use super::trace::{Call, Slot, Trace};
use crate::problems::Problems;
use crate::proto::Node;
use crate::reading::Detached;

const UNCLEAR: &str = "the exporter's optimizer has blurred where detach() or no_grad() stops the gradient \
    (export with optimize=False)";

pub fn find(trace: &Trace, problems: &mut Problems) -> Detached {
    let mut slots: Vec<_> = under_no_grad(trace).flat_map(|node| trace.learning_slots(node)).collect();
    for call in &trace.calls {
        match of_call(trace, call) {
            Some(found) => slots.extend(found),
            None => problems.add(call.nodes[0].describe(), UNCLEAR),
        }
    }
    // The optimizer computes `f(x)` and `f(x.detach())` once, which gives both the gradient of one.
    let merged = trace.calls.iter().filter(|call| !slots.is_empty() && !trace.merged_reads(call).is_empty());
    for call in merged.chain(lost_without_trace(trace)) {
        problems.add(call.nodes[0].describe(), UNCLEAR);
    }
    if trace.origins.is_script {
        slots.extend(trace.nodes.iter().filter_map(|node| straight_through(trace, node)));
    }
    let mut detached = Detached::new();
    for slot in slots {
        detached.entry(slot.node.output[0].clone()).or_default().insert(slot.position);
    }
    detached
}

/// `None` if the call read a detached value, and it is not clear which of its inputs that has become.
fn of_call<'a>(trace: &Trace<'a>, call: &Call<'a>) -> Option<Vec<Slot<'a>>> {
    let is_dropped = |name: &str| is_detached(name) && trace.is_gone(name);
    let operands: HashSet<_> = call.record.operands().collect();
    if is_detached(call.record.function()) {
        return Some(call.slots.clone());
    } else if call.slots.is_empty() || !operands.iter().any(|name| is_dropped(name)) {
        return Some(Vec::new());
    } else if operands.iter().all(|name| is_dropped(name) || stem(name) == "sym_size_int") {
        return Some(call.slots.clone());
    }
    if let Some(arguments) = arguments_in_order(call) {
        let is_stopped = |slot: &Slot| is_dropped(arguments[slot.position].trim_start_matches('%'));
        return Some(call.slots.iter().copied().filter(is_stopped).collect());
    }
    // What is left when the named values are set aside must be the detached ones, and all of them.
    let strangers = trace.strangers(call);
    let values: HashSet<_> = strangers.iter().map(|slot| slot.value()).collect();
    let gone: Vec<_> = operands.iter().filter(|name| trace.is_gone(name)).collect();
    (gone.iter().all(|name| is_detached(name)) && gone.len() == values.len()).then_some(strangers)
}

/// The call's arguments, if it is one node that has them as its inputs in the same order.
fn arguments_in_order<'a>(call: &Call<'a>) -> Option<Vec<&'a str>> {
    const FUNCTIONS: [&str; 13] = [
        "add", "bmm", "cat", "div", "linear", "matmul", "maximum", "minimum", "mm", "mul", "pow", "sub",
        "where",
    ];
    let ([node], arguments) = (&call.nodes[..], call.record.positional()) else { return None };
    // Of a linear layer on more than two axes, the product and the sum are two nodes.
    let is_whole = call.record.function() != "linear" || node.op_type == "Gemm";
    let fits = FUNCTIONS.contains(&call.record.function()) && node.input.len() <= arguments.len();
    (fits && is_whole).then_some(arguments)
}

/// Of `x.detach().clone()` the optimizer leaves only the name `clone`, and the line of code.
fn lost_without_trace<'a, 'b>(trace: &'b Trace<'a>) -> impl Iterator<Item = &'b Call<'a>> {
    let shows_detach = |node: &&Node| {
        Record::of(node).is_some_and(|record| is_detached(record.name) || record.operands().any(is_detached))
    };
    let explained: HashSet<_> = trace.graph.node.iter().filter(shows_detach).flat_map(Frame::all).collect();
    let is_unexplained = move |frame: Frame| frame.code.contains(".detach(") && !explained.contains(&frame);
    let suspects = trace.calls.iter().filter(|call| !trace.strangers(call).is_empty());
    suspects.filter(move |call| Frame::all(call.nodes[0]).any(&is_unexplained))
}

/// PyTorch traces a block under `no_grad` as a function of its own, whose generated code is then the source
/// of its nodes. It does the same for `autocast`, but there it numbers the function's arguments.
fn under_no_grad<'a, 'b>(trace: &'b Trace<'a>) -> impl Iterator<Item = &'a Node> + 'b {
    let block_of = |node: &'a Node| {
        let frame = Frame::of(node).filter(|frame| frame.code.contains("torch.ops."))?;
        Some((frame.place.strip_prefix("<eval_with_key>")?.split('"').next()?, frame.code))
    };
    let is_numbered = |word: &str| stem(word).strip_prefix("arg").is_some_and(|n| n.parse::<u32>().is_ok());
    let blocks = trace.graph.node.iter().filter_map(block_of);
    let autocast = blocks.filter(|(_, code)| code.split(['(', ')', '[', ']', ',', ' ']).any(is_numbered));
    let autocast: HashSet<_> = autocast.map(|(block, _)| block).collect();
    // A module that was itself generated has no other source.
    let has_source = trace.nodes.iter().any(|node| Frame::of(node).is_some() && block_of(node).is_none());
    let is_inside = move |node: &&'a Node| block_of(node).is_some_and(|(block, _)| !autocast.contains(block));
    trace.nodes.iter().copied().filter(move |node| has_source && is_inside(node))
}

/// `dynamo=False` drops `detach()` unnoted, but `x + (y - x)` is only ever written with the difference detached.
fn straight_through<'a>(trace: &Trace<'a>, node: &'a Node) -> Option<Slot<'a>> {
    let ("Add", [_, _]) = (node.op_type.as_str(), &node.input[..]) else { return None };
    trace.learning_slots(node).find(|slot| {
        let other = &node.input[1 - slot.position];
        let is_difference = |maker: &Node| {
            maker.op_type == "Sub" && matches!(&maker.input[..], [y, x] if x == other && y != other)
        };
        trace.maker(slot.value()).is_some_and(is_difference)
    })
}
