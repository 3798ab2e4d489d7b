//! Fuses ops for a GPU, where a fused op is one generated kernel.
//!
//! A block of that kernel takes a tile of the batch through all steps. The tile is some pieces of rows, and
//! each step that joins a group may make the pieces larger. While they are small, every step joins. A
//! step whose pieces are large by nature, such as the product of a long attention, starts a group of its
//! own, which then takes only steps that leave the pieces as they are.
//!
//! An op that cannot join, but needs one of the group's values, is put off until after the group.

use std::collections::VecDeque;

use anyhow::Result;
use oarlock_ir::{Edit, Graph, OpId, Property, Rewriter, Role, VarId, VarType};
use oarlock_ops::fused::Cut;
use oarlock_ops::tensor::Product;
use rustc_hash::{FxHashMap, FxHashSet};

use super::groups::{MOST_STEPS, add_fused};
use super::live::Live;

/// Up to this many elements, a piece is worth keeping in one block for the sake of fusion.
const SMALL_PIECE: usize = 1 << 13;
/// Beyond this, separate kernels use the GPU better. It is a head of 512 positions.
const LARGEST_PIECE: usize = 1 << 18;
/// The multiplications in one matrix of a stack, beyond which cuBLAS is the better choice.
const MOST_MATRIX_WORK: usize = 1 << 24;
/// Every block reads all of a weight, so a product with one is a step only while a launch would cost more.
const MOST_WEIGHT: usize = 1 << 14;
const MOST_WEIGHT_WORK: usize = 1 << 22;
/// Keeps a kernel's parameters within their limit.
const MOST_OPERANDS: usize = 230;
/// Ops that are put off are looked at again, so without a limit planning would take quadratic time.
const MOST_PUT_OFF: usize = 64;
/// For a runtime that loads the fused graph on a CPU.
const BLOCK_ROWS: usize = 16;

#[derive(Default)]
struct Group {
    steps: Vec<OpId>,
    cut: Cut,
    operands: usize,
    /// What the steps make, and later steps can read.
    own: FxHashSet<VarId>,
    /// What exists only after the group.
    late: FxHashSet<VarId>,
    put_off: Vec<OpId>,
    /// Whether a step has been put off, and so the next group has begun.
    has_successor: bool,
}

struct Grouper<'a> {
    live: &'a Live<'a>,
    waiting: VecDeque<OpId>,
    open: Group,
    order: Vec<OpId>,
    /// Each op that is a step; the last of a group holds them all.
    fused: FxHashMap<OpId, Vec<OpId>>,
}

/// `None` if there is nothing to fuse.
pub(super) fn fuse(live: &Live<'_>) -> Result<Option<Graph>> {
    let (waiting, order, fused) = (live.ops().collect(), Vec::new(), FxHashMap::default());
    let mut grouper = Grouper { live, waiting, open: Group::default(), order, fused };
    while !(grouper.waiting.is_empty() && grouper.open.steps.is_empty()) {
        match grouper.waiting.pop_front() {
            Some(op) => grouper.add(op),
            None => grouper.close(),
        }
    }
    let Grouper { order, mut fused, .. } = grouper;
    if fused.is_empty() {
        return Ok(None);
    }
    let graph = Rewriter::new(live.graph)?.run_on(order, |rewriter, op| match fused.remove(&op) {
        None => Ok(Edit::Keep),
        Some(steps) if steps.is_empty() => Ok(Edit::Absorb),
        Some(steps) => add_fused(rewriter, live, &steps, BLOCK_ROWS).map(|()| Edit::Absorb),
    });
    graph.map(Some)
}

impl Grouper<'_> {
    fn add(&mut self, op: OpId) {
        let (live, handle, open) = (self.live, self.live.graph.op(op), &self.open);
        // Only the planner knows what an op that changes a scope must wait for.
        let can_move = live.is_free(op) && !matches!(live.role(op), Role::Collective(_));
        if let Some(&first) = open.steps.first()
            && (!can_move
                || live.graph.op(first).place() != handle.place()
                || open.put_off.len() >= MOST_PUT_OFF)
        {
            self.waiting.push_front(op);
            return self.close();
        }
        let is_too_early = handle.inputs().iter().any(|var| open.late.contains(var));
        let is_connected = handle.inputs().iter().any(|var| open.own.contains(var));
        // A reshape on its own takes no kernel, and would only keep its readers from reading the source freely.
        let alone = self
            .cut_of(op, |_| false)
            .filter(|cut| (cut.pieces > 0 || is_connected) && cut.piece() <= LARGEST_PIECE);
        let Some(alone) = alone else {
            return if is_too_early || is_connected { self.put_off(op, false) } else { self.order.push(op) };
        };
        let operands = open.operands + handle.inputs().len() + handle.outputs().len();
        if is_too_early
            || (open.has_successor && !is_connected)
            || open.steps.len() == MOST_STEPS
            || operands > MOST_OPERANDS
        {
            return self.put_off(op, true);
        }
        let is_large = open.cut.piece() > SMALL_PIECE;
        if is_large && !is_connected && alone.widest < open.cut.widest {
            // This is the making of a mask, or the like, which the group could then not read as it needs to.
            return self.order.push(op);
        }
        if !is_large && alone.piece() > SMALL_PIECE && self.keep_only_sources_of(op) {
            return;
        }
        let open = &self.open;
        let cut = self.cut_of(op, |var| open.own.contains(&var)).unwrap_or(alone).with(open.cut);
        if cut.piece() > SMALL_PIECE.max(open.cut.piece()).max(alone.piece()) {
            return self.put_off(op, true);
        }
        (self.open.cut, self.open.operands) = (cut, operands);
        self.open.steps.push(op);
        for &output in handle.outputs() {
            let has_rows = live.graph.type_of(output).is_some_and(VarType::has_rows);
            if has_rows { &mut self.open.own } else { &mut self.open.late }.insert(output);
        }
    }

    /// `None` if the op cannot be a step.
    fn cut_of(&self, op: OpId, is_own: impl Fn(VarId) -> bool) -> Option<Cut> {
        let (live, handle) = (self.live, self.live.graph.op(op));
        let operands = || handle.inputs().iter().chain(handle.outputs());
        // A copy may go from one GPU to another.
        let is_here = |&var: &VarId| live.graph.var(var).is_some_and(|var| var.place() == handle.place());
        if !live.is(op, Property::RowBlocks) || operands().count() > MOST_OPERANDS || !operands().all(is_here)
        {
            return None;
        }
        let types = |vars: &[VarId]| {
            vars.iter().map(|&var| live.graph.type_of(var).cloned()).collect::<Option<Vec<_>>>()
        };
        let (inputs, outputs) = (types(handle.inputs())?, types(handle.outputs())?);
        let is_own: Vec<bool> = handle.inputs().iter().map(|&var| is_own(var)).collect();
        let cut = Cut::of_step(handle.op(), &inputs, &is_own, &outputs)?;
        if live.declares(op, Property::Product) {
            let product = Product::of_any(handle.op()).ok()?;
            let (right, result) = (product.factor(1, &inputs[1]).ok()?, &outputs[0]);
            let (matrix, columns) = (right.runs * right.run_len, *result.dims().last()?);
            let work = result.width() / columns * matrix;
            let is_small = match product.stacked {
                true => work / right.stack.iter().map(|axis| axis[0]).product::<usize>() <= MOST_MATRIX_WORK,
                false => {
                    matrix <= MOST_WEIGHT && work.saturating_mul(live.machine.rows()) <= MOST_WEIGHT_WORK
                }
            };
            return is_small.then_some(cut);
        }
        Some(cut)
    }

    fn put_off(&mut self, op: OpId, is_step: bool) {
        self.open.late.extend(self.live.graph.op(op).outputs());
        self.open.put_off.push(op);
        self.open.has_successor |= is_step;
    }

    /// Closes the group without the steps that lead to `op`, which then start the next one with it. Returns
    /// false, and does nothing, if all steps lead to it.
    fn keep_only_sources_of(&mut self, op: OpId) -> bool {
        let (graph, open) = (self.live.graph, &mut self.open);
        let mut needed: FxHashSet<VarId> = graph.op(op).inputs().iter().copied().collect();
        let (mut sources, mut others) = (vec![op], Vec::new());
        for &step in open.steps.iter().rev() {
            let is_source = graph.op(step).outputs().iter().any(|var| needed.contains(var));
            if is_source { &mut sources } else { &mut others }.push(step);
            needed.extend(graph.op(step).inputs().iter().filter(|_| is_source));
        }
        if others.is_empty() {
            return false;
        }
        let reads_a_source = |&other: &OpId| {
            graph.op(other).inputs().iter().any(|var| needed.contains(var) && open.own.contains(var))
        };
        if others.iter().chain(&open.put_off).any(reads_a_source) {
            sources.truncate(1);
        } else {
            open.steps = others.into_iter().rev().collect();
        }
        sources.into_iter().for_each(|source| self.waiting.push_front(source));
        self.close();
        true
    }

    fn close(&mut self) {
        let Group { steps, put_off, .. } = std::mem::take(&mut self.open);
        put_off.into_iter().rev().for_each(|op| self.waiting.push_front(op));
        self.order.extend(&steps);
        if let [earlier @ .., last] = &steps[..]
            && steps.iter().filter(|&&op| self.live.role(op) != Role::Copy).count() > 1
        {
            self.fused.extend(earlier.iter().map(|&op| (op, Vec::new())));
            self.fused.insert(*last, steps.clone());
        }
    }
}
