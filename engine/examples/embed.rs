//! The engine in a training loop of your own, with a custom op and a custom loss.

use anyhow::{Result, ensure};
use oarlock_engine::extend::{Kernel, OpSchema, Output};
use oarlock_engine::{
    DType, Device, Feed, Init, Op, Ops, Optimizer, Registry, Runtime, Tensor, Training, VarType,
};

/// Adds an op that applies `function` to each element, in place.
fn add_map(registry: &mut Registry, schema: OpSchema, function: fn(f32) -> f32) -> Result<()> {
    let kind = schema.kind().to_owned();
    registry.add_op(schema)?;
    registry.add_kernel(&kind, Device::CPU, DType::F32, move |_| {
        Ok(Kernel::new(move |args| {
            args.output::<f32>(0).iter_mut().for_each(|x| *x = function(*x));
            Ok(())
        }))
    })
}

fn main() -> Result<()> {
    // The custom op: Huber's function, which is quadratic near 0 and linear further out.
    let in_place = |kind| OpSchema::new(kind, |cx| cx.dense_f32::<1>().map(|_| vec![Output::InPlace(0)]));
    let huber = in_place("huber").gradient(|cx| {
        let (x, grad) = (cx.inputs()[0], cx.grad()?);
        cx.set(0, |program| {
            let slope = program.apply(Op::new("huber_slope"), &[x])?;
            program.mul(grad, slope)
        })
    });
    let mut registry = Registry::default();
    add_map(&mut registry, huber, |x| if x.abs() < 1.0 { x * x / 2.0 } else { x.abs() - 0.5 })?;
    add_map(&mut registry, in_place("huber_slope"), |x| x.clamp(-1.0, 1.0))?;

    // The model, written for one device. A loss is any value with one number for each row.
    let mut runtime = Runtime::builder().cpu_places(3).registry(registry).build()?;
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, [1]))?;
    let y = program.input("y", VarType::rows(DType::F32, [1]))?;
    let slope = program.parameter("slope", [1, 1], Init::GlorotUniform)?;
    let offset = program.parameter("offset", [1], Init::Zeros)?;
    let guess = program.linear(x, slope, offset)?;
    program.name(guess, "guess")?;
    let error = program.sub(guess, y)?;
    let loss = program.apply(Op::new("huber"), &[error])?;

    // y = 3x - 1, with one wild outlier.
    let xs: Vec<f32> = (0..100).map(|row| (row * 37 % 100) as f32 / 50.0 - 1.0).collect();
    let mut ys: Vec<f32> = xs.iter().map(|x| 3.0 * x - 1.0).collect();
    ys[7] = 1000.0;
    let (xs, ys) = (Tensor::new([100, 1], xs)?, Tensor::new([100, 1], ys)?);

    let mut step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.1)))?;
    for start in (0..100).step_by(25).cycle().take(600) {
        step.run(&mut runtime, &Feed::new().with("x", &xs).with("y", &ys).range(start..start + 25), &[])?;
    }

    // Evaluation shares the trained parameters, and needs only the inputs that its fetches do.
    let (evaluation, probe) = (runtime.compile(&program)?, Tensor::new([1, 1], vec![2f32])?);
    let fetched = runtime.run(&evaluation, &Feed::new().with("x", &probe), &["guess"])?;
    let guess = fetched.tensor("guess")?.as_slice::<f32>()?[0];
    println!("f(2) = {guess:.2}");
    ensure!((guess - 5.0).abs() < 0.1, "the line was not learned");
    Ok(())
}

#[test]
fn learns_the_line() -> Result<()> {
    main()
}
