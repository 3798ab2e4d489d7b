//! Gives every value a cell to live in. A value changed in place stays in its cell if nothing needs
//! the old one; otherwise a copy comes first.

use std::sync::Arc;

use anyhow::{Result, bail};
use oarlock_ir::{Graph, OpId, OpSchema, Place, Role, Typing, VarId, VarType, World};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::ScopeVariables;
use crate::storage::Storage;

/// A graph with all that is known of it before memory is planned.
pub(super) struct TypedGraph<'a> {
    pub graph: &'a Graph,
    pub schemas: &'a [&'a OpSchema],
    pub typing: &'a Typing,
    pub world: World,
    pub shares: &'a [usize],
}

impl TypedGraph<'_> {
    pub fn place_of(&self, var: VarId) -> Place {
        self.graph.var(var).map_or(Place(0), |var| var.place())
    }

    pub fn types_of(&self, vars: &[VarId]) -> SmallVec<[VarType; 4]> {
        vars.iter().map(|&var| self.typing.of(var).clone()).collect()
    }

    /// `None` for a growable value.
    pub fn bytes_of(&self, var: VarId) -> Option<usize> {
        let ty = self.typing.of(var);
        Some(ty.elements(self.shares[self.place_of(var).0])?.saturating_mul(ty.dtype().size()))
    }
}

pub(super) type CellId = u32;

pub(super) struct Cell {
    /// The first value in the cell; later ones have its dtype, size and place.
    pub var: VarId,
    /// `None` for a temporary.
    pub storage: Option<Arc<Storage>>,
}

/// An op, or a copy made on its behalf.
pub(super) struct Step {
    pub op: OpId,
    pub is_copy: bool,
    /// `None` for an input that is changed in place.
    pub inputs: SmallVec<[Option<CellId>; 2]>,
    pub outputs: SmallVec<[CellId; 4]>,
    pub condition: Option<CellId>,
}

impl Step {
    pub fn cells(&self) -> impl Iterator<Item = CellId> {
        self.inputs.iter().flatten().chain(&self.outputs).chain(&self.condition).copied()
    }
}

pub(super) struct Steps {
    pub cells: Vec<Cell>,
    pub steps: Vec<Step>,
}

struct Assigner<'a> {
    typed: &'a TypedGraph<'a>,
    variables: &'a ScopeVariables,
    reuse: bool,
    result: Steps,
    cell_of: Vec<Option<CellId>>,
    scope_cells: FxHashMap<*const Storage, CellId>,
    unread: Vec<u32>,
    /// Temporaries that exist only when this condition is true.
    exists_when: FxHashMap<VarId, VarId>,
}

pub(super) fn assign(
    typed: &TypedGraph<'_>,
    order: &[OpId],
    variables: &ScopeVariables,
    reuse: bool,
) -> Result<Steps> {
    let vars = typed.graph.vars().len();
    let mut assigner = Assigner {
        typed,
        variables,
        reuse,
        result: Steps { cells: Vec::new(), steps: Vec::with_capacity(order.len()) },
        cell_of: vec![None; vars],
        scope_cells: FxHashMap::default(),
        unread: vec![0; vars],
        exists_when: FxHashMap::default(),
    };
    order.iter().flat_map(|&op| reads(typed.graph, op)).for_each(|var| assigner.unread[var.index()] += 1);
    for &op in order {
        assigner.add(op)?;
        reads(typed.graph, op).for_each(|var| assigner.unread[var.index()] -= 1);
    }
    Ok(assigner.result)
}

fn reads(graph: &Graph, op: OpId) -> impl Iterator<Item = VarId> {
    graph.op(op).inputs().iter().copied().chain(graph.op(op).condition())
}

impl Assigner<'_> {
    fn add(&mut self, op: OpId) -> Result<()> {
        let (handle, typing) = (self.typed.graph.op(op), self.typed.typing);
        let condition_var = self.condition_of(op)?;
        let mut condition = condition_var.map(|var| self.cell(var));
        let mut inputs: SmallVec<[_; 2]> = handle.inputs().iter().map(|&var| Some(self.cell(var))).collect();
        let mut outputs: SmallVec<[_; 4]> = SmallVec::new();
        // A collective's buckets would have to be packed if it could not work where its inputs are.
        let may_reuse = self.reuse || self.typed.schemas[op.index()].role() != Role::Compute;
        for &output in handle.outputs() {
            let source = typing.overwritten_input(output).map(|input| handle.inputs()[input]);
            if let Some(source) = source.filter(|&source| may_reuse && self.can_take_over(source, output)) {
                self.cell_of[output.index()] = Some(self.cell(source));
            }
            outputs.push(self.cell(output));
            let is_new = source.is_none_or(|source| self.exists_when.contains_key(&source));
            if let Some(condition) = condition_var.filter(|_| is_new && self.is_temporary(output)) {
                self.exists_when.insert(output, condition);
            }
        }

        let overwritten =
            || handle.outputs().iter().map(|&output| typing.overwritten_input(output)).zip(&outputs);
        for (input, &output) in overwritten() {
            if let Some(input) = input.filter(|&input| inputs[input] == Some(output)) {
                inputs[input] = None;
            }
        }
        // An operand in storage that the op writes is set aside first.
        let in_scope = |&cell: &CellId| self.result.cells[cell as usize].storage.is_some();
        let written: FxHashSet<CellId> = outputs.iter().copied().filter(in_scope).collect();
        for cell in inputs.iter_mut().chain([&mut condition]).flatten().filter(|cell| written.contains(cell))
        {
            let aside = self.new_cell(self.result.cells[*cell as usize].var, None);
            self.copy(op, std::mem::replace(cell, aside), aside, None);
        }
        for (input, &output) in overwritten() {
            if let Some(source) = input.and_then(|input| inputs[input].take()) {
                // A skipped op leaves a scope's value alone, but a temporary needs some value.
                self.copy(op, source, output, condition.filter(|_| written.contains(&output)));
            }
        }
        self.result.steps.push(Step { op, is_copy: false, inputs, outputs, condition });
        Ok(())
    }

    /// The op's own condition. A fetch takes on that of its input.
    fn condition_of(&self, op: OpId) -> Result<Option<VarId>> {
        let graph = self.typed.graph;
        let own = graph.op(op).condition();
        for var in reads(graph, op) {
            match self.exists_when.get(&var) {
                Some(&needed) if own.is_none() && self.typed.schemas[op.index()].role() == Role::Fetch => {
                    return Ok(Some(needed));
                }
                Some(&needed) if own != Some(needed) => bail!(
                    "{} reads {}, which exists only when {} is true, so it needs that condition too",
                    graph.describe_op(op),
                    graph.describe_var(var),
                    graph.describe_var(needed)
                ),
                _ => {}
            }
        }
        Ok(own)
    }

    fn can_take_over(&self, source: VarId, output: VarId) -> bool {
        self.is_temporary(source) && self.is_temporary(output) && self.unread[source.index()] == 1
    }

    fn is_temporary(&self, var: VarId) -> bool {
        self.variables.storage_of(var).is_none()
    }

    fn cell(&mut self, var: VarId) -> CellId {
        let storage = self.variables.storage_of(var);
        let known =
            self.cell_of[var.index()].or_else(|| self.scope_cells.get(&Arc::as_ptr(storage?)).copied());
        let cell = known.unwrap_or_else(|| self.new_cell(var, storage));
        *self.cell_of[var.index()].insert(cell)
    }

    fn new_cell(&mut self, var: VarId, storage: Option<&Arc<Storage>>) -> CellId {
        let cell = self.result.cells.len() as CellId;
        self.scope_cells.extend(storage.map(|storage| (Arc::as_ptr(storage), cell)));
        self.result.cells.push(Cell { var, storage: storage.cloned() });
        cell
    }

    fn copy(&mut self, op: OpId, from: CellId, to: CellId, condition: Option<CellId>) {
        self.result.steps.push(Step {
            op,
            is_copy: true,
            inputs: smallvec![Some(from)],
            outputs: smallvec![to],
            condition,
        });
    }
}
