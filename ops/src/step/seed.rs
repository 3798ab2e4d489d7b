//! Where the backward pass starts: the gradient of each row's loss is its weight times a scale.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{DType, Layout, OpSchema, Output, Property, Schemas, ShapeContext, VarType, attributes};

attributes! {
    /// The attributes of `scale_loss_grad`.
    #[derive(Copy)]
    pub struct LossSeed {
        /// The scale. Without it, one over the number of rows on all places.
        pub scale: Option<f64>,
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let seed = OpSchema::typed("scale_loss_grad", |cx, _: LossSeed| {
        Ok(vec![Output::New(weighted_loss(cx)?.clone())])
    });
    schemas.add(seed.with_property(Property::RowBlocks))
}

/// Checks a per-row loss and its optional weights, and returns the loss's type.
pub(crate) fn weighted_loss<'a>(cx: &ShapeContext<'a>) -> Result<&'a VarType> {
    let ([loss] | [loss, _]) = cx.inputs() else { bail!("expected a loss and perhaps its weights") };
    for (role, ty) in ["the loss", "the weights"].into_iter().zip(cx.inputs()) {
        let is_per_row = ty.dtype() == DType::F32 && ty.layout() == Layout::Rows && ty.width() == 1;
        ensure!(is_per_row, "{role} must be one f32 for each row, f32[rows], but found {ty}");
    }
    Ok(loss)
}
