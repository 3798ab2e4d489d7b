//! Layer normalisation over the last dimensions, in place. A second output holds one over each
//! group's standard deviation, for the backward pass.

use anyhow::{Result, ensure};
use oarlock_ir::{Attributes, OpSchema, Output, Program, Property, Schemas, Var, VarType, attributes};

use crate::tensor::axes;

attributes! {
    /// The attributes of `layer_norm`.
    #[derive(Copy)]
    pub struct LayerNorm {
        /// How many of the last dimensions make up a group.
        pub dimensions: usize,
        /// What is added to the variance.
        pub epsilon: f64,
    }

    /// The attributes of `layer_norm_grad`.
    #[derive(Copy)]
    pub struct LayerNormGrad {
        /// How many of the last dimensions make up a group.
        pub dimensions: usize,
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let schema = OpSchema::typed("layer_norm", |cx, LayerNorm { dimensions, epsilon }| {
        let [x] = check_epsilon(epsilon).and(cx.dense_f32())?;
        Ok(vec![Output::InPlace(0), Output::New(one_per_group(dimensions, x)?)])
    });
    let schema = schema.row_wise().with_property(Property::RowBlocks).gradient(|cx| {
        let op = LayerNormGrad { dimensions: LayerNorm::of(cx.op())?.dimensions }.op("layer_norm_grad");
        let operands = [cx.grad()?, cx.outputs()[0], cx.outputs()[1]];
        cx.set(0, |program| program.apply(op, &operands))
    });
    schemas.add(schema)?;

    let schema = OpSchema::typed("layer_norm_grad", |cx, LayerNormGrad { dimensions }| {
        let [grad, y, factors] = cx.dense_f32()?;
        let matches = grad == y && *factors == one_per_group(dimensions, y)?;
        ensure!(matches, "{grad} is not the gradient of {y} with factors {factors}");
        Ok(vec![Output::InPlace(0)])
    });
    schemas.add(schema.row_wise().with_property(Property::RowBlocks))
}

pub(crate) fn layer_norm(program: &mut Program, x: Var, axis: isize, epsilon: f32) -> Result<Var> {
    let ty = program.var_type(x)?;
    let dimensions = ty.dims().len() - axes::dimension("layer_norm", ty, axis)?;
    let op = LayerNorm { dimensions, epsilon: epsilon.into() }.op("layer_norm");
    Ok(program.apply_many(op, &[x])?[0])
}

pub(crate) fn check_epsilon(epsilon: f64) -> Result<()> {
    ensure!(
        epsilon >= 0.0 && epsilon.is_finite(),
        "epsilon must be finite and not negative, but is {epsilon}"
    );
    Ok(())
}

fn one_per_group(dimensions: usize, x: &VarType) -> Result<VarType> {
    ensure!(dimensions <= x.dims().len(), "{x} has fewer than {dimensions} fixed dimensions");
    Ok(x.with_dims(&x.dims()[..x.dims().len() - dimensions]))
}
