//! Differentiation stops at a value that is not `f32` only where an op says that it should.

use anyhow::Result;
use oarlock_engine::extend::{OpSchema, Output, Property};
use oarlock_engine::{
    DType, Feed, Init, Op, Ops, Optimizer, Program, Registry, Runtime, Tensor, TrainStep, Training, Var,
    VarType,
};
use oarlock_tests::assert_fails;
use oarlock_tests::values::floats;

/// Compiles the loss `h * detour(h)`, where `h` is `x` times a parameter that starts at 3.
fn compile(detour: impl Fn(&mut Program, Var) -> Result<Var>) -> Result<(Runtime, TrainStep)> {
    let to =
        |kind, dtype| OpSchema::new(kind, move |cx| Ok(vec![Output::New(cx.inputs()[0].with_dtype(dtype))]));
    let mut registry = Registry::default();
    registry.add_op(to("widen", DType::F64))?;
    registry.add_op(to("freeze", DType::F64).with_property(Property::StopsGradient))?;
    registry.add_op(to("count", DType::I64))?;
    registry.add_op(to("constant_of", DType::F32).gradient(|_| Ok(())))?;
    registry.add_op(to("narrow", DType::F32).gradient(|cx| {
        let grad = cx.grad()?;
        cx.set(0, |program| program.cast(grad, DType::F64))
    }))?;
    let mut runtime = Runtime::builder().registry(registry).build()?;
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, []))?;
    let h = program.parameter("w", [], Init::Constant(3.0)).and_then(|w| program.mul(x, w))?;
    let loss = detour(&mut program, h).and_then(|other| program.mul(h, other))?;
    let step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.1)))?;
    Ok((runtime, step))
}

/// A detour through one op and then another, or a cast back to `f32`.
fn through(first: &str, second: Option<&str>) -> Result<()> {
    let detour = |program: &mut Program, h| {
        let other = program.apply(Op::new(first), &[h])?;
        match second {
            Some(kind) => program.apply(Op::new(kind), &[other]),
            None => program.cast(other, DType::F32),
        }
    };
    compile(detour).map(drop)
}

#[test]
fn no_gradient_passes_through_a_cast_and_back() -> Result<()> {
    for dtype in [DType::F64, DType::F16, DType::I32] {
        let (mut runtime, mut step) =
            compile(|program, h| program.cast(h, dtype).and_then(|other| program.cast(other, DType::F32)))?;
        let x = Tensor::vector(vec![1f32]);
        let outcome = step.run(&mut runtime, &Feed::new().with("x", &x), &["w@GRAD"])?;
        assert_eq!(floats(outcome.fetched().tensor("w@GRAD")?), [3.0], "it would be 6 through both factors");
    }
    Ok(())
}

#[test]
fn a_gradient_that_would_be_lost_in_another_float_is_an_error() -> Result<()> {
    for second in [None, Some("narrow")] {
        assert_fails(
            through("widen", second),
            &["f64[rows]", "only through f32", "`widen`", "StopsGradient"],
        );
        through("freeze", second)?;
        through("count", second)?;
    }
    through("widen", Some("constant_of"))
}
