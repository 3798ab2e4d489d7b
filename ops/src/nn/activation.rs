//! Functions of one element, applied in place.

use anyhow::{Result, ensure};
use oarlock_ir::{Attributes, Op, OpSchema, Output, Schemas, ShapeContext, attributes};

/// What an op's derivative follows from. The output is better, as the input then needs no copy.
#[derive(Clone, Copy, PartialEq)]
enum Saved {
    Input,
    Output,
}

attributes! {
    /// The attributes of `leaky_relu` and its gradient.
    #[derive(Copy)]
    pub struct LeakyRelu {
        /// What negative elements are multiplied by.
        pub slope: f32,
    }

    /// The attributes of `clip` and its gradient.
    #[derive(Copy)]
    pub struct Clip {
        /// The lower bound.
        pub min: f32,
        /// The upper bound.
        pub max: f32,
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    for kind in ["relu", "tanh", "sigmoid", "exp", "sqrt", "reciprocal"] {
        define::<()>(schemas, kind, Saved::Output)?;
    }
    for kind in ["log", "abs", "erf", "gelu", "gelu_tanh"] {
        define::<()>(schemas, kind, Saved::Input)?;
    }
    define::<LeakyRelu>(schemas, "leaky_relu", Saved::Input)?;
    define::<Clip>(schemas, "clip", Saved::Input)
}

/// The inputs are a gradient, which changes in place, and a value of the same type.
pub(crate) fn grad_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [grad, y] = cx.dense_f32()?;
    ensure!(grad == y, "the gradient is {grad}, but the output is {y}");
    Ok(vec![Output::InPlace(0)])
}

fn define<A: Attributes + 'static>(schemas: &mut Schemas, kind: &str, saved: Saved) -> Result<()> {
    let grad_kind = format!("{kind}_grad");
    schemas
        .add(OpSchema::typed(&grad_kind, |cx, _: A| check_numbers(cx.op()).and(grad_shape(cx))).row_wise())?;
    let schema = OpSchema::typed(kind, |cx, _: A| {
        check_numbers(cx.op()).and(cx.dense_f32::<1>()).map(|_| vec![Output::InPlace(0)])
    });
    schemas.add(schema.row_wise().gradient(move |cx| {
        let op = A::of(cx.op())?.op(&grad_kind);
        let operands = [cx.grad()?, if saved == Saved::Input { cx.inputs()[0] } else { cx.outputs()[0] }];
        cx.set(0, |program| program.apply(op, &operands))
    }))
}

fn check_numbers(op: &Op) -> Result<()> {
    for (name, _) in op.attrs() {
        ensure!(!op.float(name)?.is_nan(), "`{name}` must be a number, but is NaN");
    }
    Ok(())
}
