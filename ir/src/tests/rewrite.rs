//! Text in, text out. An op's attribute `edit` says what the test's pass does with it.

use anyhow::Result;

use super::toys::{op_lines, parse, parse_typed, schemas};
use crate::{Edit, Graph, Op, Rewriter};

fn rewrite(graph: &Graph) -> Result<Graph> {
    let new = Rewriter::new(graph)?.run(|rewriter, handle| {
        let inputs = || rewriter.translate(handle.inputs());
        Ok(match handle.op().text("edit").unwrap_or("keep") {
            "replace" => Edit::Replace { op: Op::new("total"), inputs: inputs()? },
            "forward" => Edit::Drop { stand_ins: inputs()? },
            "drop" => Edit::Drop { stand_ins: Vec::new() },
            "add" => {
                let graph = rewriter.graph();
                let (old, new) = (graph.latest("x", handle.place()), graph.next_version("x", handle.place()));
                graph.add_op(Op::new("same"), &[old], &[new])?;
                Edit::Replace { op: Op::new("same"), inputs: vec![new] }
            }
            _ => Edit::Keep,
        })
    })?;
    new.verify(&schemas()).map(|()| new)
}

#[track_caller]
fn assert_rewrites(lines: &[&str], expected: &[&str]) {
    assert_eq!(op_lines(&rewrite(&parse_typed(&lines.join("\n"))).unwrap()), expected);
}

#[test]
fn keeping_every_op_gives_the_same_text() {
    let graph = parse(
        "var unused#3/1
         _ = same (x#2/0) => (x#5/0, ^0, ^1)
         _ = first () => (go#1/0)
         _ = guarded (^1, ^7, ^0) => (a#0/1) on 1 when go#0/0
         _ = first () => (go#2/0)",
    );
    assert_eq!(rewrite(&graph).unwrap().to_string(), graph.to_string());
}

#[test]
fn a_replacement_keeps_the_condition_and_order_edges_and_changes_the_types_after_it() {
    assert_rewrites(
        &[
            "_ = first () => (a#0/0, ^0)",
            r#"_ = same {edit = "replace"} (x#0/1, ^0) => (b#0/1, ^1) when go#0/0"#,
            "_ = same (b#0/1, ^1) => (c#0/1)",
        ],
        &[
            "op0 = first () => (a#0/0, ^0) on 0  ; f32[]",
            "op1 = total (x#0/1, ^0) => (b#0/1, ^1) on 1 when go#0/0  ; f32[]",
            "op2 = same (b#0/1, ^1) => (c#0/1) on 1  ; f32[]",
        ],
    );
}

#[test]
fn an_added_version_moves_the_later_ones_up() {
    assert_rewrites(
        &[
            "_ = same (x#0/0) => (x#1/0)",
            r#"_ = same {edit = "add"} (x#1/0) => (x#2/0)"#,
            "_ = same (x#2/0) => (x#3/0)",
        ],
        &[
            "op0 = same (x#0/0) => (x#1/0) on 0  ; f32[2]",
            "op1 = same (x#1/0) => (x#2/0) on 0  ; f32[2]",
            "op2 = same (x#2/0) => (x#3/0) on 0  ; f32[2]",
            "op3 = same (x#3/0) => (x#4/0) on 0  ; f32[2]",
        ],
    );
}

/// The reader of `d` still waits for the first op, and the reader of the last dummy for both.
#[test]
fn order_is_kept_across_dropped_ops() {
    assert_rewrites(
        &[
            "_ = first () => (a#0/0, ^0)",
            "_ = same (x#0/0) => (b#0/0)",
            r#"_ = same {edit = "forward"} (b#0/0, ^0) => (c#0/0)"#,
            r#"_ = same {edit = "forward"} (c#0/0) => (d#0/0, ^1)"#,
            "_ = same (d#0/0) => (x#1/0)",
            "_ = first (^1) => (e#0/0)",
        ],
        &[
            "op0 = first () => (a#0/0, ^0, ^1, ^2) on 0  ; f32[]",
            "op1 = same (x#0/0) => (b#0/0, ^3) on 0  ; f32[2]",
            "op2 = same (b#0/0, ^1) => (x#1/0) on 0  ; f32[2]",
            "op3 = first (^2, ^3) => (e#0/0) on 0  ; f32[]",
        ],
    );
}

#[test]
fn an_edit_that_would_lose_a_value_is_refused() {
    let cases = [
        (r#"_ = same {edit = "forward"} (x#0/0) => (x#1/0)"#, "stays in a scope"),
        (r#"_ = total {edit = "forward"} (x#0/0) => (a#0/0)"#, "is f32[], but its stand-in is f32[2]"),
        (r#"_ = same {edit = "forward"} (x#0/0, x#0/0) => (a#0/0)"#, "1 outputs, but 2 stand-ins"),
        (
            "_ = first {edit = \"drop\"} () => (a#0/0)\n_ = same (a#0/0) => (b#0/0)",
            "op1 (same): nothing in the new graph",
        ),
    ];
    for (lines, part) in cases {
        let message = format!("{:#}", rewrite(&parse_typed(lines)).unwrap_err());
        assert!(message.contains(part), "{message}");
    }
    for lines in [
        "_ = same (a#0/0) => (b#0/0)\n_ = first () => (a#0/0)",
        "_ = first () => (x#2/0)\n_ = first () => (x#1/0)",
    ] {
        assert!(rewrite(&parse(lines)).unwrap_err().to_string().contains("in the order in which they run"));
    }
}
