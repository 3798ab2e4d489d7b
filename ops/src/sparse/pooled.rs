//! Pull, pooling and CVM over all slots in one op, which never writes a row for each key.

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{
    Attributes, DType, GradContext, Layout, Lod, OpSchema, Output, Schemas, ShapeContext, VarType, attributes,
};

use super::operands::{check_counts_type, gradient_type, layout_of};
use super::rule::SparseRule;

attributes! {
    /// The attributes of `pull_pooled` and its gradient.
    #[derive(Copy)]
    pub struct Pooled {
        /// The number of slots in each row.
        pub slots: usize,
        /// Whether each slot's sums are divided by its number of keys.
        pub mean: bool,
        /// Whether the two features of show and click stand in front of each slot's values.
        pub use_counts: bool,
    }
}

impl Pooled {
    /// The number of values that each slot pools to.
    pub fn width(self, rule: &SparseRule) -> usize {
        if self.use_counts { rule.pulled_len() } else { 1 + rule.width }
    }

    /// Refuses a batch in which some row has another number of slots.
    pub fn check_slots(self, lod: &Lod) -> Result<()> {
        let slots = self.slots;
        match lod.levels()[0].windows(2).map(|row| row[1] - row[0]).find(|&found| found != slots) {
            Some(found) => bail!("every row must have {slots} slots, but one has {found}"),
            None => Ok(()),
        }
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    schemas.add(OpSchema::typed("pull_pooled", shape).gradient(gradient))?;
    schemas.add(OpSchema::typed("pull_pooled_grad", gradient_shape).sums_rows())
}

fn pooled_type(pooled: Pooled, table: &VarType, positions: &VarType) -> Result<VarType> {
    let expected = VarType::new(DType::I32, Layout::Sequences { levels: 2, count: None }, []);
    ensure!(*positions == expected, "the keys' positions must be {expected}, but are {positions}");
    Ok(VarType::rows(DType::F32, [pooled.slots, pooled.width(&layout_of(table)?)]))
}

/// The inputs are the working set, the positions and, for training, each row's show and click.
fn shape(cx: &ShapeContext<'_>, pooled: Pooled) -> Result<Vec<Output>> {
    let ([table, positions] | [table, positions, _]) = cx.inputs() else { bail!("expected 2 or 3 inputs") };
    cx.inputs()[2..].iter().try_for_each(check_counts_type)?;
    Ok(vec![Output::New(pooled_type(pooled, table, positions)?)])
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let counts = *cx.inputs().get(2).context("training needs each row's show and click")?;
    let op = Pooled::of(cx.op())?.op("pull_pooled_grad");
    let operands = [cx.inputs()[0], cx.inputs()[1], counts, cx.grad()?];
    cx.set(0, |program| program.apply(op, &operands))
}

fn gradient_shape(cx: &ShapeContext<'_>, pooled: Pooled) -> Result<Vec<Output>> {
    let [table, positions, counts, grads] = cx.exactly()?;
    check_counts_type(counts)?;
    ensure!(*grads == pooled_type(pooled, table, positions)?, "{grads} is no gradient of a pooled pull");
    Ok(vec![Output::New(gradient_type(&layout_of(table)?))])
}
