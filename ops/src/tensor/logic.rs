//! Comparisons, and choosing by their results.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{DType, GradContext, Op, Output, Program, Property, Schemas, Tensor, Var};

use super::arithmetic;
use super::broadcast::stretch;
use super::constant::constant;
use crate::plain::plain;

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    for kind in ["equal", "less", "less_or_equal"] {
        let comparison = plain(kind, |cx| {
            let [a, b] = cx.exactly()?;
            ensure!(a == b && !a.is_sparse(), "cannot compare {a} with {b}");
            Ok(vec![Output::New(a.with_dtype(DType::Bool))])
        });
        schemas.add(comparison.row_wise().with_property(Property::RowBlocks))?;
    }

    // The inputs are the value where the condition holds, the other value, and the condition.
    let select = plain("select", |cx| {
        let [a, b, condition] = cx.exactly()?;
        ensure!(a == b && !a.is_sparse(), "the choices must be dense and of one type, but are {a} and {b}");
        let expected = a.with_dtype(DType::Bool);
        ensure!(*condition == expected, "the condition must be {expected}, but is {condition}");
        Ok(vec![Output::InPlace(0)])
    });
    schemas.add(select.row_wise().with_property(Property::RowBlocks).gradient(select_gradient))
}

pub(crate) fn select(program: &mut Program, condition: Var, a: Var, b: Var) -> Result<Var> {
    apply_stretched(program, "select", &[a, b, condition])
}

fn select_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, condition) = (cx.grad()?, cx.inputs()[2]);
    let zero = constant(cx.program(), &Tensor::scalar(0f32))?;
    cx.set(1, |program| select(program, condition, zero, grad))?;
    cx.set(0, |program| select(program, condition, grad, zero))
}

/// Applies an op that needs operands of one shape.
pub(crate) fn apply_stretched(program: &mut Program, kind: &str, operands: &[Var]) -> Result<Var> {
    let stretched: Result<Vec<Var>> = operands.iter().map(|&x| stretch(program, x, operands)).collect();
    program.apply(Op::new(kind), &stretched.with_context(|| kind.to_owned())?)
}

/// `kind` is the arithmetic that does the work.
pub(crate) fn connect(program: &mut Program, name: &str, kind: &str, [a, b]: [Var; 2]) -> Result<Var> {
    let ty = program.var_type(a)?;
    ensure!(ty.dtype() == DType::Bool, "{name} takes bool values, but found {ty}");
    arithmetic::commutative(program, kind, a, b).with_context(|| name.to_owned())
}
