//! Fuses each run of ops that go row by row into one op, which takes a block of rows through all of them.
//!
//! That is one rule for chains of element-wise ops, for a layer norm with its scale and shift, and for all
//! of an attention, forward or backward. A group grows for as long as a block of its values, and the weights
//! that each block meets again, fit in the cache. An op that cannot join, but needs one of the group's
//! values, is put off until after the group.

use anyhow::Result;
use oarlock_ir::{Attributes, Edit, Graph, Layout, OpHandle, OpId, Property, Rewriter, Role, VarId, VarType};
use oarlock_ops::fused::{Fused, Step};
use oarlock_ops::tensor::Product;
use rustc_hash::{FxHashMap, FxHashSet};

use super::live::Live;
use crate::blocks::LEAST_PART_BYTES;

/// What a block of a group without products should keep in use, so that the first-level cache holds it.
const LIGHT_BLOCK_BYTES: usize = 24 << 10;
/// What any block may keep in use, with its weights, so that the second-level cache holds it.
const MOST_BLOCK_BYTES: usize = 1 << 20;
/// The matrix rows that a product needs to run at full speed.
pub(super) const PRODUCT_ROWS: usize = 96;
/// A product with a larger weight is better at blocking itself.
pub(super) const MOST_STEP_WEIGHT_BYTES: usize = 256 << 10;
/// Keeps a fused op's line in the text form within its limit of attributes.
pub(super) const MOST_STEPS: usize = 100;

/// What it takes to give an op, or a group, one block after another.
#[derive(Clone, Copy, Default)]
struct Needs {
    least_rows: usize,
    /// Of weights and sums, which every block meets.
    fixed_bytes: usize,
    /// For each row, of the values that are in use at one time.
    row_bytes: usize,
}

impl Needs {
    fn fit(&self) -> bool {
        self.least_rows.saturating_mul(self.row_bytes).saturating_add(self.fixed_bytes) <= MOST_BLOCK_BYTES
    }
}

#[derive(Default)]
struct Group {
    steps: Vec<OpId>,
    put_off: Vec<OpId>,
    needs: Needs,
    /// For each row, the bytes of the group's values that are still to be read.
    held_bytes: usize,
    /// The values of the steps, with how many reads of each are still to come; `None` for a value that
    /// exists only after the group.
    values: FxHashMap<VarId, Option<usize>>,
}

struct Grouper<'a> {
    live: &'a Live<'a>,
    open: Group,
    order: Vec<OpId>,
    /// Each op that is a step; the last of a group holds it.
    fused: FxHashMap<OpId, Option<Group>>,
}

/// `None` if there is nothing to fuse.
pub(super) fn fuse(live: &Live<'_>) -> Result<Option<Graph>> {
    let mut grouper =
        Grouper { live, open: Group::default(), order: Vec::new(), fused: FxHashMap::default() };
    live.ops().try_for_each(|op| grouper.add(op))?;
    grouper.close();
    let Grouper { order, mut fused, .. } = grouper;
    if fused.is_empty() {
        return Ok(None);
    }
    let graph = Rewriter::new(live.graph)?.run_on(order, |rewriter, op| match fused.remove(&op) {
        None => Ok(Edit::Keep),
        Some(None) => Ok(Edit::Absorb),
        Some(Some(Group { steps, needs, .. })) => {
            let block_rows = needs.least_rows.max(LIGHT_BLOCK_BYTES / needs.row_bytes.max(1));
            add_fused(rewriter, live, &steps, block_rows).map(|()| Edit::Absorb)
        }
    });
    graph.map(Some)
}

impl Grouper<'_> {
    fn add(&mut self, op: OpId) -> Result<()> {
        let (live, handle) = (self.live, self.live.graph.op(op));
        let is_here =
            self.open.steps.first().is_none_or(|&first| live.graph.op(first).place() == handle.place());
        if let Some(needs) = self.needs_of(op)? {
            let is_too_early = handle.inputs().iter().any(|var| self.open.values.get(var) == Some(&None));
            if is_too_early || !is_here || !self.open.with(needs).fit() {
                self.close();
            }
            return self.open.take(op, needs, live);
        }
        // Only the planner knows what an op that changes a scope must wait for.
        let can_move = live.is_free(op) && !matches!(live.role(op), Role::Collective(_));
        if !can_move || !is_here {
            self.close();
        }
        if handle.inputs().iter().any(|var| self.open.values.contains_key(var)) {
            self.open.values.extend(handle.outputs().iter().map(|&var| (var, None)));
            self.open.put_off.push(op);
        } else {
            self.order.push(op);
        }
        Ok(())
    }

    /// `None` if the op cannot be a step.
    fn needs_of(&self, op: OpId) -> Result<Option<Needs>> {
        let (live, handle) = (self.live, self.live.graph.op(op));
        let types =
            |vars: &[VarId]| vars.iter().map(|&var| live.graph.type_of(var)).collect::<Option<Vec<_>>>();
        let (true, Some(inputs), Some(outputs)) =
            (live.is(op, Property::RowBlocks), types(handle.inputs()), types(handle.outputs()))
        else {
            return Ok(None);
        };
        let is_sum = outputs.iter().any(|ty| ty.layout() != Layout::Rows);
        // A group with a sum over rows could not be shared out among a place's workers.
        if !Fused::can_cut(
            live.machine.schemas.get(handle.op().kind())?,
            inputs.iter().copied(),
            outputs.iter().copied(),
        ) || (is_sum && live.machine.workers() > 1)
        {
            return Ok(None);
        }
        let bytes = |layout| {
            inputs.iter().chain(&outputs).filter(|ty| ty.layout() == layout).map(|ty| ty.fixed_bytes()).sum()
        };
        let mut needs = Needs { least_rows: 1, fixed_bytes: 0, row_bytes: bytes(Layout::Rows) };
        if live.declares(op, Property::Product)
            && let product @ Product { stacked: false, .. } = Product::of_any(handle.op())?
        {
            needs.fixed_bytes = if is_sum { outputs[0] } else { inputs[1] }.fixed_bytes();
            let rows = product.factor(0, inputs[0])?.runs.max(1);
            needs.least_rows = PRODUCT_ROWS.div_ceil(rows).min(live.machine.rows()).max(1);
            // The bf16 instructions add several rows at once, so where a sum is cut would change its bits.
            if needs.fixed_bytes > MOST_STEP_WEIGHT_BYTES || (is_sum && product.bf16) {
                return Ok(None);
            }
        }
        Ok(Some(needs).filter(|needs| needs.fit()))
    }

    fn close(&mut self) {
        let (live, mut group) = (self.live, std::mem::take(&mut self.open));
        self.order.extend(&group.steps);
        self.order.append(&mut group.put_off);
        let kernels = group.steps.iter().filter(|&&op| live.role(op) != Role::Copy).count();
        // One op gains nothing but to be shared out, which a product sees to itself.
        let is_worth_cutting = |op: OpId| {
            let bytes = live.machine.rows().saturating_mul(group.needs.row_bytes);
            live.machine.workers() > 1
                && bytes >= 4 * LEAST_PART_BYTES
                && (group.needs.fixed_bytes == 0 || !live.declares(op, Property::Product))
        };
        if kernels > 1 || (kernels == 1 && group.steps.iter().all(|&op| is_worth_cutting(op))) {
            self.fused.extend(group.steps.iter().map(|&op| (op, None)));
            self.fused.insert(group.steps[group.steps.len() - 1], Some(group));
        }
    }
}

impl Group {
    /// What the group would need with one more step.
    fn with(&self, step: Needs) -> Needs {
        Needs {
            least_rows: self.needs.least_rows.max(step.least_rows),
            fixed_bytes: if self.steps.len() < MOST_STEPS {
                self.needs.fixed_bytes + step.fixed_bytes
            } else {
                usize::MAX
            },
            row_bytes: self.needs.row_bytes.max(self.held_bytes + step.row_bytes),
        }
    }

    fn take(&mut self, op: OpId, needs: Needs, live: &Live<'_>) -> Result<()> {
        self.needs = self.with(needs);
        self.steps.push(op);
        let handle = live.graph.op(op);
        for &input in handle.inputs() {
            if let Some(Some(unread)) = self.values.get_mut(&input) {
                *unread -= 1;
                self.held_bytes -= if *unread == 0 { live.type_of(input)?.fixed_bytes() } else { 0 };
            }
        }
        for &output in handle.outputs() {
            let (ty, reads) = (live.type_of(output)?, live.readers(output).count());
            let unread = (ty.layout() == Layout::Rows).then_some(reads);
            self.held_bytes += if unread > Some(0) { ty.fixed_bytes() } else { 0 };
            self.values.insert(output, unread);
        }
        Ok(())
    }
}

/// Adds the op that stands for these steps. Its outputs are the sums over rows, and what other ops read.
pub(super) fn add_fused(
    rewriter: &mut Rewriter<'_>,
    live: &Live<'_>,
    steps: &[OpId],
    block_rows: usize,
) -> Result<()> {
    let handles = || steps.iter().map(|&op| live.graph.op(op));
    let values = handles().flat_map(OpHandle::outputs).copied();
    let made: FxHashSet<VarId> = values.clone().collect();
    let (mut inputs, mut numbers) = (Vec::new(), FxHashMap::default());
    for &input in handles().flat_map(OpHandle::inputs).filter(|var| !made.contains(var)) {
        numbers.entry(input).or_insert_with(|| {
            inputs.push(input);
            inputs.len() - 1
        });
    }
    numbers.extend(values.clone().zip(inputs.len()..));
    let is_result = |&var: &VarId| {
        !live.graph.type_of(var).is_some_and(VarType::has_rows)
            || live.readers(var).any(|op| !steps.contains(&op))
    };
    let outputs: Vec<VarId> = values.filter(is_result).collect();
    let step = |handle: &OpHandle| Step {
        op: handle.op().clone(),
        inputs: handle.inputs().iter().map(|var| numbers[var]).collect(),
        name: live.name_of(handle.outputs()[0]).to_owned(),
    };
    let results = outputs.iter().map(|var| numbers[var]).collect();
    let fused = Fused { steps: handles().map(step).collect(), results, block_rows };
    let handle = OpHandle::new(fused.op(Fused::KIND)).on(live.graph.op(steps[0]).place());
    rewriter.add_in_place_of(handle, &rewriter.translate(&inputs)?, &outputs)
}
