//! The continuous-value model: show and click become features, or are dropped.
//!
//! The backward pass is no true gradient. It puts each row's show and click in those two columns,
//! which is how they reach the table.

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{
    Attributes, DType, GradContext, Layout, OpSchema, Output, Schemas, ShapeContext, VarType, attributes,
};

use super::operands::{COUNTS, check_counts_type};

attributes! {
    /// The attributes of `cvm` and its gradient.
    #[derive(Copy)]
    pub struct Cvm {
        /// Whether show and click become features.
        pub use_counts: bool,
    }
}

impl Cvm {
    /// How many leading columns the op drops.
    pub fn dropped(self) -> usize {
        if self.use_counts { 0 } else { COUNTS }
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    schemas.add(OpSchema::typed("cvm", shape).row_wise().gradient(gradient))?;

    schemas.add(OpSchema::typed("cvm_grad", gradient_shape).row_wise())
}

fn entry_width(ty: &VarType) -> Result<usize> {
    let has_rows = matches!(ty.layout(), Layout::Rows | Layout::Sequences { count: None, .. });
    match ty.dims() {
        &[width] if has_rows && ty.dtype() == DType::F32 => Ok(width),
        _ => bail!("expected f32 rows or sequences with one dimension, found {ty}"),
    }
}

/// The inputs are pulled rows and, for training, each row's show and click.
fn shape(cx: &ShapeContext<'_>, cvm: Cvm) -> Result<Vec<Output>> {
    let ([pulled] | [pulled, _]) = cx.inputs() else { bail!("expected 1 or 2 inputs") };
    cx.inputs()[1..].iter().try_for_each(check_counts_type)?;
    let width = entry_width(pulled)?;
    ensure!(width > COUNTS, "expected show, click and embeddings, found {pulled}");
    Ok(vec![Output::New(pulled.with_dims([width - cvm.dropped()]))])
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let counts = *cx.inputs().get(1).context("training needs each row's show and click")?;
    let (op, grad) = (Cvm::of(cx.op())?.op("cvm_grad"), cx.grad()?);
    cx.set(0, |program| program.apply(op, &[grad, counts]))
}

fn gradient_shape(cx: &ShapeContext<'_>, cvm: Cvm) -> Result<Vec<Output>> {
    let [grads, counts] = cx.exactly()?;
    check_counts_type(counts)?;
    let width = entry_width(grads)? + cvm.dropped();
    ensure!(width > COUNTS, "{grads} is no gradient of `cvm`");
    Ok(vec![Output::New(grads.with_dims([width]))])
}
