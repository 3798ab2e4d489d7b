//! Comparisons, and choosing by their results.

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oarlock_backend::{Kernel, Tensor, bf16, f16};
use oarlock_ir::{DType, GradContext, Op, OpSchema, Output, Program, Var};

use crate::broadcast::stretch;
use crate::cast::{Number, Wide, by_dtype};
use crate::strided::by_size;
use crate::{Ops, Registry, arithmetic};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    define(registry, "equal", |a, b| a == b)?;
    define(registry, "less", |a, b| a < b)?;
    define(registry, "less_or_equal", |a, b| a <= b)?;

    // The inputs are the value where the condition holds, the other value, and the condition.
    let select = OpSchema::new("select", |cx| {
        let [a, b, condition] = cx.exactly()?;
        ensure!(a == b && !a.is_sparse(), "the choices must be dense and of one type, but are {a} and {b}");
        let expected = a.with_dtype(DType::Bool);
        ensure!(*condition == expected, "the condition must be {expected}, but is {condition}");
        Ok(vec![Output::InPlace(0)])
    });
    registry.define(select.row_wise().gradient(select_gradient), DType::ALL, |request| {
        Ok(by_size!(request.dtype(), Word => select_kernel::<Word>()))
    })
}

fn define(
    registry: &mut Registry,
    kind: &str,
    holds: impl Fn(Wide, Wide) -> bool + Copy + Send + Sync + 'static,
) -> Result<()> {
    let schema = OpSchema::new(kind, |cx| {
        let [a, b] = cx.exactly()?;
        ensure!(a == b && !a.is_sparse(), "cannot compare {a} with {b}");
        Ok(vec![Output::New(a.with_dtype(DType::Bool))])
    });
    registry.define(schema.row_wise(), DType::ALL, move |request| {
        Ok(by_dtype!(request.dtype(), T => Kernel::new(move |args| {
            let pairs = args.input::<T>(0).iter().zip(args.input::<T>(1));
            for (result, (a, b)) in args.output::<u8>(0).iter_mut().zip(pairs) {
                *result = holds(a.widen(), b.widen()).into();
            }
            Ok(())
        })))
    })
}

fn select_kernel<T: Pod>() -> Kernel {
    Kernel::new(|args| {
        let others = cast_slice::<u8, T>(args.input_bytes(1)).iter().zip(args.input::<u8>(2));
        for (value, (&other, &holds)) in cast_slice_mut(args.output_bytes(0)).iter_mut().zip(others) {
            *value = if holds != 0 { *value } else { other };
        }
        Ok(())
    })
}

fn select_gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, condition) = (cx.grad()?, cx.inputs()[2]);
    let zero = cx.program().constant(&Tensor::scalar(0f32))?;
    cx.set(1, |program| program.select(condition, zero, grad))?;
    cx.set(0, |program| program.select(condition, grad, zero))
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
