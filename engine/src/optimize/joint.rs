//! Chooses the weights whose gradient is made by one product over all places' rows.
//!
//! Otherwise each place writes a whole gradient, and a collective adds those up. That is the cheaper way
//! when a place's factors are larger than the gradient, and work that grows with the places when they are not.

use anyhow::{Context, Result};
use oarlock_cpu::MOST_JOINT_ROWS;
use oarlock_ir::{Attributes, Layout, OpHandle, OpId, Place, Property, Rewriter, VarId};
use oarlock_ops::tensor::{JointProduct, Product};
use rustc_hash::{FxHashMap, FxHashSet};

use super::live::Live;

/// On one place, a joint product only saves reading the gradient again to inspect it.
const LEAST_LONE_ELEMENTS: usize = 16 << 10;

struct Joint {
    /// Each place's own product.
    products: Vec<OpId>,
    /// The all-reduce's result on the first place.
    sum: VarId,
    bf16: bool,
    /// Once the op has been added: what each place inspects in place of its own product.
    stand_ins: Vec<VarId>,
}

pub(super) struct Joints<'a> {
    live: &'a Live<'a>,
    joints: Vec<Joint>,
    by_product: FxHashMap<OpId, usize>,
    sums: FxHashSet<VarId>,
}

impl<'a> Joints<'a> {
    pub fn find(live: &'a Live<'a>, all_reduces: impl Iterator<Item = OpId>) -> Result<Self> {
        let (graph, places) = (live.graph, live.graph.places());
        let mut found =
            Self { live, joints: Vec::new(), by_product: FxHashMap::default(), sums: FxHashSet::default() };
        for all_reduce in all_reduces.filter(|_| live.machine.fuses) {
            let handle = graph.op(all_reduce);
            for (parts, &sum) in handle.inputs().chunks(places).zip(handle.outputs().iter().step_by(places)) {
                let products: Option<Vec<OpId>> =
                    parts.iter().map(|&part| own_product(live, part, all_reduce)).collect();
                let Some(products) = products else { continue };
                let first = graph.op(products[0]);
                let product = Product::of_any(first.op())?;
                if products.iter().all(|&op| graph.op(op).op() == first.op())
                    && is_cheaper(live, first, &product)?
                {
                    found.by_product.extend(products.iter().map(|&op| (op, found.joints.len())));
                    found.sums.insert(sum);
                    found.joints.push(Joint { products, sum, bf16: product.bf16, stand_ins: Vec::new() });
                }
            }
        }
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.joints.is_empty()
    }

    pub fn replaces(&self, product: OpId) -> bool {
        self.by_product.contains_key(&product)
    }

    pub fn makes(&self, sum: VarId) -> bool {
        self.sums.contains(&sum)
    }

    /// What is inspected in place of a place's own product, if that was replaced. The first to ask adds the op.
    pub fn stand_in(&mut self, rewriter: &mut Rewriter<'_>, var: VarId) -> Result<Option<VarId>> {
        let graph = self.live.graph;
        let Some((op, &index)) = graph.writer(var).and_then(|op| Some((op, self.by_product.get(&op)?)))
        else {
            return Ok(None);
        };
        let joint = &mut self.joints[index];
        if joint.stand_ins.is_empty() {
            let factors: Vec<VarId> =
                joint.products.iter().flat_map(|&op| graph.op(op).inputs()).copied().collect();
            let (inputs, new) = (rewriter.translate(&factors)?, rewriter.graph());
            let sum = graph.var(joint.sum).context("a sum is no dummy")?;
            let name = format!("{}@LARGEST", sum.name());
            new.declare_temporary(&name);
            joint.stand_ins =
                Place::all(graph.places()).map(|place| new.next_version(&name, place)).collect();
            let gradient = new.add_var(sum.name(), sum.version(), sum.place());
            let op = JointProduct { bf16: joint.bf16 }.op(JointProduct::KIND);
            new.add_op(op, &inputs, &[&[gradient], &joint.stand_ins[..]].concat())?;
            rewriter.substitute(joint.sum, gradient);
        }
        Ok(Some(joint.stand_ins[graph.op(op).place().0]))
    }
}

/// The product that makes a place's part of a sum, if that is only inspected and then added up.
fn own_product(live: &Live<'_>, part: VarId, all_reduce: OpId) -> Option<OpId> {
    let mut others = live.readers(part).filter(|&op| op != all_reduce);
    let is_inspected =
        others.next().is_some_and(|op| op < all_reduce && live.declares(op, Property::Inspection));
    live.graph
        .writer(part)
        .filter(|&op| is_inspected && others.next().is_none() && live.is(op, Property::Product))
}

fn is_cheaper(live: &Live<'_>, handle: &OpHandle, product: &Product) -> Result<bool> {
    let plain =
        Product { transpose_a: true, bf16: product.bf16, title: product.title.clone(), ..Product::default() };
    let [a, b, gradient] =
        [handle.inputs()[0], handle.inputs()[1], handle.outputs()[0]].map(|var| live.type_of(var));
    let (a, b, gradient, rows) = (a?, b?, gradient?, live.machine.rows());
    if *product != plain || a.layout() != Layout::Rows || gradient.width() == 0 {
        return Ok(false);
    }
    if live.graph.places() == 1 {
        return Ok(gradient.width() >= LEAST_LONE_ELEMENTS);
    }
    let inner = rows * a.width() / gradient.dims()[0];
    Ok(inner <= MOST_JOINT_ROWS && rows * (a.width() + b.width()) * 2 <= gradient.width() * 3)
}
