//! Draws a graph for Graphviz: variables are ovals, ops are boxes, and edges that only order are dashed.

use std::fmt::Write;

use crate::{Graph, OpId, Place, VarId};

impl Graph {
    /// The graph in Graphviz's DOT language, with a cluster for each place.
    pub fn to_dot(&self) -> String {
        // The last group holds what belongs to no one place.
        let shared = self.places().min(Place::LIMIT);
        let mut groups = vec![String::new(); shared + 1];
        let mut add = |place: Option<Place>, line: String| {
            groups[place.map_or(shared, |place| place.0.min(shared))] += &format!("    {line};\n");
        };
        for id in self.vars() {
            match self.var(id) {
                Some(var) => {
                    let label = quote(&format!("{} #{}", var.name(), var.version()));
                    add(Some(var.place()), format!("v{} [label={label}]", id.index()));
                }
                None => add(None, format!("v{} [shape=point]", id.index())),
            }
        }
        for id in self.ops() {
            let place = self.sole_place(id);
            let (label, colour) =
                (quote(&self.describe_op(id)), if place.is_some() { "lightblue" } else { "gold" });
            add(place, format!("{id} [label={label}, shape=box, style=filled, fillcolor={colour}]"));
        }

        // Without `newrank`, each cluster is ranked alone, and what follows a collective lands above it.
        let mut dot = String::from("digraph oarlock {\n  newrank=true;\n");
        for (place, nodes) in groups[..shared].iter().enumerate() {
            let _ = writeln!(dot, "  subgraph cluster_{place} {{\n    label=\"place {place}\";\n{nodes}  }}");
        }
        dot += &groups[shared];
        for op in self.ops() {
            let style = |var: VarId| {
                let orders_only = self.var(var).is_none() || self.op(op).condition() == Some(var);
                if orders_only { " [style=dashed]" } else { "" }
            };
            for var in self.reads(op) {
                let _ = writeln!(dot, "  v{} -> {op}{};", var.index(), style(var));
            }
            for var in self.writes(op) {
                let _ = writeln!(dot, "  {op} -> v{}{};", var.index(), style(var));
            }
        }
        dot + "}\n"
    }

    fn sole_place(&self, op: OpId) -> Option<Place> {
        let handle = self.op(op);
        let mut places = handle.operands.iter().filter_map(|&var| Some(self.var(var)?.place()));
        places.all(|place| place == handle.place()).then(|| handle.place())
    }
}

/// A DOT string that shows `text` as it is: Graphviz also expands escapes and entities in labels.
fn quote(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("\"{}\"", escaped.replace(char::is_control, " "))
}
