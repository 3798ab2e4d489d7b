//! On one device, work that every place would do alike is done once, by the first, and the others read its
//! results where they are. So an all-reduce only has to leave its sum on the first place, and one update
//! serves the parameters that all places share.
//!
//! The new graph has ops whose operands are on other places. That is sound only here, so the verifier
//! would refuse it, and it goes straight to the planner.

use anyhow::Result;
use oarlock_backend::Reduction;
use oarlock_ir::{
    Attributes, CollectiveKind, Edit, Graph, Layout, OpHandle, OpId, Property, Rewriter, Role, VarId,
};
use oarlock_ops::step::Update;
use oarlock_ops::tensor::Along;
use oarlock_ops::{FusedReduceOpHandle, ReduceOpHandle};

use super::equal::{Equalities, feeds_collective};
use super::joint::Joints;
use super::live::Live;
use crate::scope::Scopes;

struct Sharer<'a> {
    live: &'a Live<'a>,
    equal: Equalities,
    joints: Joints<'a>,
}

/// `None` if there is nothing to do.
pub(super) fn share(live: &Live<'_>, scopes: &mut Scopes) -> Result<Option<Graph>> {
    let sums = live.ops().filter(|&op| live.role(op) == Role::Collective(CollectiveKind::AllReduce));
    let joints = Joints::find(live, sums.filter(|&op| needs_one_result(live, op)))?;
    if live.graph.places() == 1 && joints.is_empty() {
        return Ok(None);
    }
    let mut sharer = Sharer { live, equal: Equalities::find(live, scopes)?, joints };
    Rewriter::new(live.graph)?.run_on(live.ops(), |rewriter, op| sharer.edit(rewriter, op)).map(Some)
}

/// Whether a collective that gives every place the same need only give it to the first.
fn needs_one_result(live: &Live<'_>, op: OpId) -> bool {
    let outputs = live.graph.op(op).outputs();
    let is_plain = |&var: &VarId| {
        live.graph.type_of(var).is_some_and(|ty| ty.layout() == Layout::Fixed || ty.is_sparse())
    };
    live.machine.owns_collectives
        && live.is_free(op)
        && outputs.iter().all(is_plain)
        && !feeds_collective(live, outputs)
}

impl Sharer<'_> {
    fn edit(&mut self, rewriter: &mut Rewriter<'_>, op: OpId) -> Result<Edit> {
        let (live, handle) = (self.live, self.live.graph.op(op));
        if self.equal.is_repeat(op) || self.joints.replaces(op) {
            return Ok(Edit::Absorb);
        }
        match live.role(op) {
            Role::Collective(CollectiveKind::AllReduce) if needs_one_result(live, op) => {
                self.reduce(rewriter, handle)
            }
            Role::Collective(CollectiveKind::AllGather)
                if needs_one_result(live, op) && self.can_join(handle) =>
            {
                let inputs = rewriter.translate(handle.inputs())?;
                rewriter.add_in_place_of(
                    Along { dimension: 0 }.op("concat"),
                    &inputs,
                    &handle.outputs()[..1],
                )?;
                Ok(Edit::Absorb)
            }
            Role::Collective(_) => Ok(Edit::Keep),
            _ if live.declares(op, Property::Update)
                && handle.condition().is_none()
                && !live.graph.has_dummies(op) =>
            {
                self.update(rewriter, handle)
            }
            _ => {
                let mut inputs = Vec::new();
                for &input in handle.inputs() {
                    let stand_in = self.joints.stand_in(rewriter, input)?;
                    inputs.push(stand_in.map_or_else(|| self.read(rewriter, input), Ok)?);
                }
                Ok(Edit::Replace { op: handle.op().clone(), inputs })
            }
        }
    }

    /// Where a value is in the new graph. A place reads its own name for a variable that nothing has written,
    /// so that the plan notices when that name is given other storage.
    fn read(&self, rewriter: &Rewriter<'_>, var: VarId) -> Result<VarId> {
        let graph = self.live.graph;
        let is_elsewhere =
            graph.writer(var).is_some_and(|op| graph.holds_temporary(var) || self.equal.is_repeat(op));
        Ok(rewriter.translate(&[if is_elsewhere { self.equal.first(var) } else { var }])?[0])
    }

    fn can_join(&self, gather: &OpHandle) -> bool {
        self.live
            .graph
            .type_of(gather.inputs()[0])
            .is_some_and(|ty| ty.layout() == Layout::Fixed && !ty.dims().is_empty())
    }

    fn reduce(&mut self, rewriter: &mut Rewriter<'_>, handle: &OpHandle) -> Result<Edit> {
        let places = self.live.graph.places();
        let variables = handle.inputs().chunks(places).zip(handle.outputs().iter().step_by(places));
        let (parts, sums): (Vec<&[VarId]>, Vec<VarId>) =
            variables.filter(|(_, sum)| !self.joints.makes(**sum)).unzip();
        let (reduction, inputs) = (Reduction::of(handle.op())?, rewriter.translate(&parts.concat())?);
        if self.live.machine.schemas.get(handle.op().kind())?.is_fused() && !sums.is_empty() {
            rewriter.add_in_place_of(FusedReduceOpHandle::new(reduction), &inputs, &sums)?;
        } else if !sums.is_empty() {
            rewriter.add_in_place_of(ReduceOpHandle::new(reduction), &inputs, &sums)?;
        }
        Ok(Edit::Absorb)
    }

    /// A joint product's parameter gets an update of its own. That is cut as the product is, so each worker
    /// finds its stretch of the gradient in its cache.
    fn update(&self, rewriter: &mut Rewriter<'_>, handle: &OpHandle) -> Result<Edit> {
        let values = Update::of(handle.op())?.rule.values();
        let (groups, controls) = handle.inputs().split_at(handle.inputs().len() - 2);
        let groups = groups.chunks(values + 1).zip(handle.outputs().chunks(values));
        let (joint, others): (Vec<_>, Vec<_>) =
            groups.partition(|(inputs, _)| self.joints.makes(self.equal.first(inputs[1])));
        for members in joint.chunks(1).chain([&others[..]]).filter(|members| !members.is_empty()) {
            let inputs = members.iter().flat_map(|member| member.0).chain(controls);
            let inputs = inputs.map(|&var| self.read(rewriter, var)).collect::<Result<Vec<_>>>()?;
            let outputs: Vec<VarId> = members.iter().flat_map(|member| member.1).copied().collect();
            rewriter.add_in_place_of(
                OpHandle::new(handle.op().clone()).on(handle.place()),
                &inputs,
                &outputs,
            )?;
        }
        Ok(Edit::Absorb)
    }
}
