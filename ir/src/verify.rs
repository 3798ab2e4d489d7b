//! The verifier. [`Invariant`] lists what must hold of a graph, and a [`Fault`] says where it does not.

use std::fmt;

use anyhow::{Result, anyhow};
use petgraph::Direction::Incoming;
use petgraph::algo::kosaraju_scc;

use crate::{Graph, Node, OpId, Place, Role, Schemas, VarId};

/// More faults than this, or more nodes of a cycle, are not listed.
const LISTED: usize = 8;

/// Something that holds of every graph that can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Invariant {
    /// Every place exists, and the operands of any op but a collective are on the op's place.
    Places,
    /// A version has at most one writer. Only a scope variable's oldest version is read without one.
    Writers,
    /// Every op is registered, has no unknown attribute, and has a condition if it must.
    Schemas,
    /// Every op's shape rule accepts its operands, and all versions of a variable have the type that
    /// was declared for it. Ops whose inputs have no type yet are checked when they are planned.
    Types,
    /// No op waits for itself.
    Acyclic,
}

/// A place where a graph breaks an [`Invariant`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What does not hold.
    pub invariant: Invariant,
    /// Where, unless it is the graph as a whole.
    pub node: Option<Node>,
    /// The node's name, what was expected and what was found.
    pub message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The first invariant that a node breaks, and how.
type Check = Result<(), (Invariant, String)>;

macro_rules! require {
    ($invariant:ident, $holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err((Invariant::$invariant, format!($($message)+)));
        }
    };
}

impl Graph {
    /// Checks every [`Invariant`]. The error lists the first few [`faults`](Self::faults).
    pub fn verify(&self, schemas: &Schemas) -> Result<()> {
        let faults = self.faults(schemas);
        let mut lines: Vec<String> = faults.iter().take(LISTED).map(Fault::to_string).collect();
        if faults.len() > LISTED {
            lines.push(format!("and {} more faults", faults.len() - LISTED));
        }
        if lines.is_empty() { Ok(()) } else { Err(anyhow!(lines.join("\n"))) }
    }

    /// All that is wrong with the graph, with at most one fault for each node.
    pub fn faults(&self, schemas: &Schemas) -> Vec<Fault> {
        if !(1..=Place::LIMIT).contains(&self.places()) {
            let message = format!("a graph has 1 to {} places, not {}", Place::LIMIT, self.places());
            return vec![Fault { invariant: Invariant::Places, node: None, message }];
        }
        let vars = self.vars().map(|var| (Node::Var(var), self.check_var(var)));
        let ops = self.ops().map(|op| (Node::Op(op), self.check_op(op, schemas)));
        let fault = |(node, check): (Node, Check)| {
            let (invariant, cause) = check.err()?;
            Some(Fault { invariant, node: Some(node), message: format!("{}: {cause}", self.describe(node)) })
        };
        vars.chain(ops).filter_map(fault).chain(self.find_cycle()).collect()
    }

    fn describe(&self, node: Node) -> String {
        match node {
            Node::Op(op) => self.describe_op(op),
            Node::Var(var) => self.describe_var(var),
        }
    }

    fn check_var(&self, id: VarId) -> Check {
        let mut writers = self.ops_beside(id, Incoming);
        let writer = writers.next();
        if let (Some(second), Some(first)) = (writer, writers.next()) {
            let message =
                format!("two writers: {} and {}", self.describe_op(first), self.describe_op(second));
            return Err((Invariant::Writers, message));
        }
        let Some(var) = self.var(id) else { return Ok(()) };
        require!(Places, var.place.0 < self.places(), "the graph has only {} places", self.places());
        if let (None, Some(reader)) = (writer, self.readers(id).next()) {
            let from_scope = !self.holds_temporary(id) && self.versions_of(id)[0] == id;
            require!(Writers, from_scope, "{} reads it, but no op writes it", self.describe_op(reader));
        }
        if let (Some(declared), Some(found)) = (self.declared_type(id), self.type_of(id)) {
            require!(Types, found == declared, "it is {found}, but the variable was declared {declared}");
        }
        Ok(())
    }

    fn check_op(&self, id: OpId, schemas: &Schemas) -> Check {
        let broken = |invariant| move |error: anyhow::Error| (invariant, format!("{error:#}"));
        let (handle, places) = (self.op(id), self.places());
        let schema = schemas.get(handle.op().kind()).map_err(broken(Invariant::Schemas))?;
        schema.check_attributes(handle.op()).map_err(broken(Invariant::Schemas))?;
        let place = handle.place();
        require!(Places, place.0 < places, "it runs on {place}, but the graph has only {places} places");
        require!(
            Schemas,
            !schema.is_conditional() || handle.condition().is_some(),
            "it needs a condition variable"
        );
        if !matches!(schema.role(), Role::Collective(_)) {
            for &var in &handle.operands {
                let is_here = self.var(var).is_some_and(|var| var.place == place);
                require!(Places, is_here, "it runs on {place}, but uses {}", self.describe_var(var));
            }
        }
        self.try_shape_rule(id).transpose().map(drop).map_err(broken(Invariant::Types))
    }

    fn find_cycle(&self) -> Option<Fault> {
        // Most graphs are built in order, which is much cheaper to see than the components are.
        if self.is_in_order() {
            return None;
        }
        let mut cycle = kosaraju_scc(&self.topology).into_iter().find(|nodes| nodes.len() > 1)?;
        cycle.sort();
        let nodes: Vec<String> =
            cycle.iter().take(LISTED).map(|&node| self.describe(self.topology[node])).collect();
        let message = format!("a cycle runs through {}", nodes.join(", "));
        Some(Fault { invariant: Invariant::Acyclic, node: Some(self.topology[cycle[0]]), message })
    }
}
