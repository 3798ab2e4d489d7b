//! Picking entries along any axis by index. The name `gather` belongs to the collective.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{
    Attributes, DType, GradContext, Layout, Op, OpSchema, Output, Program, Property, Schemas, ShapeContext,
    Var, VarType, attributes,
};

use super::axes;
use super::axes::Along;
use super::embedding::Height;

attributes! {
    /// The attributes of `take_grad`.
    pub struct TakeGrad {
        /// The dimension that the entries were taken from.
        pub dimension: usize,
        /// The dimensions of the value that they were taken from.
        pub dims: Vec<usize>,
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let wrap = OpSchema::typed("wrap_ids", |cx, _: Height| {
        let [ids] = cx.exactly()?;
        ensure!(
            matches!(ids.dtype(), DType::I32 | DType::I64) && !ids.is_sparse(),
            "the indices must be i32 or i64, but are {ids}"
        );
        Ok(vec![Output::New(ids.with_dtype(DType::I64))])
    });
    schemas.add(wrap.row_wise().with_property(Property::RowBlocks))?;

    schemas.add(OpSchema::typed("take", shape).row_wise().gradient(gradient))?;

    let take_grad = OpSchema::typed("take_grad", |cx, TakeGrad { dimension, dims }| {
        let [grad, ids] = cx.exactly()?;
        let x = grad.with_dims(dims);
        let matches = ids.layout() == Layout::Fixed && taken(dimension, &x, ids)? == *grad;
        ensure!(matches, "{grad} is not what {ids} takes from {x}");
        Ok(vec![Output::New(x)])
    });
    schemas.add(take_grad.row_wise())
}

pub(crate) fn wrap_indices(program: &mut Program, indices: Var, height: usize) -> Result<Var> {
    program.apply(Height { height }.op("wrap_ids"), &[indices])
}

pub(crate) fn gather(program: &mut Program, x: Var, indices: Var, axis: isize) -> Result<Var> {
    let ty = program.var_type(x)?.clone();
    let dimension = axes::dimension("gather", &ty, axis)?;
    let ids = wrap_indices(program, indices, ty.dims()[dimension]).context("gather")?;
    if ty.dtype() == DType::F32 && ty.layout() == Layout::Fixed && dimension == 0 {
        return program.apply(Op::new("embedding"), &[x, ids]);
    }
    program.apply(Along { dimension }.op("take"), &[x, ids]).context("gather")
}

fn taken(dimension: usize, x: &VarType, ids: &VarType) -> Result<VarType> {
    axes::check_dimension(x, dimension)?;
    ensure!(ids.dtype() == DType::I64 && !ids.is_sparse(), "the indices must be dense i64, but are {ids}");
    let result = axes::splice(x, dimension, ids.dims());
    if ids.layout() == Layout::Fixed {
        return Ok(result);
    }
    ensure!(
        x.layout() == Layout::Fixed && dimension == 0,
        "the op mixes rows of the batch: indices with rows, {ids}, can only pick along axis 0 of a fixed value"
    );
    Ok(VarType::new(x.dtype(), ids.layout(), result.dims()))
}

fn shape(cx: &ShapeContext<'_>, Along { dimension }: Along) -> Result<Vec<Output>> {
    let [x, ids] = cx.exactly()?;
    Ok(vec![Output::New(taken(dimension, x, ids)?)])
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (operands, x) = ([cx.grad()?, cx.inputs()[1]], cx.var_type(cx.inputs()[0])?);
    let op = TakeGrad { dimension: Along::of(cx.op())?.dimension, dims: x.dims().into() }.op("take_grad");
    cx.set(0, |program| program.apply(op, &operands))
}
