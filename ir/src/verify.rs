//! The rules that a graph must obey:
//!
//! - every place exists, and every op is registered;
//! - a version has at most one writer, and only a scope variable's oldest version is read without;
//! - a compute op's operands are on its place;
//! - an op that must have a condition has one;
//! - there is no cycle;
//! - every op's shape rule accepts its operands (checked once the scopes' types are known).

use anyhow::{Context, Result, anyhow, bail, ensure};
use petgraph::Direction::Incoming;
use petgraph::algo::kosaraju_scc;

use crate::graph::Node;
use crate::{
    DType, Graph, Layout, OpId, Place, Role, Schemas, ShapeContext, VarHandle, VarId, VarType, World,
};

/// More faults than this are counted, not listed.
const LISTED_FAULTS: usize = 8;

/// What the shape rules say of a graph's var handles.
#[doc(hidden)]
#[derive(Debug)]
pub struct Typing {
    types: Vec<Option<VarType>>,
    overwritten_inputs: Vec<Option<u32>>,
}

impl Typing {
    /// The type of a handle that an op reads or writes.
    pub fn of(&self, var: VarId) -> &VarType {
        self.types[var.index()].as_ref().expect("operands of typed ops have types")
    }

    /// Which input of its writer an output changes in place.
    pub fn overwritten_input(&self, output: VarId) -> Option<usize> {
        self.overwritten_inputs[output.index()].map(|input| input as usize)
    }
}

impl Graph {
    /// Checks the graph's structure. The error lists each fault with its node.
    pub fn verify(&self, schemas: &Schemas) -> Result<()> {
        ensure!(
            (1..=Place::LIMIT).contains(&self.places()),
            "a graph has 1 to {} places, not {}",
            Place::LIMIT,
            self.places()
        );
        let vars = self.vars().map(|var| self.verify_var(var).with_context(|| self.describe_var(var)));
        let ops = self.ops().map(|op| self.verify_op(op, schemas).with_context(|| self.describe_op(op)));
        let mut faults = vars.chain(ops).chain([self.verify_acyclic()]).filter_map(Result::err);
        let mut lines: Vec<String> =
            faults.by_ref().take(LISTED_FAULTS).map(|fault| format!("{fault:#}")).collect();
        match faults.count() {
            0 if lines.is_empty() => return Ok(()),
            0 => {}
            more => lines.push(format!("and {more} more faults")),
        }
        Err(anyhow!(lines.join("\n")))
    }

    /// Runs the shape rules of the ops in `order`, which must list writers before their readers.
    #[doc(hidden)]
    pub fn infer_types(
        &self,
        schemas: &Schemas,
        world: World,
        order: &[OpId],
        scope_type: &dyn Fn(&VarHandle) -> Result<VarType>,
    ) -> Result<Typing> {
        let count = self.vars().len();
        let mut typing = Typing { types: vec![None; count], overwritten_inputs: vec![None; count] };
        for &op in order {
            self.infer_op(op, schemas, world, scope_type, &mut typing)
                .with_context(|| self.describe_op(op))?;
        }
        Ok(typing)
    }

    fn infer_op(
        &self,
        id: OpId,
        schemas: &Schemas,
        world: World,
        scope_type: &dyn Fn(&VarHandle) -> Result<VarType>,
        typing: &mut Typing,
    ) -> Result<()> {
        let handle = self.op(id);
        let mut type_of = |var: VarId| match &typing.types[var.index()] {
            Some(ty) => Ok(ty.clone()),
            None => anyhow::Ok(typing.types[var.index()].insert(scope_type(self.data(var)?)?).clone()),
        };
        if let Some(condition) = handle.condition() {
            let name = self.data(condition)?.name();
            let ty = type_of(condition).with_context(|| format!("condition `{name}`"))?;
            let is_flag = ty.dtype() == DType::Bool && ty.layout() == Layout::Fixed && ty.width() == 1;
            ensure!(is_flag, "condition `{name}` must be one boolean, but is {ty}");
        }
        let inputs = handle.inputs().iter().map(|&var| type_of(var)).collect::<Result<Vec<_>>>()?;
        let schema = schemas.get(handle.op().kind())?;
        let places_of = |vars: &[VarId]| match schema.role() {
            Role::Collective(_) => vars.iter().filter_map(|&var| Some(self.var(var)?.place)).collect(),
            _ => Vec::new(),
        };
        let outputs = schema.infer(&ShapeContext {
            op: handle.op(),
            inputs: &inputs,
            places: self.places(),
            world,
            input_places: &places_of(handle.inputs()),
            output_places: &places_of(handle.outputs()),
        });
        let outputs = outputs.with_context(|| self.list_inputs(handle.inputs()))?;
        let found = handle.outputs().len();
        ensure!(outputs.len() == found, "expected {} outputs, found {found}", outputs.len());
        for (var, (ty, overwritten)) in handle.outputs().iter().zip(outputs) {
            typing.types[var.index()] = Some(ty);
            typing.overwritten_inputs[var.index()] = overwritten.map(|input| input as u32);
        }
        Ok(())
    }

    fn list_inputs(&self, inputs: &[VarId]) -> String {
        let mut names: Vec<String> =
            inputs.iter().filter_map(|&var| Some(format!("`{}`", self.var(var)?.name))).collect();
        names.dedup();
        if names.len() > LISTED_FAULTS {
            names.truncate(LISTED_FAULTS);
            names.push("...".to_owned());
        }
        if names.is_empty() { "with no inputs".to_owned() } else { format!("reading {}", names.join(", ")) }
    }

    fn verify_var(&self, id: VarId) -> Result<()> {
        let mut writers = self.ops_beside(id, Incoming);
        let writer = writers.next();
        if let (Some(second), Some(first)) = (writer, writers.next()) {
            bail!("two writers: {} and {}", self.describe_op(first), self.describe_op(second));
        }
        let Some(var) = self.var(id) else { return Ok(()) };
        ensure!(var.place.0 < self.places(), "the graph has only {} places", self.places());
        if let (None, Some(reader)) = (writer, self.readers(id).next()) {
            let from_scope = !self.holds_temporary(id) && self.versions_of(id)[0] == id;
            ensure!(from_scope, "{} reads it, but no op writes it", self.describe_op(reader));
        }
        Ok(())
    }

    fn verify_op(&self, id: OpId, schemas: &Schemas) -> Result<()> {
        let handle = self.op(id);
        let (schema, place) = (schemas.get(handle.op().kind())?, handle.place());
        ensure!(
            place.0 < self.places(),
            "it runs on {place}, but the graph has only {} places",
            self.places()
        );
        ensure!(!schema.is_conditional() || handle.condition().is_some(), "it needs a condition variable");
        if !matches!(schema.role(), Role::Collective(_)) {
            for &var in &handle.operands {
                let operand = || self.describe_var(var);
                ensure!(self.data(var)?.place == place, "it runs on {place}, but uses {}", operand());
            }
        }
        Ok(())
    }

    fn verify_acyclic(&self) -> Result<()> {
        // Most graphs are built in order, which is much cheaper to see than the components are.
        let in_order = |op| self.reads(op).all(|var| self.writer(var).is_none_or(|writer| writer < op));
        if self.ops().all(in_order) {
            return Ok(());
        }
        let Some(mut cycle) = kosaraju_scc(&self.topology).into_iter().find(|nodes| nodes.len() > 1) else {
            return Ok(());
        };
        cycle.sort();
        let describe = |&node| match self.topology[node] {
            Node::Op(op) => self.describe_op(op),
            Node::Var(var) => self.describe_var(var),
        };
        let nodes: Vec<String> = cycle.iter().take(LISTED_FAULTS).map(describe).collect();
        bail!("a cycle runs through {}", nodes.join(", "))
    }
}
