//! Each invariant is broken in turn, and types are followed through a graph.

use super::toys::{floats, op_lines, parse, parse_typed, schemas};
use crate::{Graph, Invariant, Node, OpId, World};

#[track_caller]
fn assert_fault(graph: &Graph, invariant: Invariant, message: &str) {
    let faults = graph.faults(&schemas());
    let found: Vec<_> = faults.iter().map(|fault| (fault.invariant, fault.message.as_str())).collect();
    assert_eq!(found, [(invariant, message)]);
}

#[test]
fn a_broken_structure_gives_the_invariant_and_the_node() {
    use Invariant::{Acyclic, Places, Schemas, Writers};
    let cases = [
        (
            "_ = same (x#0/0) => (a#0/1)",
            Places,
            "op0 (same): it runs on place 0, but uses `a` (version 0 on place 1)",
        ),
        (
            "_ = same (a#0/0) => (b#0/0)",
            Writers,
            "`a` (version 0 on place 0): op0 (same) reads it, but no op writes it",
        ),
        (
            "_ = first () => (x#0/0)\n_ = total () => (x#0/0)",
            Writers,
            "`x` (version 0 on place 0): two writers: op0 (first) and op1 (total)",
        ),
        ("_ = other () => ()", Schemas, "op0 (other): no op called `other` is registered"),
        ("_ = guarded () => (a#0/0)", Schemas, "op0 (guarded): it needs a condition variable"),
        ("_ = first (^0) => (a#0/0, ^0)", Acyclic, "a cycle runs through dummy ^0, op0 (first)"),
    ];
    for (lines, invariant, message) in cases {
        assert_fault(&parse(lines), invariant, message);
    }
    assert_fault(&Graph::new(0), Places, "a graph has 1 to 1024 places, not 0");
}

#[test]
fn every_fault_is_found_and_the_first_few_are_listed() {
    let graph = parse(&"_ = other () => ()\n".repeat(11));
    assert_eq!(graph.faults(&schemas())[10].node, Some(Node::Op(OpId(10))));
    let message = graph.verify(&schemas()).unwrap_err().to_string();
    assert!(
        message.ends_with("op7 (other): no op called `other` is registered\nand 3 more faults"),
        "{message}"
    );
}

#[test]
fn types_spread_from_declarations_as_far_as_they_are_known() {
    let graph =
        parse_typed("_ = same (x#0/0) => (a#0/0)\n_ = total (a#0/0) => (b#0/0)\n_ = same (z#0/0) => (c#0/0)");
    let expected = [
        "op0 = same (x#0/0) => (a#0/0) on 0  ; f32[2]",
        "op1 = total (a#0/0) => (b#0/0) on 0  ; f32[]",
        "op2 = same (z#0/0) => (c#0/0) on 0",
    ];
    assert_eq!(op_lines(&graph), expected);
    assert_eq!(graph.faults(&schemas()), []);
    assert_eq!(format!("{graph:#}").parse::<Graph>().unwrap().to_string(), graph.to_string());
}

#[test]
fn a_wrong_type_is_reported_where_it_arises_and_only_there() {
    let cases = [
        (
            "_ = same (x#0/0, y#0/0) => (a#0/0)\n_ = same (a#0/0) => (b#0/0)",
            "op0 (same): reading `x`, `y`: the types differ",
        ),
        ("_ = same (x#0/0) => (a#0/0, b#0/0)", "op0 (same): expected 1 outputs, found 2"),
        (
            "_ = first () => (a#0/0) when x#0/0",
            "op0 (first): condition `x` must be one boolean, but is f32[2]",
        ),
        (
            "_ = same (x#0/0) => (y#1/0)",
            "`y` (version 1 on place 0): it is f32[2], but the variable was declared f32[3]",
        ),
    ];
    for (lines, message) in cases {
        assert_fault(&parse_typed(lines), Invariant::Types, message);
        assert_eq!(parse(lines).faults(&schemas()), [], "without types, this waits for the plan");
    }
}

#[test]
fn a_plan_takes_its_types_from_the_scopes_and_not_from_the_graph() {
    let graph = parse_typed("_ = same (x#0/0) => (a#0/0)");
    let typing = graph.infer_types(&schemas(), World::ALONE, &[OpId(0)], &|_| Ok(floats(&[7]))).unwrap();
    assert_eq!(*typing.of(graph.op(OpId(0)).outputs()[0]), floats(&[7]));
}
