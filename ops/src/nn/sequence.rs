//! Pooling each innermost sequence to one row. An empty sequence pools to zeros.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{Attributes, Layout, OpSchema, Output, Schemas, VarType, attributes};

/// How [`Ops::sequence_pool`](crate::Ops::sequence_pool) combines a sequence's entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// Their sum.
    Sum,
    /// Their mean; zeros if there are none.
    Mean,
}

attributes! {
    /// The attributes of `sequence_pool` and its gradient.
    #[derive(Copy)]
    pub struct SequencePool {
        /// Whether each sum is divided by its sequence's length.
        pub mean: bool,
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let pool = OpSchema::typed("sequence_pool", |cx, _: SequencePool| {
        Ok(vec![Output::New(pooled(&cx.dense_f32::<1>()?[0])?)])
    });
    let pool = pool.gradient(|cx| {
        let op = SequencePool::of(cx.op())?.op("sequence_pool_grad");
        let operands = [cx.grad()?, cx.inputs()[0]];
        cx.set(0, |program| program.apply(op, &operands))
    });
    schemas.add(pool)?;

    let spread = OpSchema::typed("sequence_pool_grad", |cx, _: SequencePool| {
        let [grad, sequences] = cx.dense_f32()?;
        ensure!(*grad == pooled(sequences)?, "{grad} is not a row for each sequence of {sequences}");
        Ok(vec![Output::New(sequences.clone())])
    });
    schemas.add(spread)
}

fn pooled(ty: &VarType) -> Result<VarType> {
    Ok(match ty.layout() {
        Layout::Sequences { levels: 1, count: None } => VarType::rows(ty.dtype(), ty.dims()),
        Layout::Sequences { levels: 1, count: Some(count) } => {
            VarType::fixed(ty.dtype(), [&[count], ty.dims()].concat())
        }
        Layout::Sequences { levels, count } => {
            VarType::new(ty.dtype(), Layout::Sequences { levels: levels - 1, count }, ty.dims())
        }
        _ => bail!("expected sequences, found {ty}"),
    })
}
