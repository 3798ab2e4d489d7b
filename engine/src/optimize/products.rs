//! Gives each matrix product the work around it that it can do for next to nothing: it reads views through
//! strides, and adds a bias and applies a ReLU or its gradient while its sums are still in registers.
//! A weight that many products would each rearrange is packed once, by an op of its own.

use anyhow::{Context, Result};
use oarlock_ir::{Attributes, Edit, Graph, Layout, OpId, Property, Rewriter, Role, VarId, VarType};
use oarlock_ops::tensor::{Pack, Product, View};
use rustc_hash::FxHashMap;

use super::groups::{MOST_STEP_WEIGHT_BYTES, PRODUCT_ROWS};
use super::live::Live;
use super::views::{self, Viewed};

/// A kernel does not read a factor as it is from this many columns on.
const WIDE: usize = 512;

/// A product that has taken on the ops after it, and so stands in the turn of the last.
struct Merged {
    product: Product,
    factors: [VarId; 2],
    /// The bias and the saved values.
    others: Vec<VarId>,
    /// The ops that it stands for, in order.
    ops: Vec<OpId>,
}

/// `None` if there is nothing to do.
pub(super) fn simplify(live: &Live<'_>) -> Result<Option<Graph>> {
    let graph = live.graph;
    if !live.ops().any(|op| live.declares(op, Property::Product) || live.declares(op, Property::View)) {
        return Ok(None);
    }
    // Each op that a product has taken on; the last one holds the product.
    let mut taken: FxHashMap<OpId, Option<Merged>> = FxHashMap::default();
    let mut packs = FxHashMap::default();
    let simpler = Rewriter::new(graph)?.run_on(live.ops(), |rewriter, op| {
        if live.is(op, Property::Product) && is_bare(&Product::of_any(graph.op(op).op())?) {
            let merged = merge(live, op)?;
            taken.extend(merged.ops.iter().map(|&op| (op, None)));
            taken.insert(merged.ops[merged.ops.len() - 1], Some(merged));
        }
        match taken.remove(&op) {
            Some(None) => Ok(Edit::Absorb),
            Some(Some(Merged { product, factors, others, .. })) => {
                let mut inputs = rewriter.translate(&factors)?;
                if product.packed {
                    let (pack, key) = (
                        Pack { transpose_b: product.transpose_b, bf16: product.bf16 },
                        (inputs[1], product.transpose_b, product.bf16),
                    );
                    let packed = packs
                        .get(&key)
                        .copied()
                        .map_or_else(|| add_pack(rewriter.graph(), pack, inputs[1]), Ok)?;
                    packs.insert(key, packed);
                    inputs.push(packed);
                }
                inputs.extend(rewriter.translate(&others)?);
                Ok(Edit::Replace { op: product.op(Product::KIND), inputs })
            }
            None => match (views::shortcut(live, op)?, earlier_reshape(live, op)) {
                (Some((op, source)), _) => Ok(Edit::Replace { op, inputs: rewriter.translate(&[source])? }),
                (_, Some(same)) => {
                    Ok(Edit::Drop { stand_ins: rewriter.translate(graph.op(same).outputs())? })
                }
                _ => Ok(Edit::Keep),
            },
        }
    });
    simpler.map(Some)
}

/// Whether a product has taken on nothing yet. A program may hold one that has.
fn is_bare(product: &Product) -> bool {
    let Product { view_a, view_b, packed, bias, relu, masked, .. } = product;
    view_a.is_none() && view_b.is_none() && ![packed, bias, relu, masked].contains(&&true)
}

/// Exporters repeat a reshape for each of its uses, and all but the last would be copies.
fn earlier_reshape(live: &Live<'_>, op: OpId) -> Option<OpId> {
    const MOST_LOOKED_AT: usize = 32;
    let handle = live.graph.op(op);
    let is_plain = |op: OpId| {
        // A fetch or a collective wants the very variable that it names.
        let mut readers = live.readers(live.graph.op(op).outputs()[0]);
        readers.all(|reader| matches!(live.role(reader), Role::Compute | Role::Copy))
    };
    if live.role(op) != Role::Copy || !live.is_free(op) || !is_plain(op) {
        return None;
    }
    let others = live.readers(handle.inputs()[0]).take(MOST_LOOKED_AT);
    others
        .filter(|&other| {
            other < op && live.graph.op(other).op() == handle.op() && live.is_free(other) && is_plain(other)
        })
        .min()
}

fn merge(live: &Live<'_>, op: OpId) -> Result<Merged> {
    let (graph, handle) = (live.graph, live.graph.op(op));
    let mut merged = Merged {
        product: Product::of_any(handle.op())?,
        factors: [handle.inputs()[0], handle.inputs()[1]],
        others: Vec::new(),
        ops: vec![op],
    };
    (0..2).try_for_each(|side| read_through_views(live, &mut merged, side))?;

    let (left, result) = (live.type_of(handle.inputs()[0])?, live.type_of(handle.outputs()[0])?);
    if !merged.product.stacked && left.layout() == result.layout() {
        let columns = VarType::fixed(result.dtype(), [result.dims().last().copied().unwrap_or(1)]);
        let mut take = |property: Property, other: Option<&VarType>| {
            let value = graph.op(merged.ops[merged.ops.len() - 1]).outputs()[0];
            let Some(next) = live.sole_reader(value).filter(|&next| live.is(next, property)) else {
                return false;
            };
            let (first, rest) = graph.op(next).inputs().split_at(1);
            let fits = first == [value] && rest.first().and_then(|&var| graph.type_of(var)) == other;
            if fits {
                merged.ops.push(next);
                merged.others.extend(rest);
            }
            fits
        };
        let bias = take(Property::Addition, Some(&columns));
        let relu = take(Property::Rectifier, None);
        // On a GPU, a generated kernel takes the ReLU's gradient together with the bias's.
        let masked = !relu && live.machine.is_cpu && take(Property::RectifierGradient, Some(result));
        let packed = live.machine.is_cpu
            && merged.product.view_b.is_none()
            && is_worth_packing(live, &merged.product, left, live.type_of(handle.inputs()[1])?);
        merged.product = Product { bias, relu, masked, packed, ..merged.product };
    }
    let titles: Vec<String> = merged.ops.iter().map(|&op| graph.op(op).op().title()).collect();
    merged.product.title = Some(titles.join("+"));
    Ok(merged)
}

fn read_through_views(live: &Live<'_>, merged: &mut Merged, side: usize) -> Result<()> {
    let source = merged.factors[side];
    for Viewed { source, view } in
        views::origins(live, Viewed { source, view: View::whole(live.type_of(source)?.dims()) })
    {
        let mut tried = merged.product.clone();
        let is_forward = view.strides.iter().all(|&stride| stride >= 0);
        *[&mut tried.view_a, &mut tried.view_b][side] = Some(view);
        if is_forward && tried.factor(side, live.type_of(source)?).is_ok() {
            (merged.product, merged.factors[side]) = (tried, source);
        }
    }
    Ok(())
}

/// A kernel packs its right factor each time that it is called, unless it can read it as it is. An op that
/// does it for all costs a trip through memory, which two calls do not repay.
fn is_worth_packing(live: &Live<'_>, product: &Product, left: &VarType, right: &VarType) -> bool {
    let (Layout::Rows, Layout::Fixed, &[stored_rows, stored_columns]) =
        (left.layout(), right.layout(), right.dims())
    else {
        return false;
    };
    let [inner, columns] =
        if product.transpose_b { [stored_columns, stored_rows] } else { [stored_rows, stored_columns] };
    let rows = live.machine.rows() * left.width() / inner.max(1);
    let blocks = if right.fixed_bytes() <= MOST_STEP_WEIGHT_BYTES { rows.div_ceil(PRODUCT_ROWS) } else { 1 };
    let calls = live.machine.sharers * blocks.max(live.machine.workers());
    let needs_packing = product.transpose_b || product.bf16 || columns % 16 != 0 || columns >= WIDE;
    columns > 1 && rows > 0 && needs_packing && calls >= 3
}

fn add_pack(graph: &mut Graph, pack: Pack, factor: VarId) -> Result<VarId> {
    let var = graph.var(factor).context("a factor is no dummy")?.clone();
    let name = format!("{}@PACKED", var.name());
    graph.declare_temporary(&name);
    let packed = graph.next_version(&name, var.place());
    graph.add_op(pack.op(Pack::KIND), &[factor], &[packed]).map(|_| packed)
}
