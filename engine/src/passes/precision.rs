//! Has every matrix product round its factors to bf16.

use anyhow::Result;
use oarlock_ir::{Attributes, Edit, Property, Rewriter};
use oarlock_ops::tensor::Product;

use super::settings::Precision;
use super::step::StepGraph;

pub(super) fn round_factors(step: &mut StepGraph<'_>) -> Result<()> {
    if step.training.precision == Precision::F32 {
        return Ok(());
    }
    let schemas = step.target.schemas;
    step.graph = Rewriter::new(&step.graph)?.run(|rewriter, handle| {
        if !schemas.declares(handle.op(), Property::Product) {
            return Ok(Edit::Keep);
        }
        let product =
            Product { bf16: true, title: Some(handle.op().title()), ..Product::of_any(handle.op())? };
        Ok(Edit::Replace { op: product.op(Product::KIND), inputs: rewriter.translate(handle.inputs())? })
    })?;
    Ok(())
}
