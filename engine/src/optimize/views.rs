//! Transposes and slices are strides. One of another, with any reshapes in between, is often just other
//! strides into the first one's input, and then the copy in between need not be made.

use anyhow::Result;
use oarlock_ir::{Attributes, Op, OpId, Property, Role, VarId};
use oarlock_ops::tensor::{View, Walk};

use super::live::Live;

/// Each view looks back over no more views than this, or planning a long chain would take quadratic time.
const MOST_LINKS: usize = 16;

/// A value of the graph, seen through strides.
pub(super) struct Viewed {
    pub source: VarId,
    pub view: View,
}

/// The op with this property that has made a value, apart from reshapes. With `only_for_this`, nothing else
/// may read what it has made.
fn maker(live: &Live<'_>, mut var: VarId, property: Property, only_for_this: bool) -> Option<OpId> {
    loop {
        let op = live.graph.writer(var).filter(|&op| live.is_free(op))?;
        if live.type_of(var).ok()?.is_growable() || (only_for_this && live.sole_reader(var).is_none()) {
            return None;
        }
        if live.role(op) != Role::Copy {
            return live.declares(op, property).then_some(op);
        }
        var = live.graph.op(op).inputs()[0];
    }
}

/// The same elements in ever earlier values.
pub(super) fn origins(live: &Live<'_>, viewed: Viewed) -> impl Iterator<Item = Viewed> {
    let earlier = |Viewed { source, view }: &Viewed| {
        let handle = live.graph.op(maker(live, *source, Property::View, false)?);
        let [whole, part] = [handle.inputs()[0], handle.outputs()[0]];
        let walk = Walk::view(handle.op(), live.type_of(part).ok()?, live.type_of(whole).ok()?).ok()?;
        Some(Viewed { source: whole, view: walk.carry(view, &view.dims)? })
    };
    std::iter::successors(Some(viewed), earlier).skip(1).take(MOST_LINKS)
}

/// An op and its input that do the work of a view, or of its gradient, and of those before it.
pub(super) fn shortcut(live: &Live<'_>, op: OpId) -> Result<Option<(Op, VarId)>> {
    let (handle, is_view) = (live.graph.op(op), live.is(op, Property::View));
    if !is_view && !live.is(op, Property::Unview) {
        return Ok(None);
    }
    let own = Viewed { source: handle.inputs()[0], view: View::of(handle.op())? };
    let found = if is_view {
        origins(live, own).last()
    } else {
        let whole = live.type_of(handle.outputs()[0])?;
        let earlier = |Viewed { source, view }: &Viewed| {
            let first = live.graph.op(maker(live, *source, Property::Unview, true)?);
            let walk = Walk::view(&view.op(handle.op().kind()), live.type_of(*source).ok()?, whole).ok()?;
            let part = live.type_of(first.inputs()[0]).ok()?;
            let carried = walk.carry(&View::of(first.op()).ok()?, part.dims())?;
            Some(Viewed { source: first.inputs()[0], view: View { dims: view.dims.clone(), ..carried } })
        };
        std::iter::successors(Some(own), earlier).skip(1).take(MOST_LINKS).last()
    };
    Ok(found.map(|Viewed { source, view }| (view.op(handle.op().kind()), source)))
}
